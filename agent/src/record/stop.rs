//! What ends a recording: a signal, the end of all targets, or its time being up.

use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::console;
use crate::target::wait_readable;

/// Readable when a target has ended; with its name, if its end is news to the user.
pub type Exit = (OwnedFd, Option<String>);

pub struct Stop {
    signals: UnixStream,
    /// One for each target that still runs.
    exits: Vec<Exit>,
    deadline: Option<Instant>,
}

impl Stop {
    /// From now on, signals end the recording instead of the process.
    pub fn on_signals() -> Result<Self> {
        let register = || {
            let (signals, sender) = UnixStream::pair()?;
            signals.set_nonblocking(true)?;
            for signal in [SIGINT, SIGTERM, SIGHUP] {
                // As under nohup.
                if signal != SIGHUP || !is_ignored(signal) {
                    signal_hook::low_level::pipe::register(signal, sender.try_clone()?)?;
                }
            }
            std::io::Result::Ok(signals)
        };
        Ok(Self {
            signals: register().context("cannot catch signals; raise the limit on open files")?,
            exits: Vec::new(),
            deadline: None,
        })
    }

    /// Also stop when all of `exits` are readable, or after `duration`.
    pub fn arm(&mut self, exits: Vec<Exit>, duration: Option<Duration>) {
        self.exits = exits;
        self.deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
    }

    pub fn time_left(&self) -> Duration {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        self.deadline.map_or(Duration::MAX, left)
    }

    /// What to wait on.
    pub fn handles(&self) -> Vec<BorrowedFd<'_>> {
        let exits = self.exits.iter().map(|(exit, _)| exit.as_fd());
        exits.chain([self.signals.as_fd()]).collect()
    }

    pub fn is_due(&mut self) -> bool {
        // One call for all: there may be thousands.
        let files = (self.exits.iter()).map(|(exit, _)| PollFd::new(exit, PollFlags::IN));
        let any_ended = poll(&mut files.collect::<Vec<_>>(), Some(&Timespec::default())) != Ok(0);
        let has_ended =
            |(exit, _): &mut Exit| any_ended && wait_readable(exit.as_fd(), Duration::ZERO);
        for name in self.exits.extract_if(.., has_ended).filter_map(|it| it.1) {
            console::say(format_args!(
                "{name} has exited; what was recorded is kept."
            ));
        }
        let signalled = self.signals.read(&mut [0; 16]).is_ok();
        signalled || self.exits.is_empty() || self.time_left().is_zero()
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}
