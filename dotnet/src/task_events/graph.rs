//! The pending tasks, and who awaits which.

use std::collections::VecDeque;
use std::mem::take;

use awaitscope_stitch::Cause;
use rustc_hash::{FxHashMap, FxHashSet};

use super::event::{Operation, TaskId};
use super::loops::Loops;
use super::task::{Moment, Past, Task, Wait};
use crate::waits::{Ledger, SiteId};

const MOST_UNCLAIMED: usize = 64;

#[derive(Debug, Default)]
pub struct Graph {
    pub tasks: FxHashMap<TaskId, Task>,
    pub ledger: Ledger,
    pub loops: Loops,
    /// No event is missing since then.
    pub known_since: u64,
    /// Events may be missing, so a task that has not told of its start need not be old.
    pub has_gaps: bool,
    /// The time of the present event.
    pub now: u64,
    /// A task with a lower id was there before the events.
    pub first_new_id: Option<TaskId>,
    /// The methods that have been seen as tasks, and so are not pooled.
    pub boxed: FxHashSet<SiteId>,
    /// The latest that ended with no waiter. One may have been about to await them.
    unclaimed: VecDeque<Past>,
    /// Ids for the methods that have none. They count down.
    made_up_ids: TaskId,
}

impl Graph {
    pub fn len(&self) -> usize {
        self.tasks.len() + self.ledger.loans.len()
    }

    pub fn make_up_id(&mut self) -> TaskId {
        self.made_up_ids = self.made_up_ids.wrapping_sub(1) | 1 << 31;
        self.made_up_ids
    }

    /// The method without an id that awaits this task.
    pub fn pooled_waiter(&self, id: TaskId) -> Option<TaskId> {
        let waiters = &self.tasks.get(&id)?.waiters;
        waiters.iter().copied().find(|id| id.cast_signed() < 0)
    }

    pub fn wait_of(&mut self, id: TaskId) -> Option<&mut Wait> {
        self.tasks.get_mut(&id)?.wait.as_mut()
    }

    fn unseen_start(&self) -> Moment {
        Moment::at(if self.has_gaps {
            self.now
        } else {
            self.known_since
        })
    }

    /// A task that has not told of its start, and so was there before the events, if it is new.
    pub fn promise(&mut self, id: TaskId) -> &mut Task {
        let born = self.unseen_start();
        let old = || Task::new(Operation::Promise, born);
        self.tasks.entry(id).or_insert_with(old)
    }

    /// The same, for one that runs code.
    pub fn runner(&mut self, id: TaskId) -> &mut Task {
        let born = self.unseen_start();
        let task = self.promise(id);
        if task.operation == Operation::Promise {
            (task.operation, task.born) = (Operation::Method, born);
            task.wait.get_or_insert_default().since = born;
        }
        task
    }

    pub fn suspend(&mut self, waiter: TaskId, on: TaskId, site: Option<SiteId>, now: Moment) {
        self.resume(waiter, now.time);
        self.runner(waiter).wait = Some(Wait {
            site,
            task: Some(on),
            ..Wait::since(now)
        });
        if let Some(past) = self.claim(on) {
            self.wait_of(waiter)
                .into_iter()
                .for_each(|it| it.ready = Some(now.time));
            return self.give(past, waiter);
        }
        let awaited = self
            .tasks
            .entry(on)
            .or_insert_with(|| Task::new(Operation::Promise, now));
        awaited.waiters.push(waiter);
    }

    /// The past of a task that has just ended with no waiter.
    fn claim(&mut self, id: TaskId) -> Option<Past> {
        (!self.tasks.contains_key(&id)).then_some(())?;
        let at = self.unclaimed.iter().rposition(|it| it.task == id)?;
        self.unclaimed.remove(at)
    }

