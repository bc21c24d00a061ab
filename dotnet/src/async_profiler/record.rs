//! What a buffer says, whatever its layout.

use std::sync::Arc;

/// How many continuation wrappers there are. Continuation `n` runs through number `n % WRAPPERS`.
pub(super) const WRAPPERS: u64 = 32;

/// The two kinds of async method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Made by the compiler (V1).
    StateMachine,
    /// Suspended by the runtime (V2).
    RuntimeAsync,
}

/// Names a chain from its first suspension to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextId(pub u64);

/// A suspended method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Continuation {
    /// Runtime async: inside the method, where it suspended. State machine: the entry of
    /// `MoveNext`. 0: a continuation of the runtime's own.
    pub address: u64,
    /// Which await a state machine is at.
    pub state: i32,
}

/// A chain, or a part of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Callstack {
    /// The kind of its methods.
    pub kind: Kind,
    /// Its context.
    pub context: ContextId,
    /// The wrapper that its first frame runs through.
    pub slot: u8,
    /// Leaf first.
    pub frames: Arc<[Continuation]>,
}

/// One record of a thread. Those without a context belong to the thread's innermost dispatcher.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// A chain suspends for the first time.
    Create {
        /// The new context.
        context: ContextId,
        /// The context that runs, or 0. The preview layout does not say.
        parent: Option<ContextId>,
    },
    /// A dispatcher begins.
    Resume(Callstack),
    /// Callers that registered after the resume.
    Append(Callstack),
    /// A dispatcher ends, and its context goes on later. The preview layout gives no kind.
    Suspend(Option<Kind>),
    /// A dispatcher ends with its context.
    Complete(Option<Kind>),
    /// A method has returned.
    Returned(Kind),
    /// An exception has ended this many methods.
    Unwound(u32),
    /// The wrapper number has passed 31, once or more.
    Wrapped,
    /// The thread starts afresh. A resume follows for each dispatcher that is active on it.
    Reset,
    /// Of no use to the join.
    Other,
}

/// Records of one thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// The thread, as the target sees it. Another one may have flushed the buffer.
    pub thread: u64,
    /// Each with its time in `CLOCK_MONOTONIC` nanoseconds.
    pub records: Vec<(u64, Record)>,
}
