//! The stacks that held a thread of an executor longest. While one does, other tasks starve.

use std::cmp::Reverse;
use std::time::Duration;

use awaitscope_stitch::{Polls as Times, Role};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::output::label;
use crate::profile::{Frame, FrameId, Kind, Profile};

const MOST_LISTED: usize = 10;
const MOST_SAID: usize = 3;
const FRAMES_SAID: usize = 3;
const C_LIBRARIES: [&str; 4] = ["libc.so", "libc-", "libpthread", "ld-musl"];
/// Past this many stacks, the better half goes.
const MOST_KEPT: usize = 4096;
/// Anything shorter starves nobody.
pub const LONG_POLL: u64 = 1_000_000;

/// Intervals by stack.
#[derive(Debug, Default)]
pub struct Intervals(FxHashMap<Box<[FrameId]>, Held>);

#[derive(Debug)]
struct Held {
    times: Times,
    /// The app's own frames, or all if none is known to be.
    own: Box<[FrameId]>,
}

impl Intervals {
    /// `stack` is root first.
    pub fn add(&mut self, stack: &[(FrameId, Role)], times: Times) {
        let new = || {
            let has_own = stack.iter().any(|it| it.1 == Role::App);
            let own = stack.iter().filter(|it| it.1 == Role::App || !has_own);
            Held {
                times: Times::default(),
                own: own.map(|it| it.0).collect(),
            }
        };
        let frames = stack.iter().map(|it| it.0).collect();
        self.0.entry(frames).or_insert_with(new).times.add(times);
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
            let frames = stack.iter().map(|&id| profile.frame(id));
            let own = held.own.iter().map(|&id| profile.frame(id));
            let mut own: Vec<_> = own.filter(|it| it.kind != Kind::Marker).collect();
            // By their names alone, the functions of a C app are not told from its library's.
            let end = own.iter().rposition(|it| !is_in_c_library(it));
            own.truncate(end.map_or(own.len(), |last| last + 1));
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
                stack: frames.map(|frame| label(frame, true)).collect(),
                place: near.collect::<Vec<_>>().join(" > "),
            }
        };
        all.into_iter().take(MOST_LISTED).map(entry).collect()
    }
}

fn is_in_c_library(frame: &Frame) -> bool {
    let file = frame.module.as_deref().and_then(|it| it.rsplit('/').next());
    file.is_some_and(|file| C_LIBRARIES.iter().any(|name| file.starts_with(name)))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    count: u64,
    seconds: f64,
    longest_seconds: f64,
    stack: Vec<String>,
    /// The last few frames of the app's own.
    place: String,
}

/// Both lists, worst first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Worst {
    worst_blocking: Vec<Entry>,
    longest_polls: Vec<Entry>,
}

impl Worst {
    pub fn of(profile: &Profile) -> Self {
        let mut worst = Self {
            worst_blocking: profile.blocks.worst(profile, |times| times.total),
            longest_polls: profile.polls.worst(profile, |times| times.longest),
        };
        worst.add(profile.saved_worst.clone());
        worst
    }

    pub fn add(&mut self, other: Self) {
        let add = |list: &mut Vec<Entry>, more: Vec<Entry>, by: fn(&Entry) -> f64| {
            list.extend(more);
            list.sort_by(|one, other| by(other).total_cmp(&by(one)));
            list.truncate(MOST_LISTED);
        };
        add(&mut self.worst_blocking, other.worst_blocking, |it| {
            it.seconds
        });
        add(&mut self.longest_polls, other.longest_polls, |it| {
            it.longest_seconds
        });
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
