//! Puts the buffers of a nettrace back in the order in which they were written.
//!
//! A stream is in order only for each writing thread, and any thread may flush another's buffer.

use std::collections::BTreeMap;

use crate::allowance;

/// Past this, the oldest are let go at once.
const MAX_BYTES: usize = 64 << 20;
const BYTES_PER_LETTER: usize = 64;

#[derive(Debug)]
pub enum Letter {
    Buffer(Vec<u8>),
    /// Buffers were dropped between this letter's time and `until`.
    Gap {
        until: u64,
    },
}

impl Letter {
    fn bytes(&self) -> usize {
        match self {
            Self::Buffer(bytes) => BYTES_PER_LETTER + bytes.len(),
            Self::Gap { .. } => BYTES_PER_LETTER,
        }
    }
}

#[derive(Debug, Default)]
pub struct Inbox {
    /// By the time of writing and the order of arrival; with the time at which each is due anyway.
    letters: BTreeMap<(u64, u64), (u64, Letter)>,
    arrivals: u64,
    bytes: usize,
    /// All that was written up to this time has come.
    sorted: u64,
}

impl Inbox {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn put(&mut self, written: u64, due: u64, letter: Letter) {
        self.arrivals += 1;
        self.bytes += letter.bytes();
        self.letters.insert((written, self.arrivals), (due, letter));
    }

    pub fn sorted_until(&mut self, time: u64) {
        self.sorted = self.sorted.max(time);
    }

    /// The oldest letter with its time, unless an older one may still come.
    pub fn take(&mut self, now: u64) -> Option<(u64, Letter)> {
        let first = self.letters.first_entry()?;
        let (written, due) = (first.key().0, first.get().0);
        (written <= self.sorted || due <= now || self.bytes > allowance::items(MAX_BYTES, 3)).then(
            || {
                let (_, letter) = first.remove();
                self.bytes -= letter.bytes();
                (written, letter)
            },
        )
    }
}
