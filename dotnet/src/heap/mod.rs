//! Continuation chains on the heap of .NET 8 to 10.
//!
//! **Strategy.** At each sample the BPF program (`ebpf/bpf/dotnet`) reports the tasks and boxes that
//! the stack points at, each with its chain of waiters. [`Heap::join`] finds the innermost frame that
//! the runtime has resumed. A state machine keeps `this` in that frame for its exception handler, so
//! the running box is among those that the frame points into. If exactly one of them holds the frame's
//! own state machine, its waiters are the sample's callers. Otherwise the sample has none.
//!
//! Field offsets come from the runtime's own type records, by name. The BPF program starts with those
//! of `Task`, and gets the rest as [`Lesson`]s.
//!
//! **Assumptions.** 64-bit CoreCLR with one of its own collectors. [`Heap::discover`] checks the
//! records' layout against CoreLib's metadata, and refuses what does not fit.
//!
//! **Gaps.** A caller is on the heap only once it has reached its await; until then its callee looks
//! like a root. A chain ends at a task with several waiters and at a callback of the app's own. The
//! first samples that pass through a new pooled box, iterator or runtime-async task are cut or lost.
//! A pooled method that a callback of the app's resumes with the flow of the execution context
//! suppressed looks like a plain call.

mod boundary;
mod cache;
mod catalog;
mod chain;
mod core_library;
mod definitions;
mod error;
mod evidence;
mod globals;
mod handlers;
mod join;
mod lessons;
mod outcome;
mod prolog;
mod records;
mod resume;
mod role;
mod running;
mod target;
mod types;
mod view;

pub use error::LayoutError;
pub use globals::globals_offset;
pub use join::{Heap, HeapSample, Runtime};
pub use lessons::{Hint, Layout, Lesson, Shape};
pub use outcome::{AsyncMethod, Joined, Place, Shortfall};
pub use target::Target;

pub(crate) use boundary::{Boundary, find as find_boundary, innermost_chain};
pub(crate) use catalog::Catalog;
pub(crate) use definitions::Definitions;
pub(crate) use globals::Collector;
pub(crate) use lessons::Kind;
pub(crate) use records::TypeHandle;
pub(crate) use resume::{Resumed, machine_code};
pub(crate) use role::Role;
pub(crate) use types::{Describer, Links, Machine, PARALLEL, POOLED_BOX, TASK, WHEN_EACH};
