//! What inference needs to know of an instruction, on either architecture.
//!
//! Registers have their DWARF numbers.

use super::{Machine, aarch64, x86_64};

/// Where control goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    /// Goes on too, but is mostly there to align what follows.
    Padding,
    SystemCall,
    /// The callee, unless the call is indirect.
    Call(Option<u64>),
    Jump(u64),
    Branch(u64, Condition),
    /// A switch or a tail call.
    IndirectJump,
    /// A jump through the global offset table, so never a switch.
    ImportJump,
    /// To the address in this register, or else on top of the stack.
    Return(Option<u8>),
    Trap,
    /// No instruction, or none that a compiler emits.
    Invalid,
}

/// When a branch is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    Zero,
    NotZero,
    Other,
}

impl Flow {
    /// Whether the next instruction is sure to be of the same function.
    pub fn goes_on(self) -> bool {
        matches!(self, Self::Next | Self::Branch(..))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// `to = from + add`
    Copy { to: u8, from: u8, add: i32 },
    /// `to = value`
    Constant { to: u8, value: i32 },
    /// `to = left + right * factor`
    Add {
        to: u8,
        left: u8,
        right: u8,
        factor: i8,
    },
    /// `*(base + offset) = from`, or something that is in no general register
    Store {
        from: Option<u8>,
        base: u8,
        offset: i32,
    },
    /// `to = *(base + offset)`
    Load { to: u8, base: u8, offset: i32 },
    /// Any other write to the registers with these bits.
    Clobber(u32),
}

impl Effect {
    /// One bit for each register.
    pub fn written(self) -> u32 {
        match self {
            Self::Copy { to, .. }
            | Self::Constant { to, .. }
            | Self::Add { to, .. }
            | Self::Load { to, .. } => 1 << to,
            Self::Store { .. } => 0,
            Self::Clobber(registers) => registers,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub length: u8,
    pub flow: Flow,
    /// In the order in which they happen.
    pub effects: [Option<Effect>; 3],
}

pub(super) enum Decoder {
    X86_64(x86_64::Decoder),
    Aarch64,
}

impl Decoder {
    pub fn new(machine: Machine) -> Self {
        match machine {
            Machine::X86_64 => Self::X86_64(x86_64::Decoder::new()),
            Machine::Aarch64 => Self::Aarch64,
        }
    }

    /// The length and flow of the instruction at `at` in `bytes`, which has `address`.
    pub fn flow(&self, bytes: &[u8], at: usize, address: u64) -> (u8, Flow) {
        match self {
            Self::X86_64(_) => x86_64::length_and_flow(&bytes[at..], address),
            Self::Aarch64 => (4, aarch64::flow(bytes, at, address)),
        }
    }

    /// The same with its effects, which take longer.
    pub fn instruction(&mut self, bytes: &[u8], at: usize, address: u64) -> Instruction {
        match self {
            Self::X86_64(decoder) => decoder.instruction(&bytes[at..], address),
            Self::Aarch64 => aarch64::instruction(bytes, at, address),
        }
    }
}
