//! Empties a bridge's ring, and mends the losses that happen on our side of it.

use std::time::Instant;

use awaitscope_dotnet::async_profiler::bridge::{Bridge, Error};
use awaitscope_dotnet::async_profiler::{Joiner, Message};

use super::TIME_BETWEEN_RESETS;

pub struct BridgeReader {
    bridge: Bridge,
    /// The last loss after which the threads were told to reset.
    mended: Option<u64>,
    last_reset: Option<Instant>,
}

impl BridgeReader {
    pub fn new(bridge: Bridge) -> Self {
        Self {
            bridge,
            mended: None,
            last_reset: None,
        }
    }

    pub fn poll<T>(&mut self, joiner: &mut Joiner<T>) -> Result<(), Error> {
        self.bridge.poll(|message| {
            joiner.push_message(message);
            // The bridge mends its own.
            if matches!(message, Message::Dropped(_)) {
                self.mended = joiner.last_loss();
            }
        })?;
        let may_reset = (self.last_reset).is_none_or(|last| last.elapsed() > TIME_BETWEEN_RESETS);
        if joiner.last_loss() != self.mended && may_reset {
            self.bridge
                .reset_threads(|message| joiner.push_message(message));
            (self.mended, self.last_reset) = (joiner.last_loss(), Some(Instant::now()));
        }
        Ok(())
    }
}
