//! Ranks the stacks of the latest samples.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::mpsc::Sender;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::cli::Stacks;
use crate::naming::{Follower, News, Progress};
use crate::profile::{Activity, Flags, Frame, Kind, Node, ProcessLabel, Profile, Sample, StackId};

const MOST_ROWS: usize = 500;

pub struct Row {
    /// The same in each ranking.
    pub key: u64,
    pub process: ProcessLabel,
    /// Leaf first.
    pub frames: Vec<(Frame, Flags)>,
    /// Of the window's time.
    pub share: f64,
    /// Seconds of it in each second: cores, or tasks that wait.
    pub load: f64,
}

#[derive(Default)]
pub struct Ranking {
    pub logical: Vec<Row>,
    pub physical: Vec<Row>,
    pub lines: bool,
    pub window: Duration,
    pub summary: String,
}

pub struct Ranker {
    window: Duration,
    /// Each with its group of drafts, or 0.
    samples: Vec<(u32, Sample)>,
    screen: Sender<Ranking>,
}

impl Ranker {
    pub fn new(window: Duration, screen: Sender<Ranking>) -> Self {
        Self {
            window,
            samples: Vec::new(),
            screen,
        }
    }

    fn rows(&self, profile: &Profile, stacks: Stacks, window: Duration) -> Vec<Row> {
        let mut by_stack = FxHashMap::<_, u64>::default();
        for (_, sample) in &self.samples {
            let (scale, stack) = (profile.scale, sample.stack(stacks));
            let time = scale.nanoseconds(scale.weight(sample.activity, sample.weight));
            if stack != StackId::EMPTY {
                let total = by_stack.entry((&profile.thread(sample.thread).process, stack));
                let total = total.or_default();
                *total = total.saturating_add(time);
            }
        }
        let all = by_stack.values().map(|&time| time as f64).sum::<f64>();
        let mut by_stack = Vec::from_iter(by_stack);
        // So each row has the lines of its heaviest stack.
        by_stack.sort_by_key(|&((_, stack), time)| Reverse((time, stack)));
        let mut by_names = FxHashMap::default();
        for ((process, stack), time) in by_stack {
            let nodes = up_to_own_work(profile, stack);
            let name = |node: &Node| {
                let frame = profile.frame(node.frame);
                (&frame.name, frame.line.filter(|_| profile.view.lines))
            };
            let key = FxBuildHasher.hash_one((process, Vec::from_iter(nodes.iter().map(name))));
            let total = &mut by_names.entry(key).or_insert((process, nodes, 0u64)).2;
            *total = total.saturating_add(time);
        }
        let mut rows = Vec::from_iter(by_names);
        rows.sort_by_key(|&(key, (_, _, time))| Reverse((time, key)));
        let rows = rows.into_iter().take(MOST_ROWS);
        let frame = |node: Node| (profile.frame(node.frame).clone(), node.flags);
        rows.map(|(key, (process, nodes, time))| Row {
            key,
            process: process.clone(),
            frames: nodes.into_iter().rev().map(frame).collect(),
            share: time as f64 / all,
            load: time as f64 / window.as_nanos().max(1) as f64,
        })
        .collect()
    }
}

/// Root first. The kernel's and the standard library's frames at the leaf would break one hot
/// function into dozens of rows.
fn up_to_own_work(profile: &Profile, stack: StackId) -> Vec<Node> {
    let mut nodes = profile.tree.path(stack, profile.view.lines);
    let is_kernels = |node: &Node| {
        let frame = profile.frame(node.frame);
        frame.kind == Kind::Kernel || *frame.name == *"[kernel]"
    };
    // By its name, a C function of the app is not told from one of a library.
    let is_detail = |node: &Node| {
        let frame = profile.frame(node.frame);
        let is_c = frame.kind == Kind::Native && !frame.name.contains("::");
        node.flags.has(Flags::LIBRARY) && !is_c
    };
    let has_own = (nodes.iter())
        .any(|it| !it.flags.has(Flags::LIBRARY) && profile.frame(it.frame).kind != Kind::Marker);
    while nodes.len() > 1
        && nodes
            .pop_if(|it| is_kernels(it) || has_own && is_detail(it))
            .is_some()
    {}
    nodes
}

impl Follower for Ranker {
    fn follow(&mut self, profile: &Profile, news: News) {
        let Some(Progress { duration, stats }) = news.progress else {
            return;
        };
        for (draft, samples) in news.drafts.into_iter().chain([(0, news.samples)]) {
            (self.samples).extend(samples.into_iter().map(|sample| (draft, sample)));
        }
        let oldest = duration.saturating_sub(self.window).as_nanos() as u64;
        // A thread's sleep has the time of its beginning, and is told at its end.
        let is_recent = |sample: &Sample| match sample.activity {
            Activity::Blocked => sample.time.saturating_add(sample.weight) >= oldest,
            _ => sample.time >= oldest,
        };
        (self.samples).retain(|(draft, sample)| is_recent(sample) && !news.settled.contains(draft));
        let window = self.window.min(duration);
        // The screen may have closed.
        let _ = self.screen.send(Ranking {
            logical: self.rows(profile, Stacks::Logical, window),
            physical: self.rows(profile, Stacks::Physical, window),
            lines: profile.view.lines,
            window: self.window,
            summary: stats.summary(),
        });
    }
}
