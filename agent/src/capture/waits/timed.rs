//! The timing of one ring's waits, from its first lease to the end of the recording.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use awaitscope_ebpf::{Pid, now};
use awaitscope_proc::{ClockOffset, Proc};
use awaitscope_protocol::tasks::state;
use awaitscope_protocol::{Ring, TaskId};
use awaitscope_stitch::{Cause, OpenTask, Waits, open_tasks};
use rustc_hash::FxHashMap;

use super::labels::cause_of;
use crate::capture::app_ring::losses;
use crate::stats::WaitTimes;

/// Code can be unloaded, so its addresses must not wait long for their names.
const TIME_BETWEEN_TAKINGS: Duration = Duration::from_millis(250);
/// A thread that is in a hurry says so only once in each tick, and may miss a few.
const HURRY_LASTS: Duration = Duration::from_millis(100);

pub struct Timed {
    pub waits: Waits,
    clock: ClockOffset,
    /// The start of the present lease, by the app's clock.
    began: u64,
    /// The times of the last two ticks.
    ticks: [u64; 2],
    hurry: (u64, Option<Instant>),
    last_taking: Instant,
    leases: u64,
    /// The ring's counts of dropped records and of refused slots at the start.
    before: [u64; 2],
    pub is_over: bool,
}

impl Timed {
    pub fn new(pid: Pid, ring: Ring<'_>) -> Self {
        let clock = Proc(pid.0).clock_offset();
        let began = clock.to_process(now());
        Self {
            waits: Waits::new(began),
            clock,
            began,
            ticks: [0; 2],
            hurry: (ring.header().hurry.load(Relaxed), None),
            last_taking: Instant::now(),
            leases: 0,
            before: counts(ring),
            is_over: false,
        }
    }

    /// Call before each lease is taken.
    pub fn begin_lease(&mut self, ring: Ring<'_>) {
        self.leases += 1;
        self.began = self.clock.to_process(now());
        ring.header().began.store(self.began, Relaxed);
    }

    /// Call before the lanes are read. A record is written a little after the time that it gives.
    pub fn tick(&mut self, ring: Ring<'_>) {
        (self.waits).advance(self.ticks[0], |stack| cause_of(stack, ring.chains()));
        self.ticks = [self.ticks[1], self.clock.to_process(now())];
    }

    pub fn is_hurried(&mut self, ring: Ring<'_>) -> bool {
        let count = ring.header().hurry.load(Relaxed);
        if count != self.hurry.0 {
            self.hurry = (count, Some(Instant::now()));
        }
        (self.hurry.1).is_some_and(|last| last.elapsed() < HURRY_LASTS)
    }

    pub fn is_time_to_take(&mut self) -> bool {
        let is_due = self.last_taking.elapsed() > TIME_BETWEEN_TAKINGS;
        if is_due {
            self.last_taking = Instant::now();
        }
        is_due
    }

    /// The present time, and the tasks that live. `process` is set if it may be read.
    pub fn look(&self, ring: Ring<'_>, process: Option<Pid>) -> (u64, Vec<OpenTask>) {
        let time = self.clock.to_process(now());
        let mut open = read_open(ring, [self.began, time], process);
        follow_sets(&mut open, ring);
        (time, open)
    }

    /// Ends the timing with what [`look`](Self::look) has seen.
    pub fn finish(&mut self, ring: Ring<'_>, time: u64, open: Vec<OpenTask>) {
        (self.waits).finish(time, open, |stack| cause_of(stack, ring.chains()));
    }

    pub fn count_losses(&self, ring: Ring<'_>, total: &mut WaitTimes) {
        let [dropped, refused] = counts(ring);
        total.lose("lane_full", dropped.saturating_sub(self.before[0]));
        total.lose("table_full", refused.saturating_sub(self.before[1]));
        total.lose("too_many_stacks", self.waits.refused);
        total.lose("no_lease", self.leases.abs_diff(1));
    }
}

fn counts(ring: Ring<'_>) -> [u64; 2] {
    let refused = ring.header().slots_refused.load(Relaxed);
    [losses(ring).records_dropped, refused]
}

pub fn read_open(ring: Ring<'_>, times: [u64; 2], process: Option<Pid>) -> Vec<OpenTask> {
    let memory = process.and_then(|pid| Proc(pid.0).open("mem").ok());
    open_tasks(ring, times, |address, words| {
        (memory.as_ref()).is_some_and(|memory| read_words(memory, address, words))
    })
}

fn read_words(memory: &File, address: u64, words: &mut [u64]) -> bool {
    let mut bytes = vec![0; size_of_val(words)];
    let is_read = memory.read_exact_at(&mut bytes, address).is_ok();
    for (word, bytes) in words.iter_mut().zip(bytes.as_chunks().0) {
        *word = u64::from_le_bytes(*bytes);
    }
    is_read
}

/// A `JoinSet` and a blocking task do not show whose waker they have. So a task that says itself
/// that it waits for one is taken to wait for all such that it has spawned.
fn follow_sets(open: &mut [OpenTask], ring: Ring<'_>) {
    let waits_for_task = |task: &OpenTask| {
        let mut causes = task
            .leaves
            .iter()
            .map(|leaf| cause_of(&leaf.stack, ring.chains()));
        task.state == state::SUSPENDED && !task.awaits_child && causes.all(|it| it == Cause::Task)
    };
    let waiters = open
        .iter()
        .enumerate()
        .filter(|(_, task)| waits_for_task(task));
    let waiters: FxHashMap<TaskId, usize> = waiters.map(|(at, task)| (task.id, at)).collect();
    for at in 0..open.len() {
        if let Some(&waiter) = waiters
            .get(&open[at].spawner)
            .filter(|_| !open[at].has_handle)
        {
            open[at].awaiter = open[at].spawner;
            open[waiter].awaits_child = true;
        }
    }
}
