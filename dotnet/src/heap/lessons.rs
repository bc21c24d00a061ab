//! What the BPF program is told. `ebpf/bpf/dotnet/abi.h` has the same structures.

use zerocopy::{Immutable, IntoBytes};

/// What the BPF program starts with.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoBytes, Immutable)]
pub struct Layout {
    pub(super) heap_start_at: u64,
    pub(super) heap_end_at: u64,
    pub(super) moving_at: u64,
    pub(super) task_type: u64,
    pub(super) task_continuation: u16,
    pub(super) task_flags: u16,
    pub(super) pooled_box_row: u16,
    pub(super) row_shift: u16,
}

impl Layout {
    /// As a `struct dotnet_layout`.
    pub fn to_bytes(self) -> [u8; 40] {
        zerocopy::transmute!(self)
    }
}

#[repr(u16)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoBytes, Immutable)]
pub enum Kind {
    #[default]
    Other,
    Wrapper,
    List,
    Task,
    Box,
    IteratorBox,
    RuntimeTask,
}

/// Where the objects of one type have their waiter and their state.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoBytes, Immutable)]
pub struct Shape {
    pub(super) kind: Kind,
    pub(super) next: u16,
    pub(super) state: u16,
    pub(super) inner: u16,
    pub(super) continuation_next: u16,
    pub(super) continuation_resume: u16,
}

impl Shape {
    /// As a `struct dotnet_shape`.
    pub fn to_bytes(self) -> [u8; 12] {
        zerocopy::transmute!(self)
    }

    pub(super) fn leading_to(kind: Kind, next: u16) -> Self {
        Self {
            kind,
            next,
            ..Self::default()
        }
    }
}

/// Spares the BPF program the search of most frames.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    /// The frame resumes nothing.
    Ordinary,
    /// It may have resumed its callee.
    Resumes,
    /// The same, and no frame further out matters.
    Last,
    /// The frame starts work for an object of any kind that it points at.
    Starts,
}

/// Something that the BPF program did not know at a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lesson {
    /// The shape of the type whose method table is at this address.
    Type(u64, Shape),
    /// The hint for a frame with this address.
    Frame(u64, Hint),
}
