//! Most CPU samples have the addresses of a recent one, and so its stacks in the profile.

use awaitscope_stitch::LogicalStack;
use rustc_hash::FxHashMap;

use super::{JoinedSample, Place, step_bytes};
use crate::profile::StackId;

/// Past this all are forgotten, and the frequent ones soon come back.
const MOST_BYTES: usize = 1 << 20;

/// All of a CPU sample that its stacks depend on.
#[derive(PartialEq, Eq, Hash)]
pub struct Shape {
    pub stack: LogicalStack<Place>,
    pub physical: Option<LogicalStack<Place>>,
    pub kernel: Vec<u64>,
    without_stack: Option<&'static str>,
    has_thread: bool,
}

impl Shape {
    /// Takes the kernel's frames from `sample`.
    pub fn new(
        (stack, physical): (LogicalStack<Place>, Option<LogicalStack<Place>>),
        sample: &mut JoinedSample,
    ) -> Self {
        Self {
            stack,
            physical,
            kernel: std::mem::take(&mut sample.kernel),
            without_stack: sample.without_stack,
            has_thread: sample.thread.id != 0,
        }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>()
            + step_bytes(&self.stack, self.physical.as_ref())
            + size_of_val(&*self.kernel)
    }
}

/// It is valid as long as the profile's tree is.
#[derive(Default)]
pub struct Repeats {
    stacks: FxHashMap<Shape, (StackId, StackId)>,
    bytes: usize,
}

impl Repeats {
    /// The logical stack and the physical one.
    pub fn find(&self, shape: &Shape) -> Option<(StackId, StackId)> {
        self.stacks.get(shape).copied()
    }

    pub fn add(&mut self, shape: Shape, stacks: (StackId, StackId)) {
        if self.bytes > MOST_BYTES {
            self.stacks.clear();
            self.bytes = 0;
        }
        self.bytes += shape.bytes();
        self.stacks.insert(shape, stacks);
    }
}
