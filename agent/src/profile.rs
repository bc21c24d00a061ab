//! Named stacks and how often each was seen. All outputs are made from this.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::spent::Scale;
use crate::worst::Intervals;

/// Past this many processes, the half with the fewest samples are told apart by name alone.
const MOST_PROCESSES: usize = 1024;

/// What a frame stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Native,
    /// .NET's, or another JIT's.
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

impl ProcessLabel {
    /// In place of a PID: any of the processes of this name.
    const SEVERAL: u32 = u32::MAX;

    /// Unless it stands for several processes.
    pub fn single_pid(&self) -> Option<u32> {
        (self.pid != Self::SEVERAL).then_some(self.pid)
    }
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
    pub scale: Scale,
}

/// Stacks are a tree, so memory grows with the distinct paths and not with the samples or
/// the processes.
#[derive(Debug, Default)]
pub struct Profile {
    /// Facts about the recorded processes, a line each.
    pub notes: Vec<String>,
    /// Files that names or lines needed and that could not be used, each with the cause.
    pub problems: IndexSet<String>,
    pub blocks: Intervals,
    pub polls: Intervals,
    frames: IndexSet<Frame, FxBuildHasher>,
    /// A caller and a frame.
    nodes: IndexSet<(NodeId, FrameId), FxBuildHasher>,
    counts: IndexMap<(ProcessLabel, NodeId), u64, FxBuildHasher>,
    /// The samples of each PID that `counts` has.
    by_pid: FxHashMap<u32, u64>,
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

    /// `stack` is root first, and [`Scale`] says what a weight is.
    pub fn add(&mut self, process: ProcessLabel, stack: &[FrameId], weight: u64) {
        let leaf = stack.iter().fold(NodeId(0), |caller, &frame| {
            NodeId(self.nodes.insert_full((caller, frame)).0 as u32 + 1)
        });
        let of_process = self.by_pid.entry(process.pid).or_default();
        for total in [of_process, self.counts.entry((process, leaf)).or_default()] {
            *total = total.saturating_add(weight);
        }
        if self.by_pid.len() > MOST_PROCESSES {
            self.merge_light_processes();
        }
    }

    fn merge_light_processes(&mut self) {
        let mut processes = Vec::from_iter(self.by_pid.drain());
        processes.sort_unstable_by_key(|&(pid, samples)| Reverse((samples, pid)));
        self.by_pid.extend(processes.drain(..MOST_PROCESSES / 2));
        for ((mut process, leaf), count) in std::mem::take(&mut self.counts) {
            if !self.by_pid.contains_key(&process.pid) {
                process.pid = ProcessLabel::SEVERAL;
            }
            *self.counts.entry((process, leaf)).or_default() += count;
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_many_processes_the_heavy_keep_their_pid_and_no_sample_is_lost() {
        let mut profile = Profile::default();
        let stack = [profile.intern(Frame::bare("main", Kind::Native))];
        for pid in (0..5000).chain([4000; 9]).chain(5000..10_000) {
            let name = "job".into();
            profile.add(ProcessLabel { pid, name }, &stack, 1);
        }
        let counts = profile
            .stacks()
            .map(|(it, _, count)| (it.single_pid(), count));
        let counts = FxHashMap::from_iter(counts);
        assert!(counts.len() <= MOST_PROCESSES + 1 && counts[&Some(4000)] >= 9);
        assert_eq!(counts.values().sum::<u64>(), 10_009);
    }
}
