//! The named things that stacks and samples refer to.

use std::sync::Arc;

use crate::console::printable;

/// What a frame stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Native,
    /// .NET's, or another JIT's.
    Managed,
    Kernel,
    /// Not code. Its name is in square brackets.
    Marker,
}

/// A function, at a line if that is known.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub name: Arc<str>,
    /// How many closures deep in the named function it is.
    pub closures: u8,
    pub kind: Kind,
    /// The path of the binary.
    pub module: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
}

impl Frame {
    pub fn bare(name: impl Into<Arc<str>>, kind: Kind) -> Self {
        Self {
            name: name.into(),
            closures: 0,
            kind,
            module: None,
            file: None,
            line: None,
        }
    }

    /// Its name as one line of text, with its file and line if `lines` are wanted.
    pub fn text(&self, lines: bool) -> String {
        match (lines, &self.file, self.line) {
            (true, Some(file), Some(line)) => printable(&format!("{} ({file}:{line})", self.name)),
            _ => printable(&self.name),
        }
    }
}

/// An index into [`Profile::frames`](super::Profile::frames).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameId(pub u32);

/// Where a process belongs, such as its `unit`, `container` or `pod`: names and values, in the
/// order of the names. Only the daemon gives any.
pub type Labels = Arc<[(Arc<str>, Arc<str>)]>;

/// The process that a sample is of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProcessLabel {
    pub pid: u32,
    pub name: Arc<str>,
    pub labels: Labels,
}

impl ProcessLabel {
    /// In place of a PID: any of the processes of this name.
    pub(super) const SEVERAL: u32 = u32::MAX;

    pub fn new(pid: u32, name: Arc<str>) -> Self {
        let labels = Labels::default();
        Self { pid, name, labels }
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        let found = self.labels.iter().find(|(it, _)| **it == *name);
        found.map(|(_, value)| &**value)
    }

    /// Unless it stands for several processes.
    pub fn single_pid(&self) -> Option<u32> {
        (self.pid != Self::SEVERAL).then_some(self.pid)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    pub process: ProcessLabel,
    /// 0 for a suspended task, which is on none.
    pub id: u32,
    pub name: Arc<str>,
}

impl Thread {
    /// Where the suspended tasks of `process` are.
    pub fn none(process: ProcessLabel) -> Self {
        Self::unnamed(process, 0)
    }

    /// A new thread has its process's name.
    pub fn unnamed(process: ProcessLabel, id: u32) -> Self {
        let name = Arc::clone(&process.name);
        Self { process, id, name }
    }
}

/// For [`Profile::thread`](super::Profile::thread).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);
