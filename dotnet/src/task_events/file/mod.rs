//! Task events that were saved: the callers of samples on .NET 8 to 10, where no heap is left to read.
//!
//! **Strategy.** [`History`] replays all events first, so it knows what each thread ran and who
//! awaited whom at any time. A sample's innermost resumed frame must be that of the task which its
//! thread ran then. Its callers are that task's waiters. A method that starts a task and later takes
//! its result was its caller all the while, so later events count too.
//!
//! **Assumptions.** Samples and events have one clock. An event is dated after what led to it.
//!
//! **Gaps.** An await from before the events is unknown, and so is one of a pooled method, which is
//! no task. A task that ends before it is awaited, or loses in `WhenAny`, has no caller.

mod history;
mod join;
mod origin;
mod replay;
mod streams;

pub use history::History;
pub use join::{Joined, Reason, Sample};
pub use streams::{Missing, Streams};
