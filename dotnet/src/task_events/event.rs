//! The events of `TplEventSource` and `FrameworkEventSource` that tell of waits.

use crate::nettrace::{Cursor, Event, Malformed};

pub const TASKS: &str = "System.Threading.Tasks.TplEventSource";
pub const FRAMEWORK: &str = "System.Diagnostics.Eventing.FrameworkEventSource";

/// The scheduler and the task that ran, which several events start with.
const COMMON_BYTES: usize = 8;
const ASYNCHRONOUS: u32 = 2;
const LONG_RUNNING: u32 = 2;
const NOTIFICATION: u32 = 0;
const LAST_RELATION_OF_A_BRANCH: u32 = 2;
const TIMER: u32 = 1;

/// `Task.Id`.
pub type TaskId = u32;

/// What kind of task an operation is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Method,
    /// Of `Task.Run`, `StartNew` or `ContinueWith`.
    Delegate,
    Delay,
    WhenAny,
    Unwrap,
    /// `WhenAll`, or a task that has not told what it is.
    Promise,
}

#[derive(Clone, Copy, Debug)]
pub enum What {
    Began(TaskId, Operation),
    Ended(TaskId),
    Scheduled {
        task: TaskId,
        has_own_thread: bool,
    },
    /// `waiter` is 0 if it is no task.
    Awaits {
        waiter: TaskId,
        task: TaskId,
    },
    /// A continuation is queued, as by `Task.Yield`.
    Continues,
    /// One of the tasks that this one waits for has ended.
    Joins(TaskId),
    Runs(TaskId),
    /// The task has ended, and runs its continuations.
    Notifies(TaskId),
    /// The end of the thread's innermost `Runs` or `Notifies`.
    Returns,
    /// With the hash code of an item of the thread pool.
    Enqueued(u64),
    Dequeued(u64),
    TimerSet {
        milliseconds: u32,
    },
    TimerFires,
}

/// `None` for an event that says nothing of waits.
pub fn parse(event: &Event<'_>) -> Result<Option<What>, Malformed> {
    let mut fields = Cursor::new(event.payload);
    let (provider, id) = (event.kind.provider.as_str(), event.kind.id);
    Ok(match (provider, id) {
        (TASKS, 7) => {
            fields.bytes(COMMON_BYTES)?;
            let (task, _creator, options) = (fields.u32()?, fields.u32()?, fields.u32()?);
            let has_own_thread = options & LONG_RUNNING != 0;
            Some(What::Scheduled {
                task,
                has_own_thread,
            })
        }
        (TASKS, 10) => {
            fields.bytes(COMMON_BYTES)?;
            let (task, behavior, waiter) = (fields.u32()?, fields.u32()?, fields.u32()?);
            // A synchronous wait holds a thread, and is timed as that.
            (behavior == ASYNCHRONOUS).then_some(What::Awaits { waiter, task })
        }
        (TASKS, 12) => Some(What::Continues),
        (TASKS, 14) => Some(What::Began(fields.u32()?, operation(fields.rest()))),
        (TASKS, 15) => Some(What::Ended(fields.u32()?)),
        (TASKS, 16) => {
            let (task, relation) = (fields.u32()?, fields.u32()?);
            (relation <= LAST_RELATION_OF_A_BRANCH).then_some(What::Joins(task))
        }
        (TASKS, 17) => Some(match (fields.u32()?, fields.u32()?) {
            (task, NOTIFICATION) => What::Notifies(task),
            (task, _) => What::Runs(task),
        }),
        (TASKS, 18) => Some(What::Returns),
        (FRAMEWORK, 30) => Some(What::Enqueued(fields.u64()?)),
        (FRAMEWORK, 31) => Some(What::Dequeued(fields.u64()?)),
        (FRAMEWORK, 150) => {
            let (_address, kind, _info) = (fields.u64()?, fields.u32()?, fields.utf16()?);
            let (_repeats, milliseconds) = (fields.u32()?, fields.u32()?);
            (kind == TIMER).then_some(What::TimerSet { milliseconds })
        }
        (FRAMEWORK, 151) => {
            let (_address, kind) = (fields.u64()?, fields.u32()?);
            (kind == TIMER).then_some(What::TimerFires)
        }
        _ => None,
    })
}

/// `name` is UTF-16.
fn operation(name: &[u8]) -> Operation {
    const STARTS: [(&str, Operation); 7] = [
        ("Async: ", Operation::Method),
        ("Task: ", Operation::Delegate),
        ("Task.ContinueWith", Operation::Delegate),
        ("Task.Delay", Operation::Delay),
        ("Task.WhenAny", Operation::WhenAny),
        // `WhenAny` of other than two tasks.
        ("TaskFactory.ContinueWhenAny", Operation::WhenAny),
        ("Task.Unwrap", Operation::Unwrap),
    ];
    let units = name.as_chunks::<2>().0;
    let starts =
        |start: &str| (units.iter().copied().take(start.len())).eq(start.bytes().map(|it| [it, 0]));
    let found = STARTS.into_iter().find(|(start, _)| starts(start));
    found.map_or(Operation::Promise, |(_, operation)| operation)
}
