//! The timing of one ring's waits, from its first lease to the end of the recording.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use awaitscope_ebpf::{Pid, now};
use awaitscope_proc::{ClockOffset, Proc};
use awaitscope_protocol::layout::SLOT_BYTES;
use awaitscope_protocol::tasks::state;
use awaitscope_protocol::{OffTime, Ring, TaskId};
use awaitscope_stitch::{Cause, LogicalStack, OpenTask, SeededMap, Waits, open_tasks};

use super::labels::{Joiner, Pending, RingNames, refused};
use crate::capture::allowance::shortage;
use crate::capture::app_ring::losses;
use crate::capture::ring_copies::SlotCopies;
use crate::capture::ring_file::RingFile;
use crate::spent::Spent;
use crate::stats::WaitTimes;

/// Code can be unloaded, so its addresses must not wait long for their names.
const TIME_BETWEEN_TAKINGS: Duration = Duration::from_millis(250);
/// A thread that is in a hurry says so only once in each tick, and may miss a few.
const HURRY_LASTS: Duration = Duration::from_millis(100);
/// For the waits that a process's tasks hold. With each byte that it puts into a ring it earns more.
const HELD_BYTES: usize = 64 << 20;
const HELD_PER_FILLED_BYTE: usize = 4;
/// A ring is believed to have had this many tasks, or twice as many as it has filled slots.
const FEWEST_TASKS: usize = 1024;

