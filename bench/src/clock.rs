//! The clock of the programs in `bin`.

/// The CPU time of this process. callgrind is told to write its counts at each call.
#[inline(never)]
pub fn cpu_nanoseconds() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for the write. rustix's own way to the clock faults under valgrind.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}
