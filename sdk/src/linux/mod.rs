//! Linux on x86_64 and aarch64.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod loader;
mod memory;
mod rule_cache;
mod rules;
mod trampolines;
mod walk;

pub use memory::{make_lane_writable, make_slots_writable, ring, ring_generation};
#[cfg(feature = "c")]
pub use trampolines::call_function_through;
pub use trampolines::{call_through, poll_through};
pub use walk::Site;

pub fn thread_id() -> u32 {
    // SAFETY: `gettid` takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn monotonic_nanoseconds() -> u64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