pub struct Timed {
    pub waits: Waits,
    /// How many the process has.
    pub rings: usize,
    names: RingNames,
    clock: ClockOffset,
    started: Instant,
    /// The nanoseconds that were passed on, and the sums that were more than there can have been.
    passed: u64,
    impossible: u64,
    unread_tasks: u64,
    /// The lease had lapsed at the end.
    has_lapsed: bool,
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
    pub fn new(pid: Pid, file: &RingFile) -> Self {
        let ring = file.ring();
        let clock = Proc(pid.0).clock_offset();
        let began = clock.to_process(now());
        Self {
            waits: Waits::new(began).short_of_memory(shortage()),
            rings: 1,
            names: RingNames::new(file.chains()),
            clock,
            started: Instant::now(),
            passed: 0,
            impossible: 0,
            unread_tasks: 0,
            has_lapsed: false,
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
    pub fn tick(&mut self, is_behind: bool) {
        if is_behind {
            // Only what there is no room to hold.
            return (self.waits).advance(0, |stack| self.names.cause_of(stack));
        }
        (self.waits).advance(self.ticks[0], |stack| self.names.cause_of(stack));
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

    /// Adds the sums that are due, as far as the process's share goes. The rest waits for the next
    /// time, and if there is none, it stands under no callers.
    pub fn take(
        &mut self,
        file: &RingFile,
        joiner: &mut Joiner<'_>,
        stacks: &mut Vec<(LogicalStack<Pending>, Spent)>,
    ) {
        let filled = file.filled_bytes();
        self.waits.most_bytes =
            (HELD_BYTES / self.rings + HELD_PER_FILLED_BYTE * filled) / shortage();
        let tasks = (2 * (filled / SLOT_BYTES).min(file.slots())).max(FEWEST_TASKS);
        let possible = (self.started.elapsed().as_nanos() as u64).saturating_mul(tasks as u64);
        let goes_on = |joiner: &Joiner| joiner.allowance.may_pass_on() || joiner.allowance.is_last;

        let (mut sums, mut unjoined) = (self.waits.take_waits(), OffTime::default());
        while let Some((stack, time)) = goes_on(joiner).then(|| sums.next()).flatten() {
            let passed = (self.passed.checked_add(time.waiting))
                .and_then(|passed| passed.checked_add(time.runnable));
            let Some(passed) = passed.filter(|&passed| passed <= possible) else {
                self.impossible += 1;
                continue;
            };
            self.passed = passed;
            match joiner.join(stack, &mut self.names) {
                Some((stack, cause)) => add_parts(stack, time, cause, stacks),
                None => unjoined = unjoined.zip(time, u64::saturating_add),
            }
        }
        drop(sums);
        add_parts(refused(), unjoined, Cause::Unknown, stacks);

        // Their time is in the profile anyway.
        let mut polls = self.waits.take_polls();
        while let Some((stack, polls)) =
            (joiner.allowance.may_pass_on().then(|| polls.next())).flatten()
        {
            let stack = joiner.join_functions(stack, &mut self.names);
            stacks.push((stack.unwrap_or_else(refused), Spent::Poll(polls)));
        }
    }

    /// The present time, and the tasks that live. `process` is set if it may be read. Without a
    /// lease the app has stopped its clocks, and the table has old times beside new places.
    pub fn look(
        &mut self,
        file: &RingFile,
        process: Option<Pid>,
        has_lease: bool,
    ) -> (u64, Vec<OpenTask>) {
        let (time, rings) = (self.clock.to_process(now()), self.rings);
        self.has_lapsed = !has_lease;
        if !has_lease {
            return (time, Vec::new());
        }
        let (mut open, unread) = read_open(file, rings, [self.began, time], process);
        self.unread_tasks = unread;
        follow_sets(&mut open, &mut self.names);
        (time, open)
    }

    /// Ends the timing with what [`look`](Self::look) has seen.
    pub fn finish(&mut self, time: u64, open: Vec<OpenTask>) {
        (self.waits).finish(time, open, |stack| self.names.cause_of(stack));
    }

    pub fn count_losses(&self, ring: Ring<'_>, total: &mut WaitTimes) {
        let [dropped, refused] = counts(ring);
        total.lose("lane_full", dropped.saturating_sub(self.before[0]));
        total.lose("table_full", refused.saturating_sub(self.before[1]));
        total.lose("too_many_stacks", self.waits.refused);
        total.lose(
            "no_lease",
            self.leases.abs_diff(1).max(self.has_lapsed.into()),
        );
        total.lose("too_many_waits", self.waits.overflowed);
        total.lose("too_many_tasks", self.unread_tasks);
        total.lose("impossible", self.impossible);
    }
}

fn add_parts(
    stack: LogicalStack<Pending>,
    OffTime { waiting, runnable }: OffTime,
    cause: Cause,
    stacks: &mut Vec<(LogicalStack<Pending>, Spent)>,
) {
    stacks.extend((waiting > 0).then(|| (stack.clone(), Spent::Waiting(waiting, cause))));
    stacks.extend((runnable > 0).then_some((stack, Spent::Runnable(runnable))));
}

fn counts(ring: Ring<'_>) -> [u64; 2] {
    let refused = ring.header().slots_refused.load(Relaxed);
    [losses(ring).records_dropped, refused]
}

/// The tasks of one of a process's `rings`, and how many there was no memory for.
pub fn read_open(
    file: &RingFile,
    rings: usize,
    times: [u64; 2],
    process: Option<Pid>,
) -> (Vec<OpenTask>, u64) {
    let memory = process.and_then(|pid| Proc(pid.0).open("mem").ok());
    let unread = &Cell::new(0);
    let open = open_tasks(
        SlotCopies {
            file,
            rings,
            unread,
        },
        times,
        |address, words| (memory.as_ref()).is_some_and(|memory| read_words(memory, address, words)),
    );
    (open, unread.get())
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
fn follow_sets(open: &mut [OpenTask], names: &mut RingNames) {
    let mut waits_for_task = |task: &OpenTask| {
        let mut causes = task.leaves.iter().map(|leaf| names.cause_of(&leaf.stack));
        task.state == state::SUSPENDED && !task.awaits_child && causes.all(|it| it == Cause::Task)
    };
    let waiters = open
        .iter()
        .enumerate()
        .filter(|(_, task)| waits_for_task(task));
    let waiters: SeededMap<TaskId, usize> = waiters.map(|(at, task)| (task.id, at)).collect();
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
