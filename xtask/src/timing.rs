//! How long each step of a chore took.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::shell::announce;

static ROWS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Steps run one at a time, so the CPU time of all commands that end during one is its own.
pub fn step<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    announce(name);
    let (start, used) = (Instant::now(), used_by_commands());
    let result = work();
    note(name, start.elapsed(), used_by_commands() - used);
    result
}

fn note(name: &str, wall: Duration, cpu: Duration) {
    if let Ok(mut rows) = ROWS.lock() {
        rows.push(row(name, wall, cpu));
    }
}

pub fn row(name: &str, wall: Duration, cpu: Duration) -> String {
    let (wall, cpu) = (wall.as_secs_f64(), cpu.as_secs_f64());
    format!("{wall:6.0} s {cpu:6.0} s CPU  {name}")
}

pub fn summarize(start: Instant) {
    let rows = ROWS.lock().map(|rows| rows.join("\n")).unwrap_or_default();
    if !rows.is_empty() {
        let total = row("in all", start.elapsed(), used_by_commands());
        eprintln!("\n{rows}\n{total}");
    }
}

fn used_by_commands() -> Duration {
    let mut usage = no_usage();
    // SAFETY: it only writes to `usage`.
    unsafe { libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage) };
    cpu_time(&usage)
}

pub fn no_usage() -> libc::rusage {
    // SAFETY: it consists of integers.
    unsafe { std::mem::zeroed() }
}

pub fn cpu_time(usage: &libc::rusage) -> Duration {
    let duration = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
    };
    duration(usage.ru_utime) + duration(usage.ru_stime)
}
