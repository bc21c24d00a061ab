//! Named stacks and the time that went to them. All outputs are made from this.

mod filter;
mod frame;
mod room;
mod timeline;
mod totals;
mod tree;

use std::time::{Duration, SystemTime};

use awaitscope_proc::memory;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

pub use self::filter::Filter;
use self::filter::Sieve;
pub use self::frame::{Frame, FrameId, Kind, Labels, ProcessLabel, Thread, ThreadId};
pub use self::room::{Room, Spelling, TOO_MANY_STACKS};
pub use self::timeline::{Activity, Sample, Timeline};
use self::totals::{Change, Totals};
pub use self::tree::{Flags, Node, StackId, Tree};
use crate::cli::{Mode, Stacks, View};
use crate::spent::Scale;
use crate::worst::{Intervals, Worst};

/// 64 MiB.
const MOST_SAMPLES: usize = 2 << 20;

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

/// What the samples have. The view and the mode may show less.
#[derive(Clone, Copy, Debug)]
pub struct Recorded {
    pub mode: Mode,
    /// With `Physical`, nothing was joined.
    pub stacks: Stacks,
}

impl Recorded {
    /// What two recordings both have, given that they have a mode in common.
    pub fn and(self, other: Self) -> Self {
        let mode = if self.mode == Mode::Wall {
            other.mode
        } else {
            self.mode
        };
        let stacks = if self.stacks == Stacks::Logical {
            other.stacks
        } else {
            self.stacks
        };
        Self { mode, stacks }
    }
}

/// How much the outputs need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// The weight of each stack of the view.
    #[default]
    Totals,
    /// Also both stacks of each sample, with its thread and time, for a follower to take at once.
    Stream,
    /// Those are kept. Past two million, their times are rounded.
    Timeline,
    /// They are kept as they are.
    EverySample,
}

#[derive(Debug)]
pub struct Profile {
    /// Facts about the recorded processes, a line each.
    pub notes: Vec<String>,
    /// Files that names or lines needed and that could not be used, each with the cause.
    pub problems: IndexSet<String>,
    pub blocks: Intervals,
    pub polls: Intervals,
    /// Those of the captures that were read.
    pub saved_worst: Worst,
    /// The weight that the filter has taken away.
    pub filtered_out: u64,
    pub view: View,
    pub scale: Scale,
    pub recorded: Recorded,
    pub detail: Detail,
    pub room: Room,
    frames: IndexSet<Frame, FxBuildHasher>,
    pub tree: Tree,
    threads: IndexSet<Thread, FxBuildHasher>,
    totals: Totals,
    timeline: Timeline,
    /// Set while there is a follower: what it has not taken yet.
    pub fresh: Option<Vec<Sample>>,
    sieve: Sieve,
    /// That of the earliest recording.
    start: Option<SystemTime>,
    /// The start of the present recording by the clock of its samples, and since `start`.
    origin: (u64, u64),
    /// Set if its period is not the scale's: that, and the time that no whole sample has taken yet.
    other_period: Option<(u128, u128)>,
}

impl Profile {
    pub fn new(view: View, scale: Scale, detail: Detail) -> Self {
        Self {
            notes: Vec::new(),
            problems: IndexSet::new(),
            blocks: Intervals::default(),
            polls: Intervals::default(),
            saved_worst: Worst::default(),
            filtered_out: 0,
            view,
            scale,
            recorded: Recorded {
                mode: scale.mode,
                stacks: view.stacks,
            },
            detail,
            room: Room::default(),
            frames: IndexSet::default(),
            tree: Tree::default(),
            threads: IndexSet::default(),
            totals: Totals::default(),
            timeline: Timeline::new(match detail {
                Detail::EverySample => usize::MAX,
                _ => MOST_SAMPLES.min(memory::share(32) / size_of::<Sample>()),
            }),
            fresh: None,
            sieve: Sieve::default(),
            start: None,
            origin: (0, 0),
            other_period: None,
        }
    }

    pub fn filtered(self, filter: Filter) -> Self {
        let sieve = Sieve::new(filter);
        Self { sieve, ..self }
    }

    pub fn within(self, room: Room) -> Self {
        Self { room, ..self }
    }

