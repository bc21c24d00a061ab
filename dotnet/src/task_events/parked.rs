//! Adds what only the heap tells: tasks that sent no event, and awaits that sent none.

use awaitscope_stitch::Cause;

use super::event::{Operation, TaskId};
use super::graph::Graph;
use super::task::{Moment, Task};
use crate::heap::AsyncMethod;
use crate::parked::{Parked, ParkedTask};
use crate::waits::Site;

impl Graph {
    /// `parked` was read from `time` on.
    pub fn learn_from_heap(&mut self, parked: &Parked, time: u64) {
        let ids = Vec::from_iter(parked.tasks.iter().map(|it| self.identify(it, time)));
        for (task, &id) in parked.tasks.iter().zip(&ids) {
            let Some(id) = id else { continue };
            let callers = task.waiters.iter().filter_map(|&it| ids[it]);
            for caller in callers {
                // Through a promise, if that holds the branches that have ended.
                let awaited = self.wait_of(caller).and_then(|it| it.task);
                let waiter = awaited.filter(|&it| it != id).unwrap_or(caller);
                let is_pending = self
                    .tasks
                    .get(&waiter)
                    .is_some_and(|it| waiter == caller || it.operation != Operation::Method);
                let waiters = &mut self.promise(id).waiters;
                if is_pending && awaited != Some(id) && !waiters.contains(&waiter) {
                    waiters.push(waiter);
                }
            }
        }
        // A pooled method has no id, whatever its age. It is no older than its caller's wait.
        for (index, task) in parked
            .tasks
            .iter()
            .enumerate()
            .filter(|(_, it)| it.id.is_none())
        {
            let callers = std::iter::successors(task.caller(), |&it| parked.tasks[it].caller());
            let mut callers = callers.take(parked.tasks.len());
            let Some(known) = callers.find(|&it| parked.tasks[it].id.is_some()) else {
                continue;
            };
            let since = ids[known]
                .and_then(|it| self.wait_of(it))
                .map(|it| it.since.time);
            let since = Moment::at(since.unwrap_or(u64::MAX));
            if let Some(task) = ids[index].and_then(|id| self.tasks.get_mut(&id)) {
                task.born = since;
                task.wait.iter_mut().for_each(|it| it.since = since);
            }
        }
    }

    /// Its task, if that is still in the wait that the heap has shown.
    fn identify(&mut self, parked: &ParkedTask, time: u64) -> Option<TaskId> {
        let &[method] = &parked.methods[..] else {
            return None;
        };
        let id = match parked.id {
            Some(id) if self.tasks.contains_key(&id) => id,
            // It has ended since, or its wait is from before dropped events.
            Some(id) if self.first_new_id.is_some_and(|first| id >= first) => return None,
            Some(id) => id,
            None => {
                (parked.awaited.id.and_then(|it| self.pooled_waiter(it))).unwrap_or_else(|| {
                    let (id, born) = (self.make_up_id(), Moment::at(self.ledger.window.start));
                    self.tasks.insert(id, Task::new(Operation::Method, born));
                    id
                })
            }
        };
        let site = self.ledger.site(Site::Method(method));
        let name = self.ledger.site(Site::Method(AsyncMethod {
            state: None,
            ..method
        }));
        let task = self.runner(id);
        task.method.get_or_insert(name);
        let wait = task.wait.as_mut().filter(|it| it.since.time <= time)?;
        wait.site.get_or_insert(site);
        let cause = Some(parked.awaited.cause).filter(|&it| it != Cause::Thread);
        wait.cause = cause.unwrap_or_default();
        let (cause, awaited) = (wait.cause, wait.task);
        if let Some(promise) = awaited.and_then(|id| self.tasks.get_mut(&id))
            && promise.operation == Operation::Promise
        {
            promise.wait.iter_mut().for_each(|it| it.cause = cause);
        }
        Some(id)
    }
}
