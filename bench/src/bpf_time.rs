//! The kernel's own statistics of BPF programs.

use std::collections::HashMap;
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;

use awaitscope_tests::{cpu_time, eventually};

const BPF_ENABLE_STATS: libc::c_long = 32;
const PERF_EVENT_PROGRAM: u64 = 7;
pub const HERTZ: u32 = 997;

/// The kernel times BPF programs while this lives.
pub struct Statistics {
    _switch: OwnedFd,
}

impl Statistics {
    pub fn enable() -> Self {
        let run_time = 0u32;
        // SAFETY: the kernel reads these four bytes.
        let switch = unsafe { libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &run_time, 4usize) };
        assert!(switch >= 0, "BPF statistics need root");
        // SAFETY: the descriptor is new, so nothing else owns it.
        let _switch = unsafe { OwnedFd::from_raw_fd(switch as i32) };
        Self { _switch }
    }

    /// The time that the sampling programs of `profiler` have taken.
    pub fn sampling_time(&self, profiler: u32) -> Duration {
        let program = |info: String| {
            let field = |name| {
                let mut lines = info.lines();
                lines.find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
            };
            (field("prog_type:")? == PERF_EVENT_PROGRAM)
                .then_some((field("prog_id:")?, field("run_time_ns:")?))
        };
        let descriptors = std::fs::read_dir(format!("/proc/{profiler}/fdinfo")).unwrap();
        let infos = descriptors.filter_map(|it| std::fs::read_to_string(it.ok()?.path()).ok());
        let by_id: HashMap<_, _> = infos.filter_map(program).collect();
        Duration::from_nanos(by_id.values().sum())
    }

    /// The microseconds that a sample of `target` takes once `profiler` is warm. The samples follow
    /// from the CPU time, since a program runs for other processes too.
    pub fn microseconds_a_sample(&self, profiler: u32, target: u32, warm_up: Duration) -> f64 {
        const WINDOW: Duration = Duration::from_millis(1500);
        let times = || (self.sampling_time(profiler), cpu_time(target));
        eventually("a sample", || (!times().0.is_zero()).then_some(()));
        std::thread::sleep(warm_up);
        let before = times();
        std::thread::sleep(WINDOW);
        let after = times();
        let samples = (after.1 - before.1).as_secs_f64() * f64::from(HERTZ);
        (after.0 - before.0).as_secs_f64() * 1e6 / samples
    }
}
