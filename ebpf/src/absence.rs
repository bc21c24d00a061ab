//! The stays of a thread off the CPU.

use crate::abi;

/// An absence that lasts this many nanoseconds stands for itself alone. `bpf/threads.h` has it too.
pub const LONG_ABSENCE: u64 = 10_000_000;

/// Names one stay of a thread off the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AbsenceId {
    /// When it began, or when it was first seen.
    pub since: u64,
    /// The thread's id in the initial PID namespace.
    pub(crate) task: u32,
}

/// What is known of an absence while it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Absence {
    /// Its [return](crate::Event::Returned) has the same.
    pub id: AbsenceId,
    /// For this many nanoseconds of it, the thread was still on the CPU to be walked.
    pub walk: u32,
    /// The thread could have run on.
    pub preempted: bool,
    /// If it turns out shorter than [`LONG_ABSENCE`], it stands for this many.
    pub weight: u32,
}

impl abi::Absence {
    pub(crate) fn id(self) -> AbsenceId {
        let Self { since, task, .. } = self;
        AbsenceId { since, task }
    }

    pub(crate) fn parse(self, walk: u32) -> Option<Absence> {
        (self.kind != abi::ABSENCE_NONE).then(|| Absence {
            id: self.id(),
            walk,
            preempted: self.kind == abi::ABSENCE_PREEMPTED,
            weight: 1 << self.halvings.min(31),
        })
    }
}
