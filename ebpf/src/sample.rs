//! What the sampler delivers.

use std::fmt;

use crate::{Absence, MappingList, Pool, UnfinishedWalk};

/// A process or thread id, as the agent sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub u32);

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names one run of one program: it changes at each `exec`, and when a PID is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image(pub(crate) u64);

impl Image {
    /// Whether its process was made after `time`.
    pub fn is_born_after(self, time: u64) -> bool {
        // It is that time plus a count of execs. No id is used twice within this many nanoseconds.
        const MOST_EXECS: u64 = 10_000;
        self.0.saturating_sub(MOST_EXECS) > time
    }
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum End {
    /// It reached the start of the thread.
    Root,
    /// The thread was ending, and had no user stack any more.
    Exiting,
    /// The thread was inside `execve`.
    Executing,
    /// The thread is one that the kernel runs for the process, as for io_uring.
    KernelWorker,
    /// The next address is in no executable mapping.
    NoMapping,
    /// The next address is in a file whose table was not ready.
    NoTable,
    /// The code has neither a rule nor a frame pointer.
    NoRule,
    /// Its rule needs a DWARF interpreter.
    UnsupportedRule,
    /// Its rule uses a register that the walk does not follow.
    LostRegister,
    /// The stack is swapped out, or was not copied that far.
    Unreadable,
    /// The caller's address or stack pointer is impossible.
    BadFrame,
    /// The stack has more than 1,024 frames.
    TooDeep,
    /// The program is a 32-bit one.
    Not64Bit,
    /// Other code had replaced what the sampler took to be at an address.
    StaleMapping,
}

impl End {
    pub(crate) fn from_number(number: u16) -> Self {
        match number {
            1 => Self::Root,
            2 => Self::Exiting,
            3 => Self::Executing,
            4 => Self::KernelWorker,
            5 => Self::NoMapping,
            6 => Self::NoTable,
            7 => Self::NoRule,
            8 => Self::UnsupportedRule,
            9 => Self::LostRegister,
            10 => Self::Unreadable,
            12 => Self::TooDeep,
            13 => Self::Not64Bit,
            _ => Self::BadFrame,
        }
    }

    /// Whether no frame is missing.
    pub fn is_whole(self) -> bool {
        use End::{Executing, Exiting, KernelWorker, Root};
        matches!(self, Root | Exiting | Executing | KernelWorker)
    }

    /// The name under which it is counted.
    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Exiting => "exiting",
            Self::Executing => "executing",
            Self::KernelWorker => "kernel_worker",
            Self::NoMapping => "no_mapping",
            Self::NoTable => "no_table",
            Self::NoRule => "no_rule",
            Self::UnsupportedRule => "unsupported_rule",
            Self::LostRegister => "lost_register",
            Self::Unreadable => "unreadable",
            Self::BadFrame => "bad_frame",
            Self::TooDeep => "too_deep",
            Self::Not64Bit => "not_64_bit",
            Self::StaleMapping => "stale_mapping",
        }
    }
}

/// What the sampler saw of the thread's async state. It comes from the app, so it is not to be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// No ring is published, or the thread has no lane in it.
    None,
    /// The thread was in no dispatcher.
    Idle,
    /// The lane's records up to `head` describe the thread.
    Lane {
        /// The lane's number.
        index: u32,
        /// Its write position.
        head: u64,
    },
    /// The thread's innermost dispatcher, read from the app's memory.
    Dispatcher {
        /// The id of its spawner's stack.
        origin: u32,
        /// How many trampolines are outside it.
        depth: u32,
        /// The running continuation, then those that wait.
        chain: Vec<u64>,
        /// The chain goes on.
        cut: bool,
    },
    /// The tasks that a .NET thread's stack points at, for `awaitscope_dotnet::heap`.
    Heap(Vec<u64>),
}

/// One thread at one timer tick, or while it is off the CPU.
#[derive(Clone, Debug)]
pub struct Sample {
    /// By the clock of [`now`](crate::now).
    pub time: u64,
    /// The process.
    pub process: Pid,
    /// The thread.
    pub thread: Pid,
    /// The thread's id in its own PID namespace.
    pub own_thread: u32,
    /// The program that the process ran.
    pub image: Image,
    /// The [`Description::serial`](crate::Description::serial) that the walk went by, or 0.
    pub serial: u32,
    /// Addresses inside instructions, leaf first.
    pub kernel: Vec<u64>,
    /// Addresses inside instructions, leaf first.
    pub user: Vec<u64>,
    /// Why `user` ends where it does.
    pub end: End,
    /// A step followed a frame pointer, which can skip a frame.
    pub guessed: bool,
    /// The first user frame is among the .NET JIT's code, but in no method.
    pub in_stub: bool,
    /// The thread's async state.
    pub evidence: Evidence,
    /// Set if the thread was off the CPU.
    pub absence: Option<Absence>,
    /// What is needed to go on with the walk.
    pub unfinished: Option<Box<UnfinishedWalk>>,
}

impl Sample {
    /// Goes on with an unfinished walk. If it meets another file whose table is not ready, it
    /// returns the address, and can be called again. JIT code is read through the thread `reader`.
    pub fn finish(&mut self, reader: Pid, pool: &Pool, mappings: &MappingList) -> Option<u64> {
        let walk = self.unfinished.as_mut()?;
        self.end = walk.resume(reader, pool, mappings, &mut self.user);
        self.guessed = walk.guessed();
        self.in_stub = walk.began_in_stub();
        let obstacle = (self.end == End::NoTable).then(|| walk.address());
        if matches!(self.end, End::NoRule | End::Unreadable) && walk.lacks_copy() {
            self.end = End::NoTable;
        }
        obstacle
    }
}