    pub fn resume(&mut self, id: TaskId, time: u64) {
        let Some(task) = self.tasks.get_mut(&id) else {
            return;
        };
        let pending = task
            .wait
            .as_ref()
            .filter(|it| it.ready.is_none())
            .and_then(|it| it.task);
        task.end_wait(time, &self.ledger);
        // It had ended just as the await began, or an awaiter of the app's has other ways to go on.
        if let Some(pending) = pending
            && let Some(awaited) = self.tasks.get_mut(&pending)
        {
            awaited.waiters.retain(|&it| it != id);
            let has_branches = awaited
                .wait
                .as_ref()
                .is_some_and(|it| !it.branches.is_empty());
            if awaited.operation == Operation::Promise
                && awaited.waiters.is_empty()
                && !has_branches
            {
                self.tasks.remove(&pending);
            }
        }
    }

    /// Ends a task. Returns its past, if a waiter that has not shown yet can still have that.
    pub fn end(&mut self, id: TaskId, time: u64) -> Option<Past> {
        let mut task = self.tasks.remove(&id)?;
        let past = task.take_past(id, time, &mut self.ledger);
        for branch in take(&mut task.ended) {
            self.release(Some(branch));
        }
        if task.waiters.is_empty()
            && let Some(each) = task.branch_of.and_then(|it| self.tasks.get_mut(&it))
        {
            each.ended.push(past.clone());
            return past.is_promise.then_some(past);
        }
        for waiter in &task.waiters {
            let Some(wait) = self.tasks.get_mut(waiter).and_then(|it| it.wait.as_mut()) else {
                continue;
            };
            if wait.task == Some(id) {
                wait.ready = Some(time);
            }
            if past.is_promise {
                wait.add(past.clone(), &mut self.ledger);
            } else if task.waiters.len() == 1 {
                wait.add(past, &mut self.ledger);
                return None;
            } else {
                wait.cause = Cause::Task;
            }
        }
        if task.waiters.is_empty() || past.is_promise {
            return Some(past);
        }
        self.release(Some(past));
        None
    }

    /// Nobody else has awaited it.
    pub fn release(&mut self, past: Option<Past>) {
        self.unclaimed.extend(past.filter(|it| !it.is_promise));
        self.enter_unclaimed(MOST_UNCLAIMED);
    }

    fn enter_unclaimed(&mut self, kept: usize) {
        let old = self
            .unclaimed
            .drain(..self.unclaimed.len().saturating_sub(kept));
        self.ledger.enter(old.flat_map(|it| it.timeline.pieces));
    }

    /// `past` is of a branch of `waiter`.
    pub fn give(&mut self, past: Past, waiter: TaskId) {
        match self.tasks.get_mut(&waiter).and_then(|it| it.wait.as_mut()) {
            Some(wait) => wait.add(past, &mut self.ledger),
            None => self.release(Some(past)),
        }
    }

    /// No event tells of the branches of `WhenAny` that lose. If its creator started the winner just
    /// before, they are taken to be the others that it started then, and that nobody awaits. If the
    /// winner lost the waiter's last `WhenAny`, so are the others that did.
    pub fn add_losers(&mut self, promise: TaskId, winner: TaskId, time: u64) {
        let task = self.promise(promise);
        if task.operation != Operation::WhenAny {
            return;
        }
        let (mut rivals, waiter) = (take(&mut task.branches), task.waiters.first().copied());
        if let Some(waiter) = waiter.and_then(|id| self.tasks.get_mut(&id))
            && waiter.losers.contains(&winner)
        {
            rivals.append(&mut waiter.losers);
        }
        if rivals.contains(&winner) {
            for &rival in &rivals {
                if let Some(past) = self.claim(rival) {
                    self.give(past, promise);
                }
            }
            rivals.retain(|&rival| self.lend(rival, promise, time));
            if let Some(waiter) = waiter.and_then(|id| self.tasks.get_mut(&id)) {
                waiter.losers = rivals;
            }
        }
    }

