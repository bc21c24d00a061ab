//! Holds the stacks of a process that generates code until its JIT has named all that it will.
//!
//! Like the profile, they are a tree, and the times of each stack's samples take bounded room.

use std::sync::Arc;

use awaitscope_symbolizer::jit::Span;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::Place;
use crate::jit::{Engine, JitNames, Sources};
use crate::profile::{Frame, FrameId, Kind, ProcessLabel, Profile};

/// Past this many nodes and runs, about 100 MB, the stacks are named with what is known.
const MAX_SIZE: usize = 2_000_000;
const MAX_RUNS: usize = 128;
const LISTED_IN_PART: &str = "its JIT lists code late, or uses addresses again; have it write a jitdump, and record until it exits";

/// A frame of a held stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Slot {
    Named(FrameId),
    /// An index into `HeldStacks::spots`.
    Open(u32),
}

impl Slot {
    pub fn named(self) -> Option<FrameId> {
        match self {
            Self::Named(frame) => Some(frame),
            Self::Open(_) => None,
        }
    }
}

impl From<FrameId> for Slot {
    fn from(frame: FrameId) -> Self {
        Self::Named(frame)
    }
}

/// Code that no file names.
pub struct Unnamed {
    /// What is shown if the JIT does not name it either.
    pub frame: Frame,
    /// It is in no binary.
    pub is_generated: bool,
}

/// When one stack was sampled: runs of consecutive samples, which grow as they get many.
#[derive(Default)]
struct Times {
    runs: Vec<(Span, u64)>,
    per_run: u64,
}

impl Times {
    fn add(&mut self, time: u64, weight: u64) {
        let join = |(one, count): (Span, u64), (other, more): (Span, u64)| {
            let (from, to) = (one.from.min(other.from), one.to.max(other.to));
            (Span { from, to }, count + more)
        };
        let new = (Span::at(time), weight);
        match self.runs.last_mut() {
            Some(last) if last.1 < self.per_run => *last = join(*last, new),
            _ => {
                if self.runs.len() == MAX_RUNS {
                    let pairs = self.runs.chunks(2).map(|pair| join(pair[0], pair[1]));
                    self.runs = pairs.collect();
                    self.per_run = self.runs[0].1;
                }
                self.runs.reserve_exact(self.runs.is_empty().into());
                self.runs.push(new);
            }
        }
    }
}

pub struct HeldStacks {
    pub names: Arc<JitNames>,
    /// By place and address. `None` where a file has the name.
    spots: IndexMap<(Place, u64), Option<Unnamed>, FxBuildHasher>,
    /// One more than the index of the caller's node, and a frame.
    nodes: IndexSet<(u32, Slot), FxBuildHasher>,
    samples: IndexMap<(ProcessLabel, u32), Times, FxBuildHasher>,
    runs: usize,
}

impl HeldStacks {
    pub fn new(names: Arc<JitNames>) -> Self {
        Self {
            names,
            spots: IndexMap::default(),
            nodes: IndexSet::default(),
            samples: IndexMap::default(),
            runs: 0,
        }
    }

    /// The slot of `address`, if `unnamed` finds that no file names its `place`.
    pub fn open_slot(
        &mut self,
        place: Place,
        address: u64,
        unnamed: impl FnOnce() -> Option<Unnamed>,
    ) -> Option<Slot> {
        let entry = self.spots.entry((place, address));
        let slot = Slot::Open(entry.index() as u32);
        entry.or_insert_with(unnamed).as_ref().map(|_| slot)
    }

    /// `stack` is root first.
    pub fn add(&mut self, process: ProcessLabel, time: u64, stack: &[Slot], weight: u64) {
        let leaf = stack.iter().fold(0, |caller, &slot| {
            self.nodes.insert_full((caller, slot)).0 as u32 + 1
        });
        let times = self.samples.entry((process, leaf)).or_default();
        self.runs -= times.runs.len();
        times.add(time, weight);
        self.runs += times.runs.len();
    }

    pub fn is_full(&self) -> bool {
        self.spots.len() + self.nodes.len() + self.runs > MAX_SIZE
    }

    /// Names the stacks and adds them to `profile`.
    pub fn settle(self, profile: &mut Profile, gaps: &mut Gaps) {
        self.names.read_on();
        let sources = self.names.sources();
        let mut unnamed = 0;
        for ((process, leaf), times) in &self.samples {
            let node = |id: u32| id.checked_sub(1).map(|index| self.nodes[index as usize]);
            let upwards = std::iter::successors(node(*leaf), |&(caller, _)| node(caller));
            let slots: Vec<_> = upwards.map(|(_, slot)| slot).collect();
            for &(sampled, count) in &times.runs {
                let mut has_gap = false;
                let frame = |&slot| self.frame(slot, sampled, &sources, profile, &mut has_gap);
                let stack: Vec<_> = slots.iter().rev().map(frame).collect();
                profile.add(process.clone(), &stack, count);
                unnamed += if has_gap { count } else { 0 };
            }
        }
        profile.problems.extend(sources.problems().cloned());
        if let Some(((process, _), _)) = self.samples.last() {
            let engine = self.names.engine();
            // A JVM's map is a snapshot, and a newer one is the remedy.
            gaps.add(unnamed, process, || {
                match sources.has_names() && engine != Engine::Jvm {
                    true => LISTED_IN_PART.into(),
                    false => engine.remedy(process.pid),
                }
            });
        }
    }

    fn frame(
        &self,
        slot: Slot,
        sampled: Span,
        sources: &Sources,
        profile: &mut Profile,
        has_gap: &mut bool,
    ) -> FrameId {
        let (&(_, address), unnamed) = match slot {
            Slot::Named(frame) => return frame,
            Slot::Open(index) => (self.spots.get_index(index as usize)).expect("it was added"),
        };
        let unnamed = unnamed.as_ref().expect("only such a spot has a slot");
        profile.intern(match sources.find(address, sampled) {
            Some(found) => Frame {
                file: found.file,
                line: found.line,
                ..Frame::bare(found.name, Kind::Managed)
            },
            None => {
                *has_gap |= unnamed.is_generated;
                unnamed.frame.clone()
            }
        })
    }
}

/// The samples with generated code that has no name.
#[derive(Default)]
pub struct Gaps {
    samples: u64,
    /// Of the process that has the most: their number, and what to tell the user.
    worst: (u64, String),
}

impl Gaps {
    const NOTABLE_PERCENT: u64 = 5;

    fn add(&mut self, samples: u64, process: &ProcessLabel, remedy: impl FnOnce() -> String) {
        self.samples += samples;
        if samples > self.worst.0 {
            let ProcessLabel { name, pid } = process;
            let advice = format!("in code that {name} ({pid}) generated; {}", remedy());
            self.worst = (samples, advice);
        }
    }

    /// For [`Profile::problems`], if they are a notable share of `all` samples.
    pub fn problem(&self, all: u64) -> Option<String> {
        let percent = self.samples.saturating_mul(100) / all.max(1);
        (percent >= Self::NOTABLE_PERCENT)
            .then(|| format!("{percent}% of the samples, {}", self.worst.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_times_of_a_stack_take_bounded_room_and_stay_fine() {
        let mut times = Times::default();
        (0..100_000).for_each(|time| times.add(time, 1));
        assert!(times.runs.len() <= MAX_RUNS);
        assert_eq!(times.runs.iter().map(|run| run.1).sum::<u64>(), 100_000);
        for (span, count) in times.runs {
            assert!(span.to - span.from + 1 == count && count <= 100_000 / 64);
        }
    }
}
