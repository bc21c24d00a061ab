//! The samples that wait for the naming thread. They pile up while it loads or fetches a debug file.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use awaitscope_proc::memory;

use super::{JoinedSample, Message, step_bytes};
use crate::spent::Spent;

const MOST_BYTES: usize = 1 << 30;
/// Some 300 frames. Larger samples get only half of the room, so that they cannot crowd out the others.
const LARGE_SAMPLE_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub struct Backlog {
    bytes: Arc<AtomicUsize>,
    most: usize,
}

impl Default for Backlog {
    fn default() -> Self {
        Self {
            bytes: Arc::default(),
            most: MOST_BYTES.min(memory::share(16)),
        }
    }
}

impl Backlog {
    /// The same one, for a sender that wants it shorter.
    pub fn within(self, most: usize) -> Self {
        let most = most.min(self.most);
        Self { most, ..self }
    }

    /// Whether `sample` fits, after others that are still `unsent`.
    pub fn has_room(&self, unsent: usize, sample: &JoinedSample) -> bool {
        let bytes = sample.bytes();
        let quarters = match sample.spent {
            _ if bytes > LARGE_SAMPLE_BYTES => 2,
            Spent::Cpu => 4,
            // An app decides how many waits it tells of, and the clock how many samples there are.
            _ => 3,
        };
        self.bytes.load(Relaxed) + unsent + bytes <= self.most / 4 * quarters
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes.load(Relaxed) > self.most
    }

    /// Returns what to [`remove`](Self::remove) once they are named.
    pub(super) fn add(&self, batch: &[Message]) -> usize {
        let bytes = |message: &Message| match message {
            Message::Sample(sample) => sample.bytes(),
            _ => 0,
        };
        let bytes = batch.iter().map(bytes).sum();
        self.bytes.fetch_add(bytes, Relaxed);
        bytes
    }

    pub(super) fn remove(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, Relaxed);
    }
}

impl JoinedSample {
    pub fn bytes(&self) -> usize {
        let addresses = self.jit.as_ref().map_or(0, |it| it.addresses.capacity());
        size_of::<Message>()
            + step_bytes(&self.stack, self.physical.as_ref())
            + (self.kernel.capacity() + addresses) * size_of::<u64>()
    }
}
