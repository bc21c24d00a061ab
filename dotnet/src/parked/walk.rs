//! Goes through a region object by object, and notes the tasks that have not finished.

use std::ops::Range;

use super::classes::{COMPLETED, Classes, Family, TYPE_MARKS};
use crate::heap::TypeHandle;

const WINDOW_BYTES: u64 = 128 << 10;
/// Holds an array's length, and a task's flags.
const HEAD_BYTES: u64 = 128;
/// No task fits in less.
const MIN_GAP_BYTES: u64 = 48;
/// A thread may be clearing the memory that it is about to allocate in.
const TRIES: u32 = 4;

/// What a walk has found.
#[derive(Debug, Default)]
pub struct Found {
    pub tasks: Vec<u64>,
    /// Free space, which a collection of the younger generation may fill, or a thread that allocates.
    pub gaps: Vec<Range<u64>>,
    pub unread_bytes: u64,
}

/// A part of the heap, as it was a moment ago.
#[derive(Default)]
pub struct Walker {
    start: u64,
    bytes: Vec<u8>,
    /// Threads allocate in the region, so an object can reach past the end that it had.
    grows: bool,
}

impl Walker {
    /// Each of `runs` starts at an object. They are in order, and in one region.
    pub fn walk(&mut self, classes: &mut Classes<'_>, runs: &[Range<u64>], grows: bool) -> Found {
        let mut found = Found::default();
        let end = runs.last().map_or(0, |run| run.end);
        (self.start, self.grows) = (u64::MAX, grows);
        for run in runs {
            let (mut at, mut failures) = (run.start, 0);
            while at < run.end {
                if let Some(next) = self.step(classes, at..run.end, end, &mut found) {
                    (at, failures) = (next, 0);
                    continue;
                }
                (self.start, failures) = (u64::MAX, failures + 1);
                if failures == TRIES {
                    found.unread_bytes += run.end - at;
                    found.gaps.extend(grows.then_some(at..run.end));
                    break;
                }
                std::thread::sleep(std::time::Duration::from_millis(failures.into()));
            }
        }
        found
    }

    /// Passes the first object in `run`, and returns its end.
    fn step(
        &mut self,
        classes: &mut Classes<'_>,
        run: Range<u64>,
        end: u64,
        found: &mut Found,
    ) -> Option<u64> {
        let (mut at, grows) = (run.start, self.grows);
        let head = loop {
            let head = self.head(classes, at, end)?;
            // The rest of a thread's allocation context is zeros. So is half of the next header.
            if number(head, 0)? != 0 {
                break head;
            }
            at += 8;
            if at >= run.end {
                found.gaps.push(run.start..at);
                return Some(at);
            }
        };
        let size = classes.size(TypeHandle(
            u64::from_le_bytes(*head.first_chunk()?) & !TYPE_MARKS,
        ))?;
        let elements = if size.element == 0 {
            0
        } else {
            number(head, 8)?
        };
        let bytes = u64::from(size.base) + u64::from(size.element) * u64::from(elements);
        let next = at.checked_add(bytes.next_multiple_of(8))?;
        if next > run.end && grows {
            found.gaps.push(run.clone());
            return Some(run.end);
        } else if next > run.end {
            // A sweep can have joined a gap with what follows it.
            return (size.family == Family::Free).then_some(next);
        }
        found.gaps.extend((at > run.start).then_some(run.start..at));
        match size.family {
            Family::Free if bytes >= MIN_GAP_BYTES => found.gaps.push(at..next),
            Family::Task if number(head, classes.task.flags as usize)? & COMPLETED != 0 => {}
            Family::Task | Family::PooledBox => found.tasks.push(at),
            Family::Free | Family::Other => {}
        }
        Some(next)
    }

    #[inline]
    fn head(&mut self, classes: &Classes<'_>, at: u64, end: u64) -> Option<&[u8]> {
        let wanted = HEAD_BYTES.min(end - at);
        if at < self.start || at - self.start + wanted > self.bytes.len() as u64 {
            self.bytes.resize(WINDOW_BYTES.min(end - at) as usize, 0);
            classes.target.read(at, &mut self.bytes).then_some(())?;
            self.start = at;
        }
        Some(&self.bytes[(at - self.start) as usize..])
    }
}

#[inline]
fn number(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}
