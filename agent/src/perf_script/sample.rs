//! What perf tells the plugin.

use linux_perf_data::linux_perf_event_reader::constants::{PERF_CONTEXT_MAX, PERF_CONTEXT_USER};

use crate::naming::Place;
use crate::profile::ProcessLabel;
use crate::report::{PerfSample, USUAL_MAX_FRAMES};
use crate::spent::Spent;

/// How an event's samples tell of their user stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callers {
    /// Not at all.
    None,
    /// The kernel has walked them.
    FramePointers,
    /// They were copied, for perf to walk.
    Dwarf,
}

/// What was sampled, and how.
pub struct Event<'a> {
    /// As perf prints it.
    pub name: &'a [u8],
    /// Its samples have times, by `CLOCK_MONOTONIC`.
    pub is_monotonic: bool,
    /// What its samples' chains hold.
    pub callers: Callers,
    /// At this length a chain is cut; 0 for the kernel's default.
    pub max_frames: u16,
}

/// One sample.
pub struct Sample<'a> {
    /// Its process.
    pub pid: u32,
    /// Its thread.
    pub thread: u32,
    /// The thread's name at that time.
    pub thread_name: &'a [u8],
    /// If that was recorded.
    pub cpu: Option<u32>,
    /// In nanoseconds.
    pub time: u64,
    /// How many of its event it stands for.
    pub period: u64,
    /// Its event.
    pub event: Event<'a>,
    /// The interrupted instruction.
    pub ip: u64,
    /// Whether that is the app's.
    pub is_user_mode: bool,
    /// As the kernel has written it, with the marks between its own frames and the user's.
    pub chain: &'a [u64],
}

/// What perf knows of an address.
pub struct Location<'a> {
    /// The path of what is mapped there, or perf's name for it.
    pub file: &'a [u8],
    /// Empty if it is unknown.
    pub build_id: &'a [u8],
    /// Into the file.
    pub offset: u64,
    /// Empty if perf has none.
    pub symbol: &'a [u8],
    /// From the symbol's start.
    pub symbol_offset: u32,
}

/// The memory of a sample's process, at the sample's time.
pub trait Addresses {
    /// Calls `take` if something is mapped at `address`.
    fn resolve(&self, address: u64, take: &mut dyn FnMut(Location<'_>));
}

impl Sample<'_> {
    /// Leaf first: the user's, inside instructions, and the kernel's as they are.
    pub(super) fn frames(&self) -> (Vec<u64>, Vec<u64>) {
        let (mut user, mut kernel, mut in_user) = (Vec::new(), Vec::new(), false);
        for &address in self.chain {
            match address {
                PERF_CONTEXT_MAX.. => in_user = address == PERF_CONTEXT_USER,
                _ if in_user => user.push(address.wrapping_sub((!user.is_empty()).into())),
                _ => kernel.push(address),
            }
        }
        match self.is_user_mode {
            true if user.is_empty() => user.push(self.ip),
            false if kernel.is_empty() => kernel.push(self.ip),
            _ => {}
        }
        (user, kernel)
    }

    /// Without its kernel frames, which keep perf's names.
    pub(super) fn placed(&self, user: Vec<u64>, kernel: usize, places: Vec<Place>) -> PerfSample {
        let most = match self.event.max_frames {
            0 => USUAL_MAX_FRAMES,
            frames => frames.into(),
        };
        PerfSample {
            process: ProcessLabel {
                pid: self.pid,
                name: Default::default(),
                labels: Default::default(),
            },
            thread: self.thread,
            thread_name: String::from_utf8_lossy(self.thread_name).into(),
            time: self.time,
            spent: Spent::Cpu,
            cut: (user.len() + kernel >= most).then_some("too_deep"),
            guessed: true,
            user,
            places,
            kernel: Vec::new(),
        }
    }
}
