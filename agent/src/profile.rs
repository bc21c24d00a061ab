//! Named stacks and how often each was seen. All outputs are made from this.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

/// What a frame stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Native,
    /// .NET's.
    Managed,
    Kernel,
    /// Not code. Its name is in square brackets.
    Marker,
}

/// A function, at a line if that is known.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub name: Arc<str>,
    /// How many closures deep in the named function it is.
    pub closures: u8,
    pub kind: Kind,
    /// The path of the binary.
    pub module: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
}

impl Frame {
    pub fn bare(name: impl Into<Arc<str>>, kind: Kind) -> Self {
        Self {
            name: name.into(),
            closures: 0,
            kind,
            module: None,
            file: None,
            line: None,
        }
    }
}

/// An index into [`Profile::frames`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameId(pub u32);

/// The process that a sample is of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProcessLabel {
    pub pid: u32,
    pub name: Arc<str>,
}

/// One more than an index into `Profile::nodes`; 0 is the empty stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct NodeId(u32);

/// What holds for a whole profile.
#[derive(Clone, Debug)]
pub struct About {
    /// What was recorded.
    pub title: String,
    pub summary: String,
    pub start: SystemTime,
    pub duration: Duration,
    /// The CPU time that one sample stands for.
    pub period: Duration,
}

/// Stacks are a tree, so memory grows with the distinct paths and not with the samples.
#[derive(Debug, Default)]
pub struct Profile {
    /// Facts about the recorded processes, a line each.
    pub notes: Vec<String>,
    /// Files that names or lines needed and that could not be used, each with the cause.
    pub problems: IndexSet<String>,
    frames: IndexSet<Frame, FxBuildHasher>,
    /// A caller and a frame.
    nodes: IndexSet<(NodeId, FrameId), FxBuildHasher>,
    counts: IndexMap<(ProcessLabel, NodeId), u64, FxBuildHasher>,
}

impl Profile {
    pub fn intern(&mut self, frame: Frame) -> FrameId {
        FrameId(self.frames.insert_full(frame).0 as u32)
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }

    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.frames.iter()
    }

    /// Counts one sample of `stack`, which is root first.
    pub fn add(&mut self, process: ProcessLabel, stack: &[FrameId]) {
        let leaf = stack.iter().fold(NodeId(0), |caller, &frame| {
            NodeId(self.nodes.insert_full((caller, frame)).0 as u32 + 1)
        });
        *self.counts.entry((process, leaf)).or_default() += 1;
    }

    /// Each distinct stack of each process, root first, with its count.
    pub fn stacks(&self) -> impl Iterator<Item = (&ProcessLabel, Vec<FrameId>, u64)> {
        self.counts.iter().map(|((process, leaf), &count)| {
            let node = |id: NodeId| id.0.checked_sub(1).map(|index| self.nodes[index as usize]);
            let upwards = std::iter::successors(node(*leaf), |&(caller, _)| node(caller));
            let mut stack: Vec<_> = upwards.map(|(_, frame)| frame).collect();
            stack.reverse();
            (process, stack, count)
        })
    }
}
