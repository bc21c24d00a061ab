//! Which samples of its inputs `report` keeps.

use std::time::Duration;

use clap::Args;

use super::{Frame, FrameId, StackId, Thread, Tree};
use crate::cli::{assignment, offset};

#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only this process, by its id or its name; may be repeated
    #[arg(short = 'p', long = "process", alias = "pid", value_name = "PID|NAME")]
    pub processes: Vec<String>,

    /// Only processes with this label of the daemon's; may be repeated, and any value of a name will do
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = assignment)]
    pub labels: Vec<(String, String)>,

    /// Only this thread, by its id or the start of its name; may be repeated
    #[arg(short = 't', long = "thread", alias = "tid", value_name = "TID|NAME")]
    pub threads: Vec<String>,

    /// Only from this long after the start of the recording, such as 30, 30s or 2m
    #[arg(long, value_name = "TIME", value_parser = offset)]
    pub from: Option<Duration>,

    /// Only until this long after the start of the recording
    #[arg(long, value_name = "TIME", value_parser = offset)]
    pub to: Option<Duration>,

    /// Only stacks with a frame whose name contains this; may be repeated, and any will do
    #[arg(long = "frame", value_name = "TEXT")]
    pub frames: Vec<String>,

    /// No stacks with a frame whose name contains this; may be repeated
    #[arg(long = "without-frame", value_name = "TEXT")]
    pub unwanted_frames: Vec<String>,
}

/// Linux cuts the names of processes and threads to this many bytes.
const NAME_BYTES: usize = 15;

impl Filter {
    pub fn is_set(&self) -> bool {
        !(self.processes.is_empty() && self.labels.is_empty() && self.threads.is_empty())
            || self.has_times()
            || self.has_frames()
    }

    pub fn has_times(&self) -> bool {
        self.from.or(self.to).is_some()
    }

    fn has_frames(&self) -> bool {
        !(self.frames.is_empty() && self.unwanted_frames.is_empty())
    }

    pub(super) fn passes(&self, time: u64, thread: &Thread) -> bool {
        self.passes_time(time) && self.passes_thread(thread)
    }

    fn passes_time(&self, time: u64) -> bool {
        let time = Duration::from_nanos(time);
        self.from.is_none_or(|from| time >= from) && self.to.is_none_or(|to| time < to)
    }

    fn passes_thread(&self, Thread { process, id, name }: &Thread) -> bool {
        let was_cut =
            |wanted: &str, name: &str| name.len() == NAME_BYTES && wanted.starts_with(name);
        let is_process = |it: &String| {
            it.parse() == Ok(process.pid) || **it == *process.name || was_cut(it, &process.name)
        };
        let is_thread = |it: &String| {
            *id != 0 && (it.parse() == Ok(*id) || name.starts_with(it) || was_cut(it, name))
        };
        let has_label = |(name, _): &(String, String)| {
            let value = process.label(name);
            (self.labels.iter()).any(|it| it.0 == *name && Some(&*it.1) == value)
        };
        self.labels.iter().all(has_label)
            && (self.processes.is_empty() || self.processes.iter().any(is_process))
            && (self.threads.is_empty() || self.threads.iter().any(is_thread))
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Found {
    wanted: bool,
    unwanted: bool,
}

/// A filter at work on one profile.
#[derive(Debug, Default)]
pub struct Sieve {
    pub filter: Filter,
    /// By node, for the stack that ends there.
    found: Vec<Found>,
}

impl Sieve {
    pub fn new(filter: Filter) -> Self {
        let found = Vec::new();
        Self { filter, found }
    }

    pub fn passes<'a>(
        &mut self,
        (time, thread, stack): (u64, &Thread, StackId),
        tree: &Tree,
        frame: impl Fn(FrameId) -> &'a Frame,
    ) -> bool {
        let filter = &self.filter;
        let passes = filter.passes(time, thread);
        if !passes || !filter.has_frames() {
            return passes;
        }
        let found_in = |all: &[Found], stack: StackId| {
            (stack.0.checked_sub(1)).map_or(Found::default(), |index| all[index as usize])
        };
        for node in tree.nodes().skip(self.found.len()) {
            let (name, above) = (&frame(node.frame).name, found_in(&self.found, node.caller));
            let has_any = |texts: &[String]| texts.iter().any(|text| name.contains(text));
            self.found.push(Found {
                wanted: above.wanted || has_any(&filter.frames),
                unwanted: above.unwanted || has_any(&filter.unwanted_frames),
            });
        }
        let found = found_in(&self.found, stack);
        (found.wanted || filter.frames.is_empty()) && !found.unwanted
    }
}
