//! Time off the CPU, whichever events tell of it: stacks, timelines, and the division of a wait
//! among its branches.
//!
//! Who awaits a task often shows only as the task ends. So each task keeps its own timeline, and
//! hands it to its waiter then; what nobody takes goes to the ledger.

mod cause;
mod ledger;
mod loans;
mod timeline;

pub(crate) use cause::cause_of;
pub use ledger::{Interval, Kind, Site};
pub(crate) use ledger::{Ledger, Path, SiteId};
pub(crate) use loans::LoanId;
pub(crate) use timeline::{Piece, Pieces, Timeline, share};
