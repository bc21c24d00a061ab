//! Which garbage collector a process runs.

use std::fmt;

use awaitscope_proc::Proc;

/// The collector in use, which the settings alone do not tell: on one CPU, server GC is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GcMode {
    /// Collections run on the thread that caused them.
    Workstation,
    /// Collections run on threads of their own.
    Server {
        /// The most heaps that it will use.
        heaps: usize,
    },
}

impl GcMode {
    /// Tells by the names of the threads, as no command does. `None` if the process is gone, is
    /// not .NET, or has not set up its collector yet.
    pub fn of(pid: u32) -> Option<Self> {
        let names: Vec<_> = Proc(pid).thread_names().collect();
        let count = |name: &[u8]| names.iter().filter(|found| *found == name).count();
        // The finalizer's thread starts after those of the collector.
        (count(b".NET Finalizer") > 0).then(|| match count(b".NET Server GC") {
            0 => Self::Workstation,
            heaps => Self::Server { heaps },
        })
    }
}

impl fmt::Display for GcMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Workstation => f.write_str("workstation"),
            Self::Server { heaps } => write!(f, "server, up to {heaps} heaps"),
        }
    }
}