    /// In the recording whose samples come next, by the time since its start.
    pub fn filter_times(&mut self, from: Duration, to: Duration) {
        (self.sieve.filter.from, self.sieve.filter.to) = (Some(from), Some(to));
    }

    /// Forgets all samples and what was said of them, and returns that. The recording goes on.
    pub fn renew(&mut self) -> Self {
        let new = Self {
            fresh: self.fresh.as_ref().map(|_| Vec::new()),
            room: self.room.emptied(),
            start: self.start,
            origin: self.origin,
            ..Self::new(self.view, self.scale, self.detail)
        };
        std::mem::replace(self, new)
    }

    /// Call after the last sample. One from before `start` moves there.
    pub fn move_start(&mut self, start: SystemTime) {
        let present = self.start.replace(start).unwrap_or(start);
        let [earlier, later] = [present.duration_since(start), start.duration_since(present)]
            .map(|time| time.map_or(0, nanoseconds));
        for sample in self.timeline.samples_mut() {
            sample.time = sample.time.saturating_add(earlier).saturating_sub(later);
        }
        self.origin.1 = self.origin.1.saturating_add(earlier);
        self.origin.0 = self.origin.0.saturating_add(later);
    }

    /// The samples from here on are of a recording that began at `start`, or `clock` by their time.
    pub fn begin(&mut self, start: SystemTime, clock: u64) {
        let earliest = *self.start.get_or_insert(start);
        self.origin = (clock, start.duration_since(earliest).map_or(0, nanoseconds));
        if start < earliest {
            self.start = Some(start);
            let delay = earliest.duration_since(start).map_or(0, nanoseconds);
            for sample in self.timeline.samples_mut() {
                sample.time = sample.time.saturating_add(delay);
            }
        }
    }

    /// The same for the CPU time of a sample. The scale takes the first, and others are converted.
    pub fn sampled_every(&mut self, period: Duration) {
        if self.scale.period.is_zero() {
            self.scale.period = period;
        }
        self.other_period = (period != self.scale.period).then_some((period.as_nanos(), 0));
    }

