//! When to look for a process's ring. An app makes it while it loads, so the search starts anew
//! with each library and soon gives up.

use std::time::{Duration, Instant};

use anyhow::Result;
use awaitscope_ebpf::{Pid, RingLocation};
use rustc_hash::FxHashSet;

use super::app_ring::AppRing;
use super::ring_file::{RingFile, mapped_rings};
use crate::console;
use crate::stats::RingLosses;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LAST_PAUSE: Duration = Duration::from_secs(10);

pub enum RingSearch {
    Looking {
        /// The time of the last look.
        last: Option<Instant>,
        pause: Duration,
    },
    Found(Box<AppRing>),
    Refused,
}

impl Default for RingSearch {
    fn default() -> Self {
        let (last, pause) = (None, FIRST_PAUSE);
        Self::Looking { last, pause }
    }
}

/// What all searches share.
#[derive(Default)]
pub struct Rings {
    /// A child has its parent's ring for a moment after a fork.
    taken: FxHashSet<u64>,
    pub losses: RingLosses,
}

impl RingSearch {
    pub fn code_was_loaded(&mut self) {
        if let Self::Looking { pause, .. } = self {
            *pause = FIRST_PAUSE;
        }
    }

    /// Looks if it is time to. Returns whether it has found the ring just now.
    pub fn look(&mut self, pid: Pid, rings: &mut Rings) -> bool {
        let Self::Looking { last, pause } = self else {
            return false;
        };
        if *pause > LAST_PAUSE || last.is_some_and(|last| last.elapsed() < *pause) {
            return false;
        }
        (*last, *pause) = (Some(Instant::now()), *pause * 2);
        match attach(pid, rings) {
            Ok(None) => {}
            Ok(Some(ring)) => *self = Self::Found(Box::new(ring)),
            Err(error) => {
                console::warn(format_args!(
                    "process {pid} gets no async callers: {error:#}"
                ));
                *self = Self::Refused;
            }
        }
        self.found().is_some()
    }

    pub fn found(&mut self) -> Option<&mut AppRing> {
        match self {
            Self::Found(ring) => Some(ring),
            _ => None,
        }
    }

    pub fn location(&self) -> RingLocation {
        match self {
            Self::Found(ring) => ring.location(),
            _ => RingLocation::default(),
        }
    }

    /// Lets go of the ring, and starts to look for a new one.
    pub fn detach(&mut self, rings: &mut Rings) {
        if let Self::Found(ring) = std::mem::take(self) {
            rings.taken.remove(&ring.inode());
            ring.count_losses(&mut rings.losses);
        }
    }
}

fn attach(pid: Pid, rings: &mut Rings) -> Result<Option<AppRing>> {
    let mapped = mapped_rings(pid).find(|mapped| !rings.taken.contains(&mapped.file.inode));
    let file = mapped
        .map(|mapped| RingFile::open(pid, &mapped))
        .transpose()?;
    let ring = file.flatten().map(AppRing::new).transpose()?;
    rings.taken.extend(ring.as_ref().map(AppRing::inode));
    Ok(ring)
}
