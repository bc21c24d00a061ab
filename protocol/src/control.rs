//! What the agent asks of the app.

use std::ops::BitOr;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::layout::Header;

/// A set of things that the app is asked to record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keywords(u16);

impl Keywords {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// Resume callstacks, suspends, completions, wraps and unwinds: all that the join needs.
    pub const DISPATCH: Self = Self(1);
    /// Each spawn walks its stack, instead of noting only its own address.
    pub const SPAWN_STACKS: Self = Self(2);
    /// With `DISPATCH`: context ids, create records and suspend callstacks.
    pub const LIFECYCLE: Self = Self(4);
    /// With `DISPATCH`: a time record before each change, and no change without a record.
    pub const TIME: Self = Self(8);
    /// The times of waits, of long polls and of the ends of tasks. It needs no other keyword.
    pub const WAITS: Self = Self(16);

    /// Keeps unknown bits, so that they can be reported.
    pub const fn from_bits(bits: u16) -> Self {
        Self(bits)
    }

    /// The set as it is stored.
    pub const fn bits(self) -> u16 {
        self.0
    }

    /// Whether all of `other` is in the set.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Keywords {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The header's control word: keywords under a lease number that is never used twice.
///
/// A thread that last synced under another word writes a sync point before its next record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Control(pub u64);

impl Control {
    /// No agent.
    pub const OFF: Self = Self(0);

    /// The word for lease number `lease`, which is not 0.
    pub const fn new(lease: u64, keywords: Keywords) -> Self {
        Self(lease << 16 | keywords.0 as u64)
    }

    /// What the lease asks for.
    #[inline]
    pub const fn keywords(self) -> Keywords {
        Keywords(self.0 as u16)
    }
}

impl Header {
    fn new_control(&self, keywords: Keywords) -> Control {
        self.heartbeat.fetch_add(1, Relaxed);
        Control::new(self.leases.fetch_add(1, Relaxed).wrapping_add(1), keywords)
    }

    pub(crate) fn lease(&self, keywords: Keywords) -> Control {
        let control = self.new_control(keywords);
        self.control.swap(control.0, Release);
        control
    }

    pub(crate) fn lease_if_free(&self, keywords: Keywords) -> Option<Control> {
        // A beat would keep a stopped agent's lease alive.
        if self.control.load(Relaxed) != Control::OFF.0 {
            return None;
        }
        let control = self.new_control(keywords);
        let swapped = (self.control).compare_exchange(Control::OFF.0, control.0, Release, Relaxed);
        swapped.is_ok().then_some(control)
    }

    pub(crate) fn renew(&self, control: Control) -> bool {
        self.heartbeat.fetch_add(1, Relaxed);
        self.control.load(Relaxed) == control.0
    }

    pub(crate) fn end_lease(&self, control: Control) {
        let _ = (self.control).compare_exchange(control.0, Control::OFF.0, Relaxed, Relaxed);
    }
}
