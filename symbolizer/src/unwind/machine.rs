//! The registers that rules speak of, on each architecture.

use object::{Architecture, Object};

use super::Register;
use crate::binary::Elf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Machine {
    X86_64,
    Aarch64,
}

impl Machine {
    pub fn of(elf: &Elf<'_>) -> Option<Self> {
        match elf.architecture() {
            Architecture::X86_64 => Some(Self::X86_64),
            Architecture::Aarch64 if elf.is_little_endian() => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// `register`, if a sample has it.
    pub fn general(self, register: gimli::Register) -> Option<Register> {
        let count = match self {
            Self::X86_64 => 16,
            Self::Aarch64 => 32,
        };
        (register.0 < count).then_some(Register(register.0 as u8))
    }

    pub fn frame_pointer(self) -> Register {
        match self {
            Self::X86_64 => Register(6),
            Self::Aarch64 => Register(29),
        }
    }

    /// The one other register that a walk follows from frame to frame.
    pub fn spare(self) -> Register {
        match self {
            Self::X86_64 => Register(3),
            Self::Aarch64 => Register(15),
        }
    }
}
