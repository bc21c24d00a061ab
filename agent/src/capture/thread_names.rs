//! The names of sampled threads.

use std::sync::Arc;

use awaitscope_ebpf::Sample;
use awaitscope_proc::Proc;
use rustc_hash::FxHashMap;

use crate::profile::{ProcessLabel, Thread};

const SECOND: u64 = 1_000_000_000;
/// A thread names itself just after its start, and seldom again. Its id can become another's.
const FIRST_PAUSE: u64 = SECOND / 100;
const LONGEST_PAUSE: u64 = 10 * SECOND;
/// Longer than any sample waits for its join.
const KEPT_FOR: u64 = 60 * SECOND;

struct Known {
    name: Arc<str>,
    read: u64,
    pause: u64,
}

/// By process and thread.
#[derive(Default)]
pub struct ThreadNames(FxHashMap<(u32, u32), Known>);

impl ThreadNames {
    pub fn is_due(&self, sample: &Sample) -> bool {
        let known = self.0.get(&(sample.process.0, sample.thread.0));
        known.is_none_or(|it| sample.time >= it.read + it.pause)
    }

    /// Call as soon as `sample` is taken, while its thread is likely to live.
    pub fn note(&mut self, sample: &Sample) {
        let (process, thread) = (sample.process.0, sample.thread.0);
        let known = self.0.get(&(process, thread));
        if !self.is_due(sample) {
            return;
        }
        let pause = known.map_or(FIRST_PAUSE, |it| (it.pause * 10).min(LONGEST_PAUSE));
        if let Ok(name) = Proc(process).read(&format!("task/{thread}/comm")) {
            let name = String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into();
            let read = sample.time;
            self.0
                .insert((process, thread), Known { name, read, pause });
        }
    }

    pub fn of(&self, process: ProcessLabel, id: u32) -> Thread {
        match self.0.get(&(process.pid, id)) {
            Some(known) => Thread {
                process,
                id,
                name: Arc::clone(&known.name),
            },
            None => Thread::unnamed(process, id),
        }
    }

    pub fn sweep(&mut self, now: u64) {
        self.0.retain(|_, known| now < known.read + KEPT_FOR);
    }
}
