//! How to step from a frame to its caller, on either architecture.
//!
//! The canonical frame address, `cfa`, is the stack pointer of the caller.

/// A general register, by its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

/// How to find the canonical frame address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cfa {
    /// `cfa = register + offset`
    Offset(Register, i32),
    /// `cfa = *(register + offset) + addend`, in a frame that realigned its stack
    Saved(Register, i32, i16),
    /// `cfa = sp + 8`, and 8 more if `pc % 16 >= threshold`, in a PLT entry of x86_64
    Plt(u8),
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Saved {
    /// Still in the register.
    Unchanged,
    /// `*(cfa + offset)`
    AtCfa(i32),
    /// `*(frame pointer + offset)`
    AtFramePointer(i32),
    /// In another register.
    InRegister(Register),
    /// Somewhere that these rules cannot say.
    Lost,
}

/// How to step from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// The binary says nothing of this code.
    Missing,
    /// What it says needs an interpreter.
    Unsupported,
    /// A thread starts here.
    Root,
    /// The kernel put the interrupted code's registers on the stack.
    Signal,
    /// An ordinary frame.
    Frame {
        /// Where the frame ends.
        cfa: Cfa,
        /// Where the caller goes on. It is never [`Saved::Unchanged`], but may be in a register.
        return_address: Saved,
        /// The caller's rbp or x29.
        frame_pointer: Saved,
        /// The caller's rbx or x15. The dynamic linker's lazy binding uses rbx as a frame pointer,
        /// and glibc's `rawmemchr` keeps its return address in x15.
        spare: Saved,
    },
}
