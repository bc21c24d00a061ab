//! What a join gives.

use awaitscope_stitch::{LogicalStack, Loss};

use crate::code::ModuleId;

/// An async method that has no frame in the sampled stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AsyncMethod {
    /// Its module.
    pub module: ModuleId,
    /// The token of a state machine's `MoveNext`, or of a runtime-async method itself.
    pub token: u32,
    /// Its [await's state](crate::assembly::Await::state), unless it runs or that is unknown.
    pub state: Option<u32>,
}

/// An element of a logical stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// A sampled frame. Every `Step::Call` is one.
    Code(u64),
    /// A waiting caller, or a resumed method that the frame-pointer walk stepped over.
    Method(AsyncMethod),
}

/// A sample under its async callers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Joined {
    /// Unless its context is `Joined`, this is the physical stack.
    pub stack: LogicalStack<Place>,
    /// Why the context is lost, or why the callers end early.
    pub shortfall: Option<Shortfall>,
}

/// Why a sample lacks some or all of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Shortfall {
    /// The BPF program did not have the layout yet.
    NoEvidence,
    /// The collector was moving objects.
    Collecting,
    /// No event has told of a frame's code, so it may be one that resumes another chain.
    UnknownCode,
    /// The search in the kernel stopped before the resumed frame.
    NotSearched,
    /// The resumed frame points at no box or task that fits it.
    NoBox,
    /// It points at several.
    SeveralBoxes,
    /// A pooled method or an iterator was suspending, so its box may already serve another call.
    Recycled,
    /// The BPF program did not know a type on the chain yet.
    NewType,
    /// The records or the assembly of a type or method on the chain cannot be read.
    UnknownType,
    /// An object on the chain cannot be read.
    Unreadable,
    /// The chain did not fit in the sample.
    TooLong,
    /// A task has several waiters.
    SeveralWaiters,
    /// The waiter is a callback of the app's or a library's own.
    Callback,
    /// The waiter has stopped waiting.
    CallerRuns,
}

impl Shortfall {
    /// The name under which it is counted.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoEvidence => "no_heap_evidence",
            Self::Collecting => "collecting",
            Self::UnknownCode => "unknown_code",
            Self::NotSearched => "not_searched",
            Self::NoBox => "no_box",
            Self::SeveralBoxes => "several_boxes",
            Self::Recycled => "recycled_box",
            Self::NewType => "new_type",
            Self::UnknownType => "unknown_type",
            Self::Unreadable => "unreadable_chain",
            Self::TooLong => "chain_too_long",
            Self::SeveralWaiters => "several_waiters",
            Self::Callback => "callback",
            Self::CallerRuns => "caller_runs",
        }
    }

    /// Whether callers exist that a better look would have found.
    pub(super) fn truncates(self) -> bool {
        !matches!(
            self,
            Self::SeveralWaiters | Self::Callback | Self::CallerRuns
        )
    }

    /// The nearest of the stitcher's reasons.
    pub(super) fn loss(self) -> Loss {
        match self {
            Self::NoBox | Self::SeveralBoxes | Self::Recycled => Loss::SlotMismatch,
            _ => Loss::NoRecords,
        }
    }
}
