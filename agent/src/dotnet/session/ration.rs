//! The capture thread's time that one runtime's events may take. All targets share that thread.

use std::time::{Duration, Instant};

use awaitscope_proc::thread_cpu_time;

/// What can be saved up. The rundown of a large app fits in it.
const MOST_CREDIT: f64 = 1.0;
/// The others wait no longer for one turn, unless the pause before it was longer.
const LONGEST_TURN: f64 = 0.1;
/// What the thread that reads the socket spends on a piece, and on each of its bytes.
const SECONDS_PER_PIECE: f64 = 20e-6;
const SECONDS_PER_BYTE: f64 = 1e-9;

/// In seconds of CPU time.
pub struct Ration {
    credit: f64,
    last_turn: Instant,
    /// The credit at which this turn ends.
    floor: f64,
}

/// Measures a piece of work.
pub struct Stopwatch(Duration);

impl Stopwatch {
    pub fn start() -> Self {
        Self(thread_cpu_time())
    }
}

impl Ration {
    pub fn new() -> Self {
        Self {
            credit: MOST_CREDIT,
            last_turn: Instant::now(),
            floor: 0.0,
        }
    }

    /// The runtime has earned `share` of the time since the last turn.
    pub fn begin_turn(&mut self, share: f64) {
        let last = std::mem::replace(&mut self.last_turn, Instant::now());
        let pause = (self.last_turn - last).as_secs_f64();
        self.credit = (self.credit + share * pause).min(MOST_CREDIT);
        self.floor = (self.credit - LONGEST_TURN.max(share * pause)).max(0.0);
    }

    pub fn turn_goes_on(&self) -> bool {
        self.credit > self.floor
    }

    pub fn is_used_up(&self) -> bool {
        self.credit <= 0.0
    }

    pub fn charge(&mut self, work: Stopwatch) {
        self.credit -= thread_cpu_time().saturating_sub(work.0).as_secs_f64();
    }

    pub fn charge_for_reading(&mut self, bytes: usize) {
        self.credit -= SECONDS_PER_PIECE + SECONDS_PER_BYTE * bytes as f64;
    }
}
