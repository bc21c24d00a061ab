//! What a thread tells the agent.

use crate::{Callstack, ChainId, Keywords};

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
    pub const RESUME_CALLSTACK: u8 = LONG | 1;
    pub const APPEND_CALLSTACK: u8 = LONG | 2;
    pub const SUSPEND_CALLSTACK: u8 = LONG | 3;

    /// How many bytes the length of a record with this tag takes.
    pub const fn length_width(tag: u8) -> usize {
        (tag >> 6) as usize
    }
}

/// Set in the slot byte of a resume callstack whose chain is cut.
pub(crate) const CUT_BIT: u8 = 0x80;
