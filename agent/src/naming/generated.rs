//! Holds the stacks of a process that generates code until its JIT has named all that it will.

use std::sync::Arc;

use awaitscope_symbolizer::jit::Span;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::Place;
use super::stacks::Pending;
use crate::jit::{Engine, JitNames, Sources};
use crate::profile::{
    Detail, Frame, FrameId, Kind, ProcessLabel, Profile, Sample, StackId, Thread, ThreadId,
    Timeline, Tree,
};

const SPOT_BYTES: usize = 256;
/// Of a node or a sample.
const ENTRY_BYTES: usize = 64;
/// Past this many, the times of samples are rounded.
const MOST_EXACT_SAMPLES: usize = 256 << 10;
/// The samples of one stack are named in at most this many runs.
const MAX_RUNS: usize = 128;
const LISTED_IN_PART: &str = "its JIT lists code late, or uses addresses again; have it write a jitdump, and record until it exits";

/// A frame of a held stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Slot {
    Named(FrameId),
    /// An index into `HeldStacks::spots`.
    Open(u32),
}

impl Pending for Slot {
    fn named(self) -> Option<FrameId> {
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

pub struct HeldStacks {
    /// Tells its drafts from those of others.
    pub id: u32,
    pub names: Arc<JitNames>,
    /// By place and address. `None` where a file has the name.
    spots: IndexMap<(Place, u64), Option<Unnamed>, FxBuildHasher>,
    pub tree: Tree<Slot>,
    threads: IndexSet<Thread, FxBuildHasher>,
    timeline: Timeline,
    /// Set if the profile has a follower: the samples that it has had no draft of.
    undrafted: Option<Vec<Sample>>,
}

impl HeldStacks {
    pub fn new(id: u32, names: Arc<JitNames>, profile: &Profile) -> Self {
        Self {
            id,
            names,
            spots: IndexMap::default(),
            tree: Tree::default(),
            threads: IndexSet::default(),
            timeline: Timeline::new(match profile.detail {
                Detail::EverySample => usize::MAX,
                _ => MOST_EXACT_SAMPLES,
            }),
            undrafted: profile.fresh.is_some().then(Vec::new),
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

    /// Its stacks are of `self.tree`.
    pub fn add(&mut self, sample: Sample<&Thread>) {
        let thread = self.threads.insert_full(sample.thread.clone()).0;
        let sample = sample.on(ThreadId(thread as u32));
        self.timeline.add(sample);
        self.undrafted.iter_mut().for_each(|all| all.push(sample));
    }

    pub fn bytes(&self) -> usize {
        (self.spots.len() + self.threads.len()) * SPOT_BYTES
            + (self.tree.nodes().len() + self.timeline.samples().len()) * ENTRY_BYTES
    }

    /// The samples since the last call, named with what is known by now. They stay held.
    pub fn draft(&mut self, profile: &mut Profile) -> Vec<Sample> {
        let (undrafted, mut drafts) = (self.undrafted.as_mut(), Vec::new());
        let samples = undrafted.map(std::mem::take).unwrap_or_default();
        self.name(samples, 0, profile, |profile, sample, _| {
            drafts.push(profile.placed(sample));
        });
        drafts
    }

    /// Names the stacks and adds them to `profile`.
    pub fn settle(self, profile: &mut Profile, gaps: &mut Gaps) {
        let (samples, mut unnamed) = (self.timeline.samples().to_vec(), 0);
        let error = self.timeline.error();
        self.name(samples, error, profile, |profile, sample, has_gap| {
            unnamed += if has_gap { profile.weight(&sample) } else { 0 };
            profile.add(sample);
        });
        let sources = self.names.sources();
        profile.problems.extend(sources.problems().cloned());
        if let Some(Thread { process, .. }) = self.threads.last() {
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

    /// Gives `take` each sample with stacks of `profile`, and whether they lack a name.
    fn name(
        &self,
        mut samples: Vec<Sample>,
        error: u64,
        profile: &mut Profile,
        mut take: impl FnMut(&mut Profile, Sample<&Thread>, bool),
    ) {
        self.names.read_on();
        let sources = self.names.sources();
        let stacks = |sample: &Sample| (sample.logical, sample.physical);
        samples.sort_by_key(|sample| (stacks(sample), sample.time));
        let groups = samples.chunk_by(|one, other| stacks(one) == stacks(other));
        for run in groups.flat_map(|group| group.chunks(group.len().div_ceil(MAX_RUNS))) {
            let (from, to) = (run[0].time, run[run.len() - 1].time.saturating_add(error));
            profile.turn_to(self.threads[run[0].thread.0 as usize].process.pid);
            let mut has_gap = false;
            let mut named = |held: StackId| {
                let frames = Vec::from_iter(self.tree.path(held, true).into_iter().map(|node| {
                    let span = Span { from, to };
                    let frame = self.frame(node.frame, span, &sources, profile, &mut has_gap);
                    (frame, node.flags)
                }));
                profile.insert_stack(frames)
            };
            let (logical, physical) = (named(run[0].logical), named(run[0].physical));
            for sample in run {
                let sample = Sample {
                    logical,
                    physical,
                    ..sample.on(&self.threads[sample.thread.0 as usize])
                };
                take(profile, sample, has_gap);
            }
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
            let ProcessLabel { name, pid, .. } = process;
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
