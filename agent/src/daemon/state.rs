//! What the daemon's threads share.

use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use awaitscope_ebpf::now;
use awaitscope_symbolizer::DebugSearch;
use tokio::sync::oneshot;

use super::history::{self, History};
use super::locked;
use super::metrics::Instruments;
use super::targets::Target;
use crate::spent::Scale;
use crate::stats::Stats;

/// As the capture thread has last told it.
pub struct Status {
    pub told: Instant,
    /// Since the daemon's start.
    pub stats: Stats,
    pub scale: Scale,
    pub search: DebugSearch,
    /// As of the last request for them.
    pub targets: Arc<[Target]>,
    pub processes_missed: u64,
    pub history: history::Settings,
}

/// What requests wait for.
#[derive(Default)]
pub struct Wishes {
    /// That all samples so far are in the history.
    pub samples: Vec<oneshot::Sender<()>>,
    /// That the status is of now.
    pub status: Vec<oneshot::Sender<()>>,
}

pub struct State {
    status: Mutex<Status>,
    history: Mutex<History>,
    wishes: Mutex<Wishes>,
    /// A byte in the one wakes the capture thread at the other.
    bell: (UnixStream, UnixStream),
    pub instruments: Instruments,
    /// Of the history's open capture, or `u64::MAX` if its stacks take much memory.
    pub capture_bytes: AtomicU64,
    /// When the naming thread last carried out an order, by the samples' clock.
    named_at: AtomicU64,
}

impl State {
    pub fn new(history: History) -> Result<Self> {
        let pair = || {
            let (one, other) = UnixStream::pair()?;
            one.set_nonblocking(true)?;
            other.set_nonblocking(true).map(|()| (one, other))
        };
        Ok(Self {
            status: Mutex::new(Status {
                told: Instant::now(),
                stats: Stats::default(),
                scale: Scale::default(),
                search: DebugSearch::default(),
                targets: Arc::default(),
                processes_missed: 0,
                history: history.settings().clone(),
            }),
            history: Mutex::new(history),
            wishes: Mutex::default(),
            bell: pair().context("cannot make a socket; raise the limit on open files")?,
            instruments: Instruments::default(),
            capture_bytes: AtomicU64::new(0),
            named_at: AtomicU64::new(now()),
        })
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        locked(&self.status)
    }

    /// Its holder may be waiting for the disk, so the capture thread takes it only to reload.
    pub fn history(&self) -> MutexGuard<'_, History> {
        locked(&self.history)
    }

    pub fn capture_is_full(&self, age: Duration) -> bool {
        (self.status().history).is_full(age, self.capture_bytes.load(Relaxed))
    }

    /// Waits until the capture thread has granted one of `kind`. False if that takes longer.
    pub async fn wish(
        &self,
        kind: fn(&mut Wishes) -> &mut Vec<oneshot::Sender<()>>,
        patience: Duration,
    ) -> bool {
        let (grant, granted) = oneshot::channel();
        {
            let mut wishes = locked(&self.wishes);
            kind(&mut wishes).retain(|it| !it.is_closed());
            kind(&mut wishes).push(grant);
        }
        // If it is full, it rings already.
        let _ = (&self.bell.0).write(&[0]);
        matches!(tokio::time::timeout(patience, granted).await, Ok(Ok(())))
    }

    /// The end to ring, for signals.
    pub fn bell(&self) -> std::io::Result<UnixStream> {
        self.bell.0.try_clone()
    }

    /// Readable once it has rung.
    pub fn ear(&self) -> BorrowedFd<'_> {
        self.bell.1.as_fd()
    }

    pub fn take_wishes(&self) -> Wishes {
        // More than this wakes the thread again.
        let _ = (&self.bell.1).read(&mut [0; 256]);
        std::mem::take(&mut locked(&self.wishes))
    }

    pub fn note_named(&self) {
        self.named_at.store(now(), Relaxed);
    }

    /// A few seconds at most, unless debug files are being fetched or loaded.
    pub fn naming_delay(&self) -> Duration {
        Duration::from_nanos(now().saturating_sub(self.named_at.load(Relaxed)))
    }
}
