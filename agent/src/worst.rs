//! The stacks that held a thread of an executor longest. While one does, other tasks starve.

use std::cmp::Reverse;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::output::label;
use crate::profile::{FrameId, Kind, Profile};

const MOST_LISTED: usize = 10;
const MOST_SAID: usize = 3;
const FRAMES_SAID: usize = 3;
/// Past this many stacks, the better half goes.
const MOST_KEPT: usize = 4096;
/// Anything shorter starves nobody.
pub const LONG_POLL: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, Default)]
struct Times {
    count: u64,
    total: u64,
    longest: u64,
}

/// Intervals by stack.
#[derive(Debug, Default)]
pub struct Intervals(FxHashMap<Box<[FrameId]>, Held>);

#[derive(Debug)]
struct Held {
    times: Times,
    /// How many frames at the leaf end are libraries' and say little.
    uninteresting: usize,
}

impl Intervals {
    /// `stack` is root first, and the app's own frames end after `own` of them.
    pub fn add(&mut self, stack: Vec<FrameId>, own: usize, nanoseconds: u64) {
        let held = Held {
            times: Times::default(),
            uninteresting: stack.len().saturating_sub(own),
        };
        let times = &mut self.0.entry(stack.into()).or_insert(held).times;
        times.count += 1;
        times.total = times.total.saturating_add(nanoseconds);
        times.longest = times.longest.max(nanoseconds);
        if self.0.len() > MOST_KEPT {
            let mut all = Vec::from_iter(self.0.drain());
            all.sort_by_key(|(_, held)| Reverse(held.times.total));
            self.0.extend(all.drain(..MOST_KEPT / 2));
        }
    }

    fn worst(&self, profile: &Profile, by: fn(Times) -> u64) -> Vec<Entry> {
        let mut all = Vec::from_iter(self.0.iter().map(|(stack, held)| (&**stack, held)));
        all.sort_by_key(|(_, held)| Reverse(by(held.times)));
        let entry = |(stack, held): (&[FrameId], &Held)| {
            let frames = || stack.iter().map(|&id| profile.frame(id));
            let own = frames().take(stack.len() - held.uninteresting);
            let mut own: Vec<_> = own.filter(|it| it.kind != Kind::Marker).collect();
            own.dedup_by(|inner, outer| {
                inner.name == outer.name && {
                    *outer = inner;
                    true
                }
            });
            let near = &own[own.len().saturating_sub(FRAMES_SAID)..];
            let near = (near.iter().enumerate()).map(|(at, it)| label(it, at + 1 == near.len()));
            Entry {
                count: held.times.count,
                seconds: Duration::from_nanos(held.times.total).as_secs_f64(),
                longest_seconds: Duration::from_nanos(held.times.longest).as_secs_f64(),
                stack: frames().map(|frame| label(frame, true)).collect(),
                place: near.collect::<Vec<_>>().join(" > "),
            }
        };
        all.into_iter().take(MOST_LISTED).map(entry).collect()
    }
}

#[derive(Debug, Serialize)]
struct Entry {
    count: u64,
    seconds: f64,
    longest_seconds: f64,
    stack: Vec<String>,
    #[serde(skip)]
    place: String,
}

/// Both lists, worst first.
#[derive(Debug, Serialize)]
pub struct Worst {
    worst_blocking: Vec<Entry>,
    longest_polls: Vec<Entry>,
}

impl Worst {
    pub fn of(profile: &Profile) -> Self {
        Self {
            worst_blocking: profile.blocks.worst(profile, |times| times.total),
            longest_polls: profile.polls.worst(profile, |times| times.longest),
        }
    }

    /// For the summary.
    pub fn lines(&self) -> Vec<String> {
        let lists = [
            ("Threads blocked in async code:", &self.worst_blocking),
            ("Longest polls:", &self.longest_polls),
        ];
        let mut lines = Vec::new();
        for (title, entries) in lists.into_iter().filter(|(_, it)| !it.is_empty()) {
            lines.push(title.to_owned());
            lines.extend(entries.iter().take(MOST_SAID).map(|entry| {
                format!(
                    "  up to {:.1} ms, {:.1} ms in {}: {}",
                    entry.longest_seconds * 1e3,
                    entry.seconds * 1e3,
                    entry.count,
                    entry.place
                )
            }));
        }
        lines
    }
}