    /// Those that may be branches of this `WhenAny`, and have ended.
    pub fn ended_rivals(&self, promise: TaskId) -> Vec<TaskId> {
        let is_any = |it: &&Task| it.operation == Operation::WhenAny;
        let Some(task) = self.tasks.get(&promise).filter(is_any) else {
            return Vec::new();
        };
        let waiter = task.waiters.first().and_then(|id| self.tasks.get(id));
        let rivals = (task.branches.iter()).chain(waiter.into_iter().flat_map(|it| &it.losers));
        Vec::from_iter(rivals.copied().filter(|id| !self.tasks.contains_key(id)))
    }

    /// Nor does any tell of the branches of `WhenEach`, whose iterator `id` goes on now. They are
    /// found in the same way, if one of them has ended.
    pub fn add_each(&mut self, id: TaskId, time: u64) {
        let task = self.promise(id);
        let ended = take(&mut task.ended);
        let Some(first_end) = ended.iter().map(|it| it.timeline.life.end).min() else {
            return;
        };
        // It was asked for the next item without an event.
        let wait = task.wait.get_or_insert(Wait::since(task.born));
        wait.ready = wait.ready.or(Some(first_end));
        let mut pending = take(&mut task.branches);
        ended.into_iter().for_each(|past| self.give(past, id));
        pending.retain(|&branch| self.lend(branch, id, time));
        self.promise(id).branches = pending;
    }

    /// `waiter` has waited for `id` until `time`, if that is pending and nobody else awaits it.
    fn lend(&mut self, id: TaskId, waiter: TaskId, time: u64) -> bool {
        let Some(since) = self.wait_of(waiter).map(|it| it.since) else {
            return false;
        };
        let Some(task) = self.tasks.get_mut(&id).filter(|it| it.waiters.is_empty()) else {
            return false;
        };
        let past = match task.operation {
            Operation::Delay => task.take_past(id, time, &mut self.ledger),
            _ => task.lend(id, since, time, &mut self.ledger),
        };
        self.give(past, waiter);
        true
    }

    /// A parallel loop is completed by its last worker, which has not ended yet.
    pub fn add_last_workers(&mut self, promise: TaskId, time: u64) {
        let is_loop = |it: &&mut Task| it.operation == Operation::Promise;
        let task = self.tasks.get_mut(&promise).filter(is_loop);
        for id in task.map(|it| take(&mut it.branches)).unwrap_or_default() {
            if let Some(worker) = self.tasks.get_mut(&id) {
                let past = worker.take_past(id, time, &mut self.ledger);
                self.give(past, promise);
            }
        }
    }

    /// Ends all tasks, each before its waiters.
    pub fn end_all(&mut self, time: u64) {
        self.end_each(time);
        self.ledger.close_loans();
        self.loops = Loops::default();
    }

    /// The same for those that were there by `born`.
    pub fn end_older(&mut self, born: u64, time: u64) {
        let younger = FxHashMap::from_iter(self.tasks.extract_if(|_, it| it.born.time > born));
        self.end_each(time);
        self.tasks = younger;
    }

    fn end_each(&mut self, time: u64) {
        let mut pending = FxHashMap::<TaskId, usize>::default();
        for &waiter in self.tasks.values().flat_map(|task| &task.waiters) {
            *pending.entry(waiter).or_default() += 1;
        }
        let (mut in_circles, mut free): (Vec<_>, Vec<_>) =
            (self.tasks.keys().copied()).partition(|id| pending.contains_key(id));
        while let Some(id) = free.pop().or_else(|| in_circles.pop()) {
            for waiter in self.tasks.get(&id).iter().flat_map(|task| &task.waiters) {
                let count = pending.entry(*waiter).or_default();
                *count = count.saturating_sub(1);
                free.extend((*count == 0).then_some(*waiter));
            }
            let past = self.end(id, time);
            self.release(past);
        }
        self.enter_unclaimed(0);
        self.tasks.shrink_to(0);
    }
}
