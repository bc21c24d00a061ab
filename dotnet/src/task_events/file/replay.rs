//! Follows a stretch of events in which none is missing, and notes in the history what they prove.

use rustc_hash::FxHashMap;

use super::history::{History, Moment, Scope, Task, TaskIndex, Wait};
use super::origin::Origin;
use crate::task_events::event::{Operation, TaskId, What};

pub struct Replay<'a> {
    history: &'a mut History,
    indexes: FxHashMap<TaskId, TaskIndex>,
    threads: FxHashMap<u64, Thread>,
    runs: u64,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    scope: Option<usize>,
    /// Its run outside all scopes.
    run: u64,
    last_begun: Option<TaskIndex>,
}

impl<'a> Replay<'a> {
    pub fn new(history: &'a mut History) -> Self {
        Self {
            history,
            indexes: FxHashMap::default(),
            threads: FxHashMap::default(),
            runs: 0,
        }
    }

    pub fn follow(&mut self, id: u64, time: u64, what: What, origin: Origin) {
        // A scope's run is its index, so these count down from the other end.
        self.runs = self.runs.wrapping_sub(1);
        let idle = Thread {
            run: self.runs,
            ..Thread::default()
        };
        let before = self.threads.get(&id).copied().unwrap_or(idle);
        let mut thread = before;
        let scope = thread.scope.map(|index| self.history.scopes[index]);
        let now = Moment {
            time,
            run: thread.scope.map_or(thread.run, |index| index as u64),
            runner: scope.filter(|it| !it.notifies).map(|it| it.task),
        };
        let notifier = scope.filter(|it| it.notifies).map(|it| it.task);
        if let Some(runner) = now.runner.filter(|_| origin.is_resumed) {
            self.history.tasks[runner].learn_method(origin, time);
        }
        match what {
            What::Began(task, operation) => {
                let task = self.begin(task, operation, origin, now);
                self.unwrap(thread.last_begun.replace(task), task, now);
            }
            What::Ended(task) => {
                let task = self.index(task);
                self.end_wait(task, time);
            }
            What::Awaits { waiter, task } => self.suspend(waiter, task, origin, now),
            What::Joins(promise) => {
                let promise = self.index(promise);
                notifier.inspect(|&branch| self.join(branch, promise));
            }
            What::Runs(task) => {
                let task = self.index(task);
                if !self.end_wait(task, time) {
                    now.runner
                        .inspect(|&callee| self.hand_over(callee, task, time));
                }
                thread.scope = self.enter(task, false, thread.scope);
            }
            What::Notifies(task) => {
                let task = self.index(task);
                // The promise of `WaitAsync` tells of nothing else.
                if let Some(branch) = notifier.filter(|&it| self.history.tasks[it].waits.is_empty())
                {
                    self.join(branch, task);
                }
                thread.scope = self.enter(task, true, thread.scope);
            }
            What::Returns => thread.scope = scope.and_then(|it| it.outer),
            What::Dequeued(_) => thread = idle,
            _ => {}
        }
        if thread.scope != before.scope {
            let changes = self.history.changes.entry(id).or_default();
            changes.push((time, thread.scope));
        }
        self.threads.insert(id, thread);
    }

    fn index(&mut self, id: TaskId) -> TaskIndex {
        let tasks = &mut self.history.tasks;
        *self.indexes.entry(id).or_insert_with(|| {
            tasks.push(Task::default());
            tasks.len() - 1
        })
    }

    fn enter(&mut self, task: TaskIndex, notifies: bool, outer: Option<usize>) -> Option<usize> {
        self.history.scopes.push(Scope {
            task,
            notifies,
            outer,
        });
        Some(self.history.scopes.len() - 1)
    }

    fn begin(
        &mut self,
        id: TaskId,
        operation: Operation,
        origin: Origin,
        now: Moment,
    ) -> TaskIndex {
        let index = self.index(id);
        let task = &mut self.history.tasks[index];
        task.start = Some((operation, now));
        task.creator = origin.method;
        if operation == Operation::Method {
            task.creator = origin.caller;
            task.learn_method(origin, now.time);
        }
        index
    }