    pub fn start(&self) -> SystemTime {
        self.start.unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// The start by the clock of the latest recording's samples, such as perf's.
    pub fn clock_at_start(&self) -> u64 {
        self.origin.0.saturating_sub(self.origin.1)
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }

    pub fn frames(&self) -> impl ExactSizeIterator<Item = &Frame> {
        self.frames.iter()
    }

    /// Node `n` is the leaf of `StackId(n + 1)`. Not every one is in a sample.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = Node> {
        self.tree.nodes()
    }

    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.0 as usize]
    }

    /// Adds a sample that has the time of its recording's clock.
    pub fn add(&mut self, mut sample: Sample<&Thread>) {
        if let (Activity::Cpu, Some((period, rest))) = (sample.activity, &mut self.other_period) {
            let time = (u128::from(sample.weight) * *period).saturating_add(*rest);
            let ours = self.scale.period.as_nanos();
            (sample.weight, *rest) = ((time / ours).try_into().unwrap_or(u64::MAX), time % ours);
        }
        let (stack, weight) = (sample.stack(self.view.stacks), self.weight(&sample));
        let of_recording = sample.time.saturating_sub(self.origin.0);
        let frame = |id: FrameId| &self.frames[id.0 as usize];
        let what = (of_recording, sample.thread, stack);
        if !self.sieve.passes(what, &self.tree, frame) {
            self.filtered_out = self.filtered_out.saturating_add(weight);
            return;
        }
        if weight > 0 {
            self.add_to_totals(&mut sample, weight);
        }
        if self.detail > Detail::Totals && sample.weight > 0 {
            let sample = self.placed(sample);
            self.fresh.iter_mut().for_each(|fresh| fresh.push(sample));
            if self.detail > Detail::Stream {
                self.timeline.add(sample);
            }
        }
    }

    fn add_to_totals(&mut self, sample: &mut Sample<&Thread>, weight: u64) {
        let mut key = (
            sample.thread.process.clone(),
            sample.stack(self.view.stacks),
        );
        if self.room.is_full() && !self.totals.has(&key) {
            key.1 = self.cut_short(self.tree.leaf(key.1).map(|leaf| leaf.frame));
            sample.logical = key.1;
            if sample.physical != StackId::EMPTY {
                sample.physical = key.1;
            }
        }
        let stack = key.1;
        match self.totals.add(key, weight) {
            Change::None => {}
            Change::Added => self.room.spelled_bytes += self.spelled_bytes(stack),
            Change::Merged => {
                self.room.spelled_bytes = self.totals().map(|it| self.spelled_bytes(it.1)).sum();
            }
        }
    }

    /// Whether the filter takes a sample of this time and thread away, whatever its stack.
    pub fn is_unwanted(&self, time: u64, thread: &Thread) -> bool {
        !(self.sieve.filter).passes(time.saturating_sub(self.origin.0), thread)
    }

    /// The same sample in this profile's terms, without adding it.
    pub fn placed(&mut self, sample: Sample<&Thread>) -> Sample {
        let known = self.threads.get_index_of(sample.thread);
        let thread = known.unwrap_or_else(|| {
            let Thread { process, id, .. } = sample.thread;
            let new = match self.room.is_full() && *id != 0 {
                true => Thread::unnamed(process.clone(), process.pid),
                false => sample.thread.clone(),
            };
            self.threads.insert_full(new).0
        });
        Sample {
            time: (sample.time.saturating_sub(self.origin.0)).saturating_add(self.origin.1),
            ..sample.on(ThreadId(thread as u32))
        }
    }

    /// What `sample` weighs in the view and the mode; [`Scale`] says in which unit.
    pub fn weight<T>(&self, sample: &Sample<T>) -> u64 {
        self.weight_in(self.scale.mode, sample)
    }

    fn weight_in<T>(&self, mode: Mode, sample: &Sample<T>) -> u64 {
        let is_on_no_thread =
            sample.stack(self.view.stacks) == StackId::EMPTY && sample.activity != Activity::Cpu;
        match is_on_no_thread {
            true => 0,
            false => Scale { mode, ..self.scale }.weight(sample.activity, sample.weight),
        }
    }

    /// Call after the last sample.
    pub fn sort(&mut self) {
        (self.timeline.samples_mut()).sort_by_key(|sample| sample.time);
    }

    /// Of every activity, and once sorted in order of time. Empty below [`Detail::Timeline`].
    pub fn samples(&self) -> &[Sample] {
        self.timeline.samples()
    }

    /// Those that the view and the mode show, with their weights there.
    pub fn weighed(&self) -> impl Iterator<Item = (&Sample, u64)> {
        self.weighed_in(self.scale.mode)
    }

    pub fn weighed_in(&self, mode: Mode) -> impl Iterator<Item = (&Sample, u64)> {
        let all = (self.samples().iter()).map(move |it| (it, self.weight_in(mode, it)));
        all.filter(|&(_, weight)| weight > 0)
    }

    /// The frames of `stack` as the view shows them, root first.
    pub fn path(&self, stack: StackId) -> Vec<FrameId> {
        let nodes = self.tree.path(stack, self.view.lines);
        nodes.into_iter().map(|node| node.frame).collect()
    }

    /// The stacks of the view for each process, with their weights in the mode.
    pub fn totals(&self) -> impl Iterator<Item = (&ProcessLabel, StackId, u64)> {
        self.totals.iter()
    }

    /// The same with their frames, root first.
    pub fn stacks(&self) -> impl Iterator<Item = (&ProcessLabel, Vec<FrameId>, u64)> {
        (self.totals.iter()).map(|(process, stack, weight)| (process, self.path(stack), weight))
    }

    /// The sum of those weights.
    pub fn total(&self) -> u64 {
        let weights = self.totals.iter().map(|(_, _, weight)| weight);
        weights.fold(0, u64::saturating_add)
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
impl Profile {
    pub fn for_test() -> Self {
        Self::new(View::default(), Scale::default(), Detail::EverySample)
    }

    /// One CPU sample of the process `pid`.
    pub fn add_for_test(&mut self, pid: u32, stack: &[FrameId]) {
        let stack = self.insert_stack(stack.iter().map(|&it| (it, Flags::NONE)).collect());
        let name = "app".into();
        self.add(Sample {
            time: self.samples().len() as u64,
            thread: &Thread::unnamed(ProcessLabel::new(pid, name), pid),
            activity: Activity::Cpu,
            logical: stack,
            physical: stack,
            weight: 1,
        });
    }
}
