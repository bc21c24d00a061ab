//! All suspended tasks of a running process, read from its heap while it runs on.
//!
//! **Strategy.** The collector's regions are walked object by object, so free space and the stale
//! copies in it are never taken for objects. What is read of a generation holds until that generation
//! is collected. A pass keeps all that still holds and reads the rest, so passes get shorter until one
//! fits between two collections. Each task is read twice and must be the same, and a caller must await
//! the very task that names it as its waiter.
//!
//! **Assumptions.** Those of [`heap`](crate::heap). The collector's counts are found by their shape.
//!
//! **Gaps.** Reachability is not known, so a task that nothing can resume is listed until it is
//! collected. A runtime-async task does not show whether it runs, nor what it awaits unless that is a
//! task; one that runs is listed at its last await.

mod census;
mod classes;
mod graph;
mod node;
mod outcome;
mod pages;
mod regions;
mod stubs;
mod walk;

use std::time::{Duration, Instant};

use self::census::Census;
use self::classes::Classes;
pub use self::outcome::{Awaited, Losses, Parked, ParkedTask};
use self::regions::Generations;
use crate::code::CodeMap;
use crate::heap::{Catalog, Collector, LayoutError, Runtime, Target};

const MOST_SECOND_LOOKS: usize = 5;
const TIME_FOR_SECOND_LOOKS: Duration = Duration::from_secs(2);

/// Reads the suspended tasks of a process. Of `code` it needs the modules, and the methods only if
/// [`Losses::without_code`] says so. After `patience` it gives what it has, which is then not
/// [complete](Losses::is_incomplete).
pub fn read(
    target: &dyn Target,
    runtime: Runtime,
    code: &CodeMap,
    patience: Duration,
) -> Result<Parked, LayoutError> {
    if runtime.major < 8 {
        return Err(LayoutError::Version(runtime.major));
    }
    let collector = Collector::find(target, runtime.globals)?;
    let catalog = match Catalog::with(target, runtime, collector) {
        Err(LayoutError::NotYet) => return Ok(Parked::default()),
        found => found?,
    };
    let generations = Generations::find(target, collector)?;
    let classes = Classes::new(target, code, catalog)?;
    let began = Instant::now();
    let mut census = Census::new(classes, generations, began + patience);
    let mut second_looks = 0..MOST_SECOND_LOOKS;
    loop {
        let (nodes, losses) = census.take()?;
        let has_seen_any = !nodes.is_empty();
        let parked = graph::connect(nodes, losses);
        // A busy chain can end between the walk and its reading, and the next begin after the walk.
        let is_doubtful = has_seen_any && parked.tasks.is_empty() && !losses.has_too_many;
        let has_time = began.elapsed() < patience.min(TIME_FOR_SECOND_LOOKS) / 2;
        if !(is_doubtful && has_time && second_looks.next().is_some()) {
            return Ok(parked);
        }
    }
}
