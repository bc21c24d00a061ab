//! Makes the stacks of a profile out of the frames that the join shows.

use std::hash::Hash;

use awaitscope_stitch::{
    Context, LogicalStack, Names, Role, Shown, present, present_blocked, present_physical,
};

use super::namer::Namer;
use super::{JoinedSample, Place};
use crate::cli::Stacks;
use crate::profile::{Detail, Flags, FrameId, Kind, Profile, StackId};
use crate::spent::Spent;

/// A frame of the profile, or one that a JIT may still name.
pub trait Pending: Copy + Eq + Hash + From<FrameId> {
    fn named(self) -> Option<FrameId>;
}

impl Pending for FrameId {
    fn named(self) -> Option<FrameId> {
        Some(self)
    }
}

/// Which of a sample's stacks the profile needs.
#[derive(Clone, Copy)]
pub struct Wanted {
    view: Stacks,
    both: bool,
}

impl Wanted {
    pub fn by(profile: &Profile) -> Self {
        Self {
            view: profile.view.stacks,
            both: profile.detail > Detail::Totals,
        }
    }

    pub fn has_physical(self) -> bool {
        self.both || self.view == Stacks::Physical
    }
}

/// The frames of one sample, before the kernel's.
pub struct Presented<F> {
    /// In the view.
    pub shown: Vec<Shown<(F, Role)>>,
    /// Set if the view is logical, and the thread's own stack is wanted too.
    physical: Option<Vec<Shown<(F, Role)>>>,
}

impl<F: Pending> Presented<F> {
    /// `physical` is set if the join has made `stack` another.
    pub fn new<N: Names<Frame = (F, Role)>>(
        wanted: Wanted,
        sample: &JoinedSample,
        (stack, physical): (LogicalStack<N::Address>, Option<LogicalStack<N::Address>>),
        names: &mut N,
    ) -> Self {
        let shown = match wanted.view {
            Stacks::Physical => present_physical(physical.as_ref().unwrap_or(&stack), names),
            _ if matches!(sample.spent, Spent::Blocked(_)) => present_blocked(&stack, names),
            Stacks::Logical => present(&stack, names),
        };
        let has_other = wanted.both && wanted.view == Stacks::Logical && sample.thread.id != 0;
        let physical = has_other.then(|| {
            let stack = LogicalStack {
                context: Context::None,
                ..physical.unwrap_or(stack)
            };
            present_physical(&stack, names)
        });
        Self { shown, physical }
    }

    /// Root first, with markers and kernel frames: that of the view, and the physical one.
    pub fn complete(self, sample: &JoinedSample, namer: &mut Namer) -> Completed<F> {
        Completed {
            view: namer.profile.view.stacks,
            shown: complete(self.shown, sample, namer),
            physical: self.physical.map(|shown| complete(shown, sample, namer)),
        }
    }
}

pub struct Completed<F> {
    view: Stacks,
    shown: Vec<(F, Flags)>,
    physical: Option<Vec<(F, Flags)>>,
}

impl<F: Pending> Completed<F> {
    /// The logical stack and the physical one. Where nothing was joined, they are the same.
    pub fn insert(self, mut insert: impl FnMut(Vec<(F, Flags)>) -> StackId) -> (StackId, StackId) {
        let shown = insert(self.shown);
        match self.view {
            Stacks::Physical => (shown, shown),
            Stacks::Logical => (shown, insert(self.physical.unwrap_or_default())),
        }
    }
}

fn complete<F: Pending>(
    shown: Vec<Shown<(F, Role)>>,
    sample: &JoinedSample,
    namer: &mut Namer,
) -> Vec<(F, Flags)> {
    let mut stack: Vec<(F, Flags)> = Vec::with_capacity(shown.len() + sample.kernel.len() + 1);
    let mut is_spawned = false;
    for shown in shown {
        let (frame, flags) = match shown {
            Shown::Frame((frame, role)) => (frame, Flags::LIBRARY.when(role != Role::App)),
            Shown::Waiting((frame, role)) => (
                frame,
                Flags::WAITING | Flags::LIBRARY.when(role != Role::App),
            ),
            Shown::Marker(marker) => (namer.marker(marker.name()).into(), Flags::NONE),
            Shown::Spawn => {
                is_spawned = !stack.is_empty();
                continue;
            }
        };
        let caller = stack.last().and_then(|it| it.0.named());
        let is_closure = frame.named().zip(caller).is_some_and(|(inner, outer)| {
            let (inner, outer) = (namer.profile.frame(inner), namer.profile.frame(outer));
            inner.closures > outer.closures && inner.name == outer.name
        });
        let spawned = Flags::SPAWNED.when(std::mem::take(&mut is_spawned));
        stack.push((frame, flags | spawned | Flags::CLOSURE.when(is_closure)));
    }
    let marker = |namer: &mut Namer, name| (namer.marker(name).into(), Flags::NONE);
    stack.extend(sample.without_stack.map(|name| marker(namer, name)));
    for &address in sample.kernel.iter().rev() {
        let frame = namer.frames(Place::Kernel(address), false)[0].0;
        // Where the kernel hides its addresses, all its frames are one.
        let is_hidden = namer.profile.frame(frame).kind == Kind::Marker;
        stack.pop_if(|caller| is_hidden && caller.0 == frame.into());
        stack.push((frame.into(), Flags::LIBRARY));
    }
    stack.extend(sample.spent.marker().map(|name| marker(namer, name)));
    stack
}
