//! What is known of a function's frame before one of its instructions runs.
//!
//! Stack addresses are offsets from the canonical frame address.

use crate::unwind::{Cfa, Machine, Register, Rule, Saved};

pub(super) const RETURN_ADDRESS: usize = 0;
pub(super) const FRAME_POINTER: usize = 1;
const SPARE: usize = 2;

/// A calling convention, in DWARF's register numbers.
pub(super) struct Abi {
    pub sp: u8,
    /// Where a function finds its return address, the frame pointer and the spare register.
    pub homes: [Option<u8>; 3],
    pub changed_by_call: u32,
    /// The registers that a function must save before it uses them, besides those above.
    pub kept_by_call: u32,
    sp_at_entry: i32,
    /// The first entry of a PLT enters the dynamic linker with two words pushed.
    sp_at_resolver: i32,
}

impl Abi {
    pub fn of(machine: Machine) -> &'static Self {
        match machine {
            Machine::X86_64 => &Self {
                sp: 7,
                homes: [None, Some(6), Some(3)],
                changed_by_call: 0x0f37,
                kept_by_call: 0xf000,
                sp_at_entry: -8,
                sp_at_resolver: -24,
            },
            // No function need keep x15, and compilers' own tables call it unchanged.
            Machine::Aarch64 => &Self {
                sp: 31,
                homes: [Some(30), Some(29), None],
                changed_by_call: 0x4007_ffff,
                kept_by_call: 0x1ff8_0000,
                sp_at_entry: 0,
                sp_at_resolver: -16,
            },
        }
    }

    pub fn frame_pointer(&self) -> u8 {
        self.homes[FRAME_POINTER].unwrap_or_default()
    }

    pub fn entry(&self) -> Frame {
        let mut places = self.homes.map(|home| Place {
            registers: home.map_or(0, |home| 1 << home),
            slot: None,
        });
        if self.homes[RETURN_ADDRESS].is_none() {
            places[RETURN_ADDRESS].slot = Some(self.sp_at_entry);
        }
        Frame {
            sp: Some(self.sp_at_entry),
            sp_is_in: self.sp,
            has_record: false,
            places,
        }
    }
}

/// Where one of the caller's values is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    /// One bit for each.
    pub registers: u32,
    pub slot: Option<i32>,
}

impl Place {
    pub fn is_in(self, register: u8) -> bool {
        self.registers >> register & 1 == 1
    }

    fn saved(self, home: Option<u8>) -> Option<Saved> {
        match (self.slot, home) {
            (Some(slot), _) => Some(Saved::AtCfa(slot)),
            (None, Some(home)) if self.is_in(home) => Some(Saved::Unchanged),
            _ if self.registers == 0 => None,
            _ => Some(Saved::InRegister(Register(self.registers.ilog2() as u8))),
        }
    }
}

/// What holds on every path to an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Frame {
    /// Unknown after `alloca` or realignment.
    pub sp: Option<i32>,
    /// The stack pointer, but for a loop that moves it up to another register.
    pub sp_is_in: u8,
    /// Whether the frame pointer points at its own saved value.
    pub has_record: bool,
    pub places: [Place; 3],
}

impl Frame {
    /// `None` if something of the caller is lost, which compiled code never lets happen.
    pub fn rule(&self, abi: &Abi) -> Option<Rule> {
        let cfa = match self.places[FRAME_POINTER].slot {
            Some(slot) if self.has_record => (abi.frame_pointer(), slot),
            _ => (self.sp_is_in, self.sp?),
        };
        let saved = |which: usize| self.places[which].saved(abi.homes[which]);
        Some(Rule::Frame {
            cfa: Cfa::Offset(Register(cfa.0), cfa.1.checked_neg().filter(|&it| it >= 0)?),
            return_address: match saved(RETURN_ADDRESS)? {
                Saved::Unchanged => Saved::InRegister(Register(abi.homes[RETURN_ADDRESS]?)),
                elsewhere => elsewhere,
            },
            frame_pointer: saved(FRAME_POINTER)?,
            spare: abi.homes[SPARE].map_or(Some(Saved::Unchanged), |_| saved(SPARE))?,
        })
    }

    /// What holds where two paths meet, unless they contradict each other.
    pub fn join(&self, other: &Self, abi: &Abi) -> Option<Self> {
        let place = |which: usize| {
            let (mine, theirs) = (self.places[which], other.places[which]);
            Place {
                registers: mine.registers & theirs.registers,
                slot: mine.slot.filter(|_| mine.slot == theirs.slot),
            }
        };
        let joined = Self {
            sp: self.sp.filter(|_| self.sp == other.sp),
            sp_is_in: Some(self.sp_is_in).filter(|&it| it == other.sp_is_in)?,
            has_record: self.has_record && other.has_record,
            places: [0, 1, 2].map(place),
        };
        joined.rule(abi).map(|_| joined)
    }

    /// Whether all is as the caller left it, but that the return address may be in `link`.
    pub fn is_unwound(&self, link: Option<u8>, abi: &Abi) -> bool {
        let return_address = self.places[RETURN_ADDRESS];
        let can_return = match link.or(abi.homes[RETURN_ADDRESS]) {
            Some(link) => return_address.is_in(link),
            None => return_address.slot == self.sp,
        };
        let is_home = |which: usize| abi.homes[which].is_none_or(|it| self.places[which].is_in(it));
        self.sp == Some(abi.sp_at_entry) && can_return && is_home(FRAME_POINTER) && is_home(SPARE)
    }

    pub fn enters_resolver(&self, abi: &Abi) -> bool {
        self.sp == Some(abi.sp_at_resolver)
    }

    /// Whether the stack is as a call needs it, if that is known.
    pub fn is_aligned(&self) -> Option<bool> {
        self.sp.map(|sp| sp % 16 == 0)
    }
}
