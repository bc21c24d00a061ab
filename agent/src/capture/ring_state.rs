//! What can be told of an app's ring without writing to it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use awaitscope_ebpf::Pid;
use awaitscope_protocol::Control;

use super::app_ring::{losses, trampolines};
use super::ring_file::{RingFile, mapped_rings};
use super::ring_search::{MAX_RINGS, open_own};
use crate::stats::RingLosses;

/// An agent renews its lease at each tick.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(10);

pub enum Lease {
    None,
    Held,
    /// An app ends such a lease only when it has more work to do for it.
    Abandoned,
}

pub struct RingState {
    pub lease: Lease,
    /// Since the app started.
    pub losses: RingLosses,
}

impl RingState {
    /// One for each copy of the SDK in `pid`.
    pub fn all(pid: Pid) -> Vec<Result<Self>> {
        let mapped = mapped_rings(pid).take(MAX_RINGS);
        let files = mapped.filter_map(|mapped| open_own(pid, &mapped).transpose());
        files.map(|file| Self::of(&file?)).collect()
    }

    /// To try its lock would keep an agent from it for that moment.
    fn of(file: &RingFile) -> Result<Self> {
        trampolines(file.ring())?;
        let header = file.ring().header();
        let (heartbeat, began) = (header.heartbeat.load(Relaxed), Instant::now());
        let lease = loop {
            match () {
                () if header.control.load(Relaxed) == Control::OFF.0 => break Lease::None,
                () if header.heartbeat.load(Relaxed) != heartbeat => break Lease::Held,
                () if began.elapsed() > LONGEST_SILENCE => break Lease::Abandoned,
                () => std::thread::sleep(PAUSE),
            }
        };
        let losses = losses(file.ring());
        Ok(Self { lease, losses })
    }
}