    /// `Task.Run` makes its promise right after the task that calls the delegate. That task ends
    /// before any other event could tell of this.
    fn unwrap(&mut self, previous: Option<TaskIndex>, promise: TaskIndex, now: Moment) {
        let start = |task: TaskIndex| {
            self.history.tasks[task]
                .start
                .map(|(kind, at)| (kind, at.run))
        };
        if start(promise) == Some((Operation::Unwrap, now.run))
            && let Some(outer) =
                previous.filter(|&it| start(it) == Some((Operation::Delegate, now.run)))
        {
            self.join(outer, promise);
        }
    }

    fn suspend(&mut self, waiter: TaskId, on: TaskId, origin: Origin, now: Moment) {
        let on = self.index(on);
        let waiter = (waiter != 0).then(|| self.index(waiter));
        let is_creator = waiter.is_some_and(|waiter| self.has_created(waiter, on));
        let is_at_once = is_creator && self.birth(on).is_some_and(|it| it.run == now.run);
        if let Some(waiter) = waiter {
            self.end_wait(waiter, now.time);
            self.history.tasks[waiter].awaits = Some((on, self.history.tasks[on].waits.len()));
        }
        self.history.tasks[on].waits.push(Wait {
            waiter,
            time: if is_creator { 0 } else { now.time }..u64::MAX,
            told: Some((origin, now.time)),
            in_place_from: if is_at_once { 0 } else { now.time },
        });
    }

    /// Returns whether an event had told what `waiter` waited for.
    fn end_wait(&mut self, waiter: TaskIndex, time: u64) -> bool {
        let awaited = self.history.tasks[waiter].awaits.take();
        if let Some((task, index)) = awaited {
            self.history.tasks[task].waits[index].time.end = time;
        }
        awaited.is_some()
    }

    /// The end of `branch` has reached `promise`, as for `WhenAll` or `ContinueWith`.
    fn join(&mut self, branch: TaskIndex, promise: TaskIndex) {
        let [task, joined] = [branch, promise].map(|it| &self.history.tasks[it]);
        // A callback of the app's runs in the same notification, and could reach any promise.
        let may_be_by_app = task.start.is_none() || task.waits.iter().any(|it| it.waiter.is_none());
        if may_be_by_app || task.waits.iter().any(|it| it.waiter == Some(promise)) {
            return;
        }
        let since = match (self.birth(branch), self.birth(promise)) {
            (Some(one), Some(other)) if one.run == other.run && task.creator == joined.creator => 0,
            (
                _,
                Some(Moment {
                    runner: Some(runner),
                    ..
                }),
            ) if self.has_created(runner, branch) && joined.creator == task.creator => 0,
            (_, birth) => birth.map_or(0, |it| it.time),
        };
        self.history.tasks[branch]
            .waits
            .push(Wait::untold(promise, since..u64::MAX));
    }

    /// An await of an iterator sends no event, but the iterator resumes its consumer itself.
    fn hand_over(&mut self, callee: TaskIndex, waiter: TaskIndex, time: u64) {
        if !self.has_created(waiter, callee) {
            return;
        }
        let waits = &mut self.history.tasks[callee].waits;
        match waits
            .iter_mut()
            .find(|it| it.waiter == Some(waiter) && it.told.is_none())
        {
            Some(wait) => wait.time.end = time,
            None => waits.push(Wait::untold(waiter, 0..time)),
        }
    }

    /// Whether `method` is the very call that started `task`. It had no task of its own yet, or it was resumed.
    fn has_created(&self, method: TaskIndex, task: TaskIndex) -> bool {
        let creator = self.history.tasks[task].creator;
        creator.is_some()
            && creator == self.history.tasks[method].method
            && self.birth(task).is_some_and(|birth| {
                birth.runner == Some(method)
                    || self.birth(method).is_some_and(|it| it.run == birth.run)
            })
    }

    fn birth(&self, task: TaskIndex) -> Option<Moment> {
        self.history.tasks[task].start.map(|(_, moment)| moment)
    }
}

impl Task {
    fn learn_method(&mut self, origin: Origin, time: u64) {
        if self.method.is_none() && origin.method.is_some() {
            (self.method, self.seen_at) = (origin.method, Some((origin.address, time)));
        }
    }
}

impl Wait {
    fn untold(waiter: TaskIndex, time: std::ops::Range<u64>) -> Self {
        Self {
            waiter: Some(waiter),
            time,
            told: None,
            in_place_from: u64::MAX,
        }
    }
}
