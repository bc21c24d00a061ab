//! A timer for each CPU that is online, as CPUs come and go.
//!
//! A timer dies when its CPU goes offline, and nothing says so. But each CPU that comes or goes
//! raises the kernel's count of device events, which any process may read in any namespace.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use crate::timer::{Sampling, Timer};
use crate::{Event, now};

const MILLISECOND: u64 = 1_000_000;
/// A review interrupts every CPU, and other devices can raise the count at any rate.
const SHORTEST_TIME_BETWEEN_REVIEWS: u64 = 100 * MILLISECOND;
/// For changes that do not raise it, as in a suspend.
const LONGEST_TIME_BETWEEN_REVIEWS: u64 = 10_000 * MILLISECOND;

pub struct Timers {
    by_cpu: BTreeMap<u32, Timer>,
    sampling: Option<Sampling>,
    device_events: Option<File>,
    /// The text of that file at the last review.
    count: [u8; 24],
    reviewed: u64,
    /// When the count was last seen to be that of the review.
    unchanged: u64,
    copy: Vec<u8>,
}

pub fn online_cpus() -> io::Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(_, error)| error)
}

impl Timers {
    /// Opens them, switched off.
    pub fn open(cpus: &[u32], sampling: Option<Sampling>) -> io::Result<Self> {
        let mut by_cpu = BTreeMap::new();
        for &cpu in cpus {
            match Timer::open(cpu, sampling.as_ref()) {
                // That CPU has just gone offline.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                opened => drop(by_cpu.insert(cpu, opened?)),
            }
        }
        Ok(Self {
            by_cpu,
            sampling,
            device_events: File::open("/sys/kernel/uevent_seqnum").ok(),
            count: Default::default(),
            reviewed: 0,
            unchanged: 0,
            copy: Vec::new(),
        })
    }

    pub fn start(&mut self) -> io::Result<()> {
        (self.by_cpu.values()).try_for_each(|timer| timer.switch(true))?;
        // What has changed until now has cost nothing.
        self.review(now(), &mut Vec::new());
        Ok(())
    }

    /// Adds the last changes of CPUs to `events`.
    pub fn stop(&mut self, events: &mut Vec<Event>) {
        self.review(self.unchanged, events);
        for timer in self.by_cpu.values() {
            // It fails only for a CPU that has gone offline, which takes no samples either.
            let _ = timer.switch(false);
        }
    }

    /// Each becomes readable at a notice.
    pub fn handles(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.by_cpu.values().map(AsFd::as_fd)
    }

    /// Adds their new records to `events`.
    pub fn read(&mut self, events: &mut Vec<Event>) {
        for timer in self.by_cpu.values_mut() {
            timer.read(&mut self.copy, events);
        }
    }

    /// Reviews the timers if there is cause to.
    pub fn follow_cpus(&mut self, events: &mut Vec<Event>) {
        let time = now();
        if time < self.unchanged + SHORTEST_TIME_BETWEEN_REVIEWS {
            return;
        }
        if self.read_count() != self.count {
            self.review(self.unchanged, events);
        } else if time > self.reviewed + LONGEST_TIME_BETWEEN_REVIEWS {
            self.review(self.reviewed, events);
        } else {
            self.unchanged = time;
        }
    }

    fn read_count(&self) -> [u8; 24] {
        let mut count = [0; 24];
        if let Some(file) = &self.device_events {
            // Without it, the regular review remains.
            let _ = file.read_at(&mut count, 0);
        }
        count
    }

    /// Drops dead timers, and starts one for each CPU that has come online after `since`.
    fn review(&mut self, since: u64, events: &mut Vec<Event>) {
        (self.reviewed, self.unchanged) = (now(), now());
        self.count = self.read_count();
        self.by_cpu.retain(|_, timer| {
            let is_dead = timer.is_dead();
            timer.read(&mut self.copy, events);
            !is_dead
        });
        let mut missing = online_cpus().unwrap_or_default();
        missing.retain(|cpu| !self.by_cpu.contains_key(cpu));
        events.extend((!missing.is_empty()).then_some(Event::NoticesLost(since)));
        for cpu in missing {
            // If this fails, the next review counts the time and tries again.
            if let Ok(timer) = Timer::open(cpu, self.sampling.as_ref())
                && timer.switch(true).is_ok()
            {
                self.by_cpu.insert(cpu, timer);
            }
            events.push(Event::CpuStarted(since..now()));
        }
    }
}
