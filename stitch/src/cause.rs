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
    /// A thread to run on.
    Thread,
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
            Self::Thread => "[runnable]",
        })
    }
}

/// They wait for what is inside them.
const WRAPPERS: [&str; 6] = [
    "&mut ",
    "core::pin::Pin<",
    "alloc::boxed::Box<",
    "tokio::time::timeout::Timeout<",
    "tracing::instrument::Instrumented<",
    "futures_util::future::future::fuse::Fuse<",
];

/// By the start of the type's path. The first that fits counts.
const TYPES: [(&str, Cause); 24] = [
    ("tokio::time::", Cause::Delay),
    ("async_io::Timer", Cause::Delay),
    ("tokio::sync::oneshot::", Cause::CompletionSource),
    ("tokio::sync::notify::", Cause::CompletionSource),
    ("tokio::sync::barrier::", Cause::CompletionSource),
    ("tokio::sync::once_cell::", Cause::CompletionSource),
    (
        "tokio_util::sync::cancellation_token::",
        Cause::CompletionSource,
    ),
    ("futures_channel::oneshot::", Cause::CompletionSource),
    ("tokio::sync::semaphore::", Cause::Semaphore),
    ("tokio::sync::mutex::", Cause::Lock),
    ("tokio::sync::rwlock::", Cause::Lock),
    ("futures_util::lock::", Cause::Lock),
    ("tokio::sync::mpsc::", Cause::Channel),
    ("tokio::sync::broadcast::", Cause::Channel),
    ("tokio::sync::watch::", Cause::Channel),
    ("async_channel::", Cause::Channel),
    ("flume::", Cause::Channel),
    ("tokio::net::", Cause::Io),
    ("tokio::io::", Cause::Io),
    ("tokio::fs::", Cause::Io),
    ("tokio::process::", Cause::Io),
    ("futures_util::io::", Cause::Io),
    ("tokio::runtime::task::join::", Cause::Task),
    ("tokio::task::join_set::", Cause::Task),
];

impl Cause {
    /// What a Rust future waits on, by the name of its type. The C ABI gives a marker's words.
    pub fn of_type(mut name: &str) -> Self {
        while let Some(inner) = WRAPPERS.iter().find_map(|it| name.strip_prefix(it)) {
            name = inner;
        }
        let is_marker = |cause: Self| {
            cause
                .marker()
                .is_some_and(|it| it.trim_matches(['[', ']']) == name)
        };
        let mut known = TYPES.into_iter();
        let found = known.find(|&(path, cause)| name.starts_with(path) || is_marker(cause));
        found.map_or(Self::Unknown, |(_, cause)| cause)
    }
}
