//! Suspended tasks, counted by their named stacks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

/// A function, at the await where it is suspended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Frame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Frame {
    pub fn bare(function: &str) -> Self {
        Self {
            function: function.into(),
            file: None,
            line: None,
        }
    }
}

/// What the tasks of one group have in common.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Wait {
    /// See [`words`].
    pub waits_on: String,
    /// The type or the async method that the innermost frame awaits.
    pub awaited: Option<String>,
    /// Root first.
    pub stack: Vec<Frame>,
}

/// A cause in words, from its marker.
pub fn words(marker: Option<&str>) -> String {
    marker.unwrap_or("unknown").trim_matches(['[', ']']).into()
}

#[derive(Debug, Default)]
pub struct Listing {
    counts: BTreeMap<Wait, u64>,
    pub lost: Lost,
    /// It is not of one instant.
    pub is_from_heap: bool,
}

impl Listing {
    pub fn add(&mut self, wait: Wait, count: u64) {
        *self.counts.entry(wait).or_default() += count;
    }

    pub fn total(&self) -> u64 {
        self.counts.values().sum()
    }

    /// The largest first.
    pub fn groups(&self) -> Vec<(&Wait, u64)> {
        let mut groups = Vec::from_iter(self.counts.iter().map(|(wait, &count)| (wait, count)));
        groups.sort_by_key(|&(_, count)| Reverse(count));
        groups
    }
}

/// What a listing lacks.
#[derive(Debug, Default, Serialize)]
pub struct Lost {
    pub changing_tasks: u64,
    pub unknown_tasks: u64,
    pub unread_heap_bytes: u64,
    pub out_of_time: bool,
    pub out_of_memory: bool,
    pub table_full: u64,
}

impl Lost {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let counted = [
            (
                self.changing_tasks,
                "tasks changed each time they were read, and are left out",
            ),
            (
                self.unknown_tasks,
                "tasks are left out because their type or state cannot be read",
            ),
            (
                self.unread_heap_bytes,
                "bytes of the heap could not be read, so tasks may be missing; try again",
            ),
            (
                self.table_full,
                "tasks or branches have found the SDK's table full, and are missing if they still wait",
            ),
        ];
        let counted = counted.into_iter().filter(|&(count, _)| count > 0);
        let late = "garbage collections left no time to read the whole heap, so tasks are missing; try again";
        let full = "the tasks do not fit in the memory that one process's tasks may take, so some are missing or cut short; raise the limit on memory";
        (counted.map(|(count, words)| format!("{count} {words}")))
            .chain(self.out_of_time.then(|| late.into()))
            .chain(self.out_of_memory.then(|| full.into()))
    }
}
