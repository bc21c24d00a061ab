//! What a suspended task waits on.

/// The kind of thing that will end a wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// The runtime does not tell.
    #[default]
    Unknown,
    /// A timer.
    Delay,
    /// A value or a signal that other code has to give.
    CompletionSource,
    /// A semaphore.
    Semaphore,
    /// A mutex or a reader-writer lock.
    Lock,
    /// An item of a channel, or room in it.
    Channel,
    /// A socket, a pipe or a file.
    Io,
    /// Another task, whose own stack is not known to stand under this one.
    Task,
}

impl Cause {
    /// The frame that ends such a wait's stack.
    pub fn marker(self) -> Option<&'static str> {
        Some(match self {
            Self::Unknown => return None,
            Self::Delay => "[delay]",
            Self::CompletionSource => "[completion source]",
            Self::Semaphore => "[semaphore]",
            Self::Lock => "[lock]",
            Self::Channel => "[channel]",
            Self::Io => "[I/O]",
            Self::Task => "[task]",
        })
    }
}
