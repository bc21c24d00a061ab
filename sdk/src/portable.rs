//! Systems that awaitscope cannot profile. There is no ring, so tasks just run.

use std::pin::Pin;
use std::sync::atomic::AtomicU32;
use std::task::{Context, Poll};

use awaitscope_protocol::Ring;

use crate::origin::{Addresses, Reach};

pub fn ring() -> Option<Ring<'static>> {
    None
}

pub fn ring_generation() -> Option<&'static AtomicU32> {
    None
}

pub fn make_lane_writable(_index: u32) -> bool {
    false
}

pub fn make_slots_writable(_count: u32) -> bool {
    false
}

pub fn thread_id() -> u32 {
    0
}

pub fn monotonic_nanoseconds() -> u64 {
    0
}

#[inline(always)]
pub fn call_through<R>(_slot: u8, work: impl FnOnce() -> R) -> R {
    work()
}

#[inline(always)]
pub fn poll_through<F: Future>(future: Pin<&mut F>, cx: &mut Context<'_>) -> Poll<F::Output> {
    future.poll(cx)
}

#[cfg(feature = "c")]
#[inline(always)]
pub unsafe fn call_function_through(
    _slot: u8,
    function: crate::dispatch::Function,
    argument: *mut std::ffi::c_void,
) {
    // SAFETY: the caller promises that `function` may be called with `argument`.
    unsafe { function(argument) }
}

pub struct Site;

impl Site {
    #[inline(always)]
    pub fn here() -> Self {
        Self
    }

    #[cfg(feature = "c")]
    pub fn of_caller() -> Self {
        Self
    }

    pub fn address(&self) -> u64 {
        0
    }

    pub fn walk(&self, _addresses: &mut Addresses) -> Reach {
        Reach::Part
    }
}
