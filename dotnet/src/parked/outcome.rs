//! What a reading of the heap gives.

use std::sync::Arc;

use awaitscope_stitch::{Cause, Context, LogicalStack, Step};

use crate::heap::AsyncMethod;

/// As many as a sampled stack can have.
const MAX_FRAMES: usize = 1024;

/// The suspended tasks of a process.
#[derive(Clone, Debug, Default)]
pub struct Parked {
    /// In the order of their addresses.
    pub tasks: Vec<ParkedTask>,
    /// What is missing from them.
    pub losses: Losses,
}

/// One suspended call of an async method, or one chain of runtime-async calls.
#[derive(Clone, Debug)]
pub struct ParkedTask {
    /// Where its box or task was. The next collection can move it.
    pub address: u64,
    /// `Task.Id`, if something has asked for it, as the task library's events do.
    pub id: Option<u32>,
    /// Innermost first, each at its await. Only runtime async has more or fewer than one.
    pub methods: Vec<AsyncMethod>,
    /// The indices of the tasks that await it, directly or through `WhenAll` and the like.
    pub waiters: Vec<usize>,
    /// It has a waiter that is not among those: that has gone on, or could not be read.
    pub lacks_waiter: bool,
    /// A stack ends here: no other task has this one for its [caller](Self::caller).
    pub is_innermost: bool,
    /// What it waits on.
    pub awaited: Awaited,
}

/// What a task waits on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Awaited {
    /// Behind `WhenAny` and the like, that of one branch; a delay only if all are.
    pub cause: Cause,
    /// The wait is over, and the task has not got a thread yet.
    pub is_ready: bool,
    /// The type that gives the cause, or the method of an awaited async call.
    pub name: Option<Arc<str>>,
    /// The `Task.Id` of the very task that the `await` was given.
    pub id: Option<u32>,
}

/// What a reading has missed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Tasks that changed each time they were read.
    pub changing: u64,
    /// Tasks whose type or state is not known.
    pub unknown: u64,
    /// Of those, the runtime-async tasks whose methods are not in the map of code.
    pub without_code: u64,
    /// Bytes of the heap that could not be walked.
    pub unread_bytes: u64,
    /// Collections left no time to read all generations.
    pub is_incomplete: bool,
    /// The reading ended because more tasks would not fit in [the allowance](crate::allowance).
    pub has_too_many: bool,
}

impl ParkedTask {
    /// Its only waiter. A task with several is the root of its stacks, so that it is counted once.
    pub fn caller(&self) -> Option<usize> {
        match self.waiters[..] {
            [only] if !self.lacks_waiter => Some(only),
            _ => None,
        }
    }
}

impl Parked {
    /// Each innermost task, with its stack.
    pub fn stacks(&self) -> impl Iterator<Item = (&ParkedTask, LogicalStack<AsyncMethod>)> {
        let tasks = self.tasks.iter().enumerate();
        let innermost = tasks.filter(|(_, task)| task.is_innermost);
        innermost.map(|(index, task)| (task, self.stack(index)))
    }

    /// The logical stack of the task at `index`.
    pub fn stack(&self, index: usize) -> LogicalStack<AsyncMethod> {
        let mut steps = Vec::new();
        let mut task = &self.tasks[index];
        let (partial, truncated) = loop {
            steps.extend(task.methods.iter().copied().map(Step::Waiting));
            match task.caller() {
                Some(_) if steps.len() >= MAX_FRAMES => break (false, true),
                Some(caller) => task = &self.tasks[caller],
                None => {
                    let is_shared = !task.waiters.is_empty();
                    break (is_shared, task.lacks_waiter && !is_shared);
                }
            }
        };
        steps.reverse();
        LogicalStack {
            context: Context::Joined { partial },
            truncated,
            steps,
        }
    }
}
