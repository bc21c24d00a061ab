//! Why a process's heap is not read.

/// The runtime is not one whose heap can be read. Its samples keep their physical stacks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayoutError {
    /// The version is too old or too new.
    #[error("async callers are read from the heap on .NET 8 to 10, and this is .NET {0}")]
    Version(u32),
    /// The process has ended, or belongs to someone else.
    #[error("the runtime's memory cannot be read; that needs CAP_SYS_PTRACE")]
    Unreadable,
    /// [`Target::assembly`](super::Target::assembly) has no CoreLib.
    #[error("System.Private.CoreLib cannot be opened")]
    NoCoreLibrary,
    /// The process has run no async code. Try again later.
    #[error("the runtime has not loaded System.Threading.Tasks.Task yet")]
    NotYet,
    /// A check failed.
    #[error("this build of the runtime has an unknown layout: {0} is not where it should be")]
    Unknown(&'static str),
}
