//! The pending tasks, and who awaits which.

use std::collections::VecDeque;

use awaitscope_stitch::Cause;
use rustc_hash::{FxHashMap, FxHashSet};

use super::event::{Operation, TaskId};
use super::task::{Moment, Past, Task, Wait};
use crate::waits::{Ledger, SiteId};

/// How far a pending branch of `WhenAny` is followed.
const MAX_DEPTH: usize = 64;
const MOST_UNCLAIMED: usize = 64;

#[derive(Debug, Default)]
pub struct Graph {
    pub tasks: FxHashMap<TaskId, Task>,
    pub ledger: Ledger,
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
        self.tasks.len()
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
        if !self.tasks.contains_key(&on)
            && let Some(at) = self.unclaimed.iter().rposition(|it| it.task == on)
            && let Some(past) = self.unclaimed.remove(at)
        {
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
    /// before, they are taken to be the others that it started then, and that nobody awaits.
    pub fn add_losers(&mut self, promise: TaskId, winner: TaskId, time: u64) {
        let rivals = std::mem::take(&mut self.promise(promise).rivals);
        for &rival in rivals.iter().filter(|_| rivals.contains(&winner)) {
            if self
                .tasks
                .get(&rival)
                .is_some_and(|it| it.waiters.is_empty())
                && let Some(past) = self.take_past(rival, time, MAX_DEPTH)
            {
                self.give(past, promise);
            }
        }
    }

    /// The past of a task that goes on, with that of the tasks which only it awaits.
    fn take_past(&mut self, id: TaskId, time: u64, depth: usize) -> Option<Past> {
        let awaited = self.wait_of(id).and_then(|wait| wait.task);
        let is_its_own = |it: &TaskId| self.tasks.get(it).is_some_and(|it| it.waiters == [id]);
        if let Some(awaited) = awaited.filter(is_its_own).filter(|_| depth > 0)
            && let Some(past) = self.take_past(awaited, time, depth - 1)
        {
            self.give(past, id);
        }
        Some(
            self.tasks
                .get_mut(&id)?
                .take_past(id, time, &mut self.ledger),
        )
    }

    /// Ends all tasks, each before its waiters.
    pub fn end_all(&mut self, time: u64) {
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
