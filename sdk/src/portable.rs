//! Systems that awaitscope cannot profile. There is no ring, so tasks just run.

use awaitscope_protocol::Ring;

use crate::origin::{Addresses, Reach};

pub fn ring() -> Option<Ring<'static>> {
    None
}

pub fn make_lane_writable(_index: u32) -> bool {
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

pub struct Site;

impl Site {
    #[inline(always)]
    pub fn here() -> Self {
        Self
    }

    pub fn address(&self) -> u64 {
        0
    }

    pub fn walk(&self, _addresses: &mut Addresses) -> Reach {
        Reach::Part
    }
}
