//! Notices dropped events: each thread numbers the events that it tries to write, from 1.

use rustc_hash::FxHashMap;

use super::Dropped;

/// Threads that ended are forgotten at a sequence point, once there are more than this.
const KEPT_THREADS: usize = 4096;

#[derive(Clone, Copy, Debug, Default)]
struct Last {
    number: u32,
    time: u64,
    /// The last sequence point that listed the thread.
    point: u64,
}

#[derive(Debug, Default)]
pub struct Sequences {
    threads: FxHashMap<u64, Last>,
    points: u64,
}

impl Sequences {
    pub fn len(&self) -> usize {
        self.threads.len()
    }

    /// `thread` wrote event `number`.
    pub fn event(&mut self, thread: u64, number: u32, time: u64) -> Option<Dropped> {
        let last = self.threads.entry(thread).or_default();
        // A number that goes back is a new thread with the id of an old one.
        let count = ahead(number.wrapping_sub(1), last.number).unwrap_or(number.saturating_sub(1));
        let dropped = gap(thread, count, last.time, time);
        (last.number, last.time) = (number, time);
        dropped
    }

    /// `thread` had tried to write at least `number` events by `time`.
    pub fn at_least(&mut self, thread: u64, number: u32, time: u64) -> Option<Dropped> {
        let last = self.threads.entry(thread).or_default();
        last.point = self.points + 1;
        let count = ahead(number, last.number)?;
        last.number = number;
        gap(thread, count, last.time, time)
    }

    /// A sequence point has listed every thread that lives.
    pub fn forget_unlisted(&mut self) {
        self.points += 1;
        if self.threads.len() > KEPT_THREADS {
            self.threads.retain(|_, last| last.point == self.points);
        }
    }

    pub fn forget(&mut self, thread: u64) {
        self.threads.remove(&thread);
    }
}

/// How far `number` is after `other`, in a sequence that wraps.
fn ahead(number: u32, other: u32) -> Option<u32> {
    number.wrapping_sub(other).cast_signed().try_into().ok()
}

fn gap(thread: u64, count: u32, after: u64, before: u64) -> Option<Dropped> {
    (count > 0).then_some(Dropped {
        thread,
        count,
        after,
        before,
    })
}
