//! What a thread tells the agent.

use crate::{Callstack, ChainId, Keywords, OffTime, TaskId};

/// A dispatcher starts to run a chain of continuations, or one poll of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resume<'a> {
    /// How many trampolines are on the thread's stack outside this dispatcher.
    pub depth: u32,
    /// Who spawned the context.
    pub origin: ChainId,
    /// The trampoline through which frame 0 runs.
    pub slot: u8,
    /// The chain is longer than this record and its append records say.
    pub cut: bool,
    /// The continuations, first to run first. A polled task has none.
    pub callstack: Callstack<'a>,
}

/// Where a task has spent some time, and when that ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch<'a> {
    /// The task.
    pub task: TaskId,
    /// By the app's `CLOCK_MONOTONIC`.
    pub end: u64,
    /// Who spawned the outermost frame.
    pub origin: ChainId,
    /// The frames go on towards the root.
    pub cut: bool,
    /// [`Spot`](crate::Spot)s, innermost first.
    pub callstack: Callstack<'a>,
}

/// The branch that has taken a share of its task's waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Taker {
    /// The branch.
    pub branch: TaskId,
    /// When it last took one, or first suspended.
    pub since: u64,
    /// When the last of those waits began.
    pub suspended: u64,
    /// The end of a task that its task had spawned has ended that wait.
    pub by_child: bool,
}

/// One record of a lane. A context is a task or a chain of continuations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// Forget all dispatchers of this thread. Opens a sync point.
    Reset,
    /// Follows each reset.
    Metadata {
        /// The thread's id in its own PID namespace.
        thread: u32,
        /// What the records after this one include.
        keywords: Keywords,
    },
    /// The time of the records after this one.
    Time {
        /// The app's `CLOCK_MONOTONIC`.
        nanoseconds: u64,
    },
    /// A context was made.
    CreateContext {
        /// The new context.
        id: u64,
        /// The context that made it, or 0.
        parent: u64,
    },
    /// Where the context of the record before was made.
    CreateCallstack {
        /// The spawner's stack.
        origin: ChainId,
    },
    /// Names the context of the next resume callstack.
    ResumeContext {
        /// The context.
        id: u64,
    },
    /// Pushes a dispatcher.
    ResumeCallstack(Resume<'a>),
    /// More callers for the innermost dispatcher's chain.
    AppendCallstack(Callstack<'a>),
    /// The continuations that the innermost dispatcher leaves waiting.
    SuspendCallstack(Callstack<'a>),
    /// Pops the innermost dispatcher; its context will run again.
    SuspendContext,
    /// Pops the innermost dispatcher; its context is over.
    CompleteContext,
    /// An exception ended continuations of the innermost dispatcher without running them.
    Unwound {
        /// How many. Each uses up a trampoline slot as if it had run.
        frames: u32,
    },
    /// The innermost dispatcher went from the last trampoline to the first.
    Wrapped {
        /// How often: one unwind can pass many times.
        times: u32,
    },
    /// The continuation that has run waits for a new one, which runs through slot 0.
    Called {
        /// The trampoline through which the caller has run.
        slot: u8,
        /// The callee, and the caller where it waits now.
        callstack: Callstack<'a>,
    },
    /// The wait of a task without branches is over.
    Waited(Stretch<'a>, OffTime),
    /// A branch has taken its share of one or more waits.
    Shared(Stretch<'a>, OffTime, Taker),
    /// A task has kept its thread for this many nanoseconds.
    Polled(Stretch<'a>, u64),
    /// The end of a task that `task` had spawned has woken it, and it has no branches. No other
    /// record has this wait.
    AwaitedChild {
        /// The spawner.
        task: TaskId,
        /// When it suspended.
        from: u64,
        /// When it was woken.
        to: u64,
    },
    /// A task is over.
    Ended {
        /// The task.
        task: TaskId,
        /// The task that spawned it, which may have ended; or none.
        spawner: TaskId,
        /// The branch of that task that did so, or none.
        branch: TaskId,
        /// When it was spawned, or 0 if that was before the lease.
        from: u64,
        /// When it ended.
        to: u64,
    },
}

/// The first byte of a record. Its top two bits give the width of the length that follows.
pub(crate) mod tag {
    const SHORT: u8 = 1 << 6;
    const LONG: u8 = 2 << 6;

    pub const RESET: u8 = 1;
    pub const SUSPEND_CONTEXT: u8 = 2;
    pub const COMPLETE_CONTEXT: u8 = 3;
    pub const METADATA: u8 = SHORT | 1;
    pub const TIME: u8 = SHORT | 2;
    pub const CREATE_CONTEXT: u8 = SHORT | 3;
    pub const CREATE_CALLSTACK: u8 = SHORT | 4;
    pub const RESUME_CONTEXT: u8 = SHORT | 5;
    pub const RESUME_TASK: u8 = SHORT | 6;
    pub const UNWOUND: u8 = SHORT | 7;
    pub const WRAPPED: u8 = SHORT | 8;
    pub const AWAITED_CHILD: u8 = SHORT | 9;
    pub const ENDED: u8 = SHORT | 10;
    pub const RESUME_CALLSTACK: u8 = LONG | 1;
    pub const APPEND_CALLSTACK: u8 = LONG | 2;
    pub const SUSPEND_CALLSTACK: u8 = LONG | 3;
    pub const WAITED: u8 = LONG | 4;
    pub const POLLED: u8 = LONG | 5;
    pub const SHARED: u8 = LONG | 6;
    pub const CALLED: u8 = LONG | 16;

    /// How many bytes the length of a record with this tag takes.
    pub const fn length_width(tag: u8) -> usize {
        (tag >> 6) as usize
    }
}

/// Set in the slot byte of a resume callstack whose chain is cut.
pub(crate) const CUT_BIT: u8 = 0x80;
