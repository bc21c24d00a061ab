//! Links the workers of `Parallel.ForEachAsync` and `ForAsync` with the loop's task.
//!
//! Nobody awaits a worker. But the loop queues itself as an item of the thread pool for each, and
//! the first time it does so just before its caller awaits it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::event::TaskId;
use super::task::Task;

const MOST_EARLY: usize = 64;
/// Ended loops are looked for once there are this many more loops than tasks.
const SPARE: usize = 1024;

type Tasks = FxHashMap<TaskId, Task>;

#[derive(Debug, Default)]
pub struct Loops {
    /// By item: the promise that was awaited right after it was queued.
    promises: FxHashMap<u64, TaskId>,
    /// The latest workers whose loop was not awaited when they began, with their items.
    early: VecDeque<(u64, TaskId)>,
}

impl Loops {
    pub fn awaited(&mut self, item: u64, promise: TaskId, tasks: &mut Tasks) {
        if self.promises.len() > 2 * tasks.len() + SPARE {
            self.promises.retain(|_, id| tasks.contains_key(id));
        }
        if self.promise_of(item, tasks).is_none() {
            self.promises.insert(item, promise);
            self.early.retain(|&(own, worker)| {
                if own == item {
                    link(worker, promise, tasks);
                }
                own != item
            });
        }
    }

    pub fn began(&mut self, item: u64, worker: TaskId, tasks: &mut Tasks) {
        if let Some(promise) = self.promise_of(item, tasks) {
            return link(worker, promise, tasks);
        }
        if self.early.len() == MOST_EARLY {
            self.early.pop_front();
        }
        self.early.push_back((item, worker));
    }

    fn promise_of(&self, item: u64, tasks: &Tasks) -> Option<TaskId> {
        let promise = self.promises.get(&item).copied();
        promise.filter(|id| tasks.contains_key(id))
    }
}

fn link(worker: TaskId, promise: TaskId, tasks: &mut Tasks) {
    if let Some(task) = tasks.get_mut(&worker) {
        task.waiters.push(promise);
    }
    if let Some(task) = tasks.get_mut(&promise) {
        task.branches.push(worker);
    }
}
