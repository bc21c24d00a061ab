//! What one process's rings may cost. A ring can claim any amount of records at no cost to its app,
//! and all processes share the thread that reads them.

use std::time::Instant;

use awaitscope_ebpf::Pid;
use awaitscope_proc::memory;

/// Work is counted, not timed, so that a busy machine takes nothing from it. Its unit is about a
/// nanosecond. A process earns a twentieth of a core, and what CPU time it uses itself.
const WORK: Rate = Rate {
    per_second: 50_000_000,
    most: 32_000_000,
};
/// The sums of waits that go to the naming thread, and their frames. The rest go on adding up.
const SUMS: Rate = Rate {
    per_second: 2048,
    most: 4096,
};
const FRAMES: Rate = Rate {
    per_second: 1 << 18,
    most: 1 << 18,
};
/// The last taking of sums may overdraw this many times.
const LAST_OVERDRAFT: i64 = 7;
/// The names that a process gives its functions, in all.
const LABEL_BYTES: usize = 4 << 20;

/// The limits on memory are for an agent that may have a gigabyte. With less, they are divided by this.
pub fn shortage() -> usize {
    (1_000_000_000 / memory::limit().max(1)).clamp(1, 16)
}

#[derive(Clone, Copy)]
pub struct Rate {
    pub per_second: i64,
    pub most: i64,
}

/// A balance that grows with time. What was begun is finished, so it can fall below zero.
pub struct Credit {
    rate: Rate,
    left: i64,
    counted: Instant,
}

impl Credit {
    pub fn new(rate: Rate) -> Self {
        Self {
            rate,
            left: rate.most,
            counted: Instant::now(),
        }
    }

    /// Adds what the time since the last call has earned.
    pub fn refill(&mut self) {
        let now = Instant::now();
        let earned = ((now - self.counted).as_secs_f64() * self.rate.per_second as f64) as i64;
        if earned > 0 {
            self.counted = now;
            self.add(earned);
        }
    }

    fn add(&mut self, amount: i64) {
        self.left = self.left.saturating_add(amount).min(self.rate.most);
    }

    pub fn is_left(&self) -> bool {
        self.left > 0
    }

    fn is_left_with(&self, overdraft: i64) -> bool {
        self.left > -overdraft * self.rate.most
    }

    pub fn spend(&mut self, amount: usize) {
        self.left = self.left.saturating_sub_unsigned(amount as u64);
    }
}

pub struct Allowance {
    pid: Pid,
    /// The process's CPU time, as far as it is in `work`.
    app_time: i64,
    work: Credit,
    sums: Credit,
    frames: Credit,
    label_bytes: usize,
    /// The rings are read for the last time, so nothing can be put off.
    pub is_last: bool,
}

impl Allowance {
    pub fn new(pid: Pid) -> Self {
        Self {
            pid,
            app_time: 0,
            work: Credit::new(WORK),
            sums: Credit::new(SUMS),
            frames: Credit::new(FRAMES),
            label_bytes: LABEL_BYTES,
            is_last: false,
        }
    }

    /// Call at each tick.
    pub fn refill(&mut self) {
        for credit in [&mut self.work, &mut self.sums, &mut self.frames] {
            if credit.left < credit.rate.most {
                credit.refill();
            }
        }
        if self.work.left < WORK.most / 2
            && let Some(time) = cpu_time(self.pid)
        {
            let before = std::mem::replace(&mut self.app_time, time);
            self.work.add((time - before).max(0));
        }
    }

    pub fn may_work(&self) -> bool {
        self.work.is_left_with(self.is_last.into())
    }

    pub fn spend(&mut self, work: usize) {
        self.work.spend(work);
    }

    pub fn may_pass_on(&self) -> bool {
        let overdraft = if self.is_last { LAST_OVERDRAFT } else { 0 };
        self.sums.is_left_with(overdraft) && self.frames.is_left_with(overdraft / shortage() as i64)
    }

    /// Counts one sum, whose stack has so many frames.
    pub fn pass_on(&mut self, frames: usize) {
        self.sums.spend(1);
        self.frames.spend(frames);
    }

    pub fn has_room_for_label(&self) -> bool {
        self.label_bytes > 0
    }

    pub fn add_label(&mut self, bytes: usize) {
        self.label_bytes = self.label_bytes.saturating_sub(bytes);
    }
}

/// In nanoseconds.
fn cpu_time(pid: Pid) -> Option<i64> {
    let (mut clock, mut time) = (0, std::mem::MaybeUninit::<libc::timespec>::uninit());
    // SAFETY: both results are valid for the write, and the second is read only after it.
    let time = unsafe {
        let is_read = libc::clock_getcpuclockid(pid.0.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, time.as_mut_ptr()) == 0;
        is_read.then(|| time.assume_init())?
    };
    Some(time.tv_sec * 1_000_000_000 + time.tv_nsec)
}
