//! What is known of a function's frame before one of its instructions runs.
//!
//! Stack addresses are offsets from the canonical frame address.

use super::instruction::Effect;
use crate::unwind::{Cfa, Machine, Register, Rule, Saved};

const RETURN_ADDRESS: usize = 0;
const FRAME_POINTER: usize = 1;
const SPARE: usize = 2;

/// A calling convention, in DWARF's register numbers.
pub(super) struct Abi {
    pub sp: u8,
    /// Where a function finds its return address, the frame pointer and the spare register.
    homes: [Option<u8>; 3],
    changed_by_call: u32,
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
                sp_at_entry: -8,
                sp_at_resolver: -24,
            },
            // No function need keep x15, and compilers' own tables call it unchanged.
            Machine::Aarch64 => &Self {
                sp: 31,
                homes: [Some(30), Some(29), None],
                changed_by_call: 0x4007_ffff,
                sp_at_entry: 0,
                sp_at_resolver: -16,
            },
        }
    }

    fn frame_pointer(&self) -> u8 {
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
            has_record: false,
            places,
        }
    }
}

/// Where one of the caller's values is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Place {
    /// One bit for each.
    registers: u32,
    slot: Option<i32>,
}

impl Place {
    fn is_in(self, register: u8) -> bool {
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
    /// Whether the frame pointer points at its own saved value.
    has_record: bool,
    places: [Place; 3],
}

impl Frame {
    /// `None` if something of the caller is lost, which compiled code never lets happen.
    pub fn rule(&self, abi: &Abi) -> Option<Rule> {
        let cfa = match self.places[FRAME_POINTER].slot {
            Some(slot) if self.has_record => (abi.frame_pointer(), slot),
            _ => (abi.sp, self.sp?),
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Unknown,
    Stack(i32),
    Constant(i32),
    /// What a call left in the link register.
    SpentLink,
}

impl Value {
    fn plus(self, add: i32) -> Self {
        let sum = match self {
            Self::Stack(offset) => offset.checked_add(add).map(Self::Stack),
            Self::Constant(value) => value.checked_add(add).map(Self::Constant),
            _ => None,
        };
        sum.unwrap_or(Self::Unknown)
    }

    fn on_stack(self) -> Option<i32> {
        match self {
            Self::Stack(offset) => Some(offset),
            _ => None,
        }
    }
}

/// A frame, and the values of the registers on the one path that is being followed.
#[derive(Clone, Copy)]
pub(super) struct State {
    pub frame: Frame,
    values: [Value; 32],
}

impl State {
    pub fn new(frame: Frame) -> Self {
        let values = [Value::Unknown; 32];
        Self { frame, values }
    }

    pub fn value(&self, register: u8, abi: &Abi) -> Value {
        let frame = &self.frame;
        let on_stack = match register {
            _ if register == abi.sp => frame.sp,
            _ if register == abi.frame_pointer() && frame.has_record => {
                frame.places[FRAME_POINTER].slot
            }
            _ => return self.values[usize::from(register)],
        };
        on_stack.map_or(Value::Unknown, Value::Stack)
    }

    /// `None` if no compiler would do that here.
    pub fn apply(&mut self, effect: Effect, abi: &Abi) -> Option<()> {
        let places = self.frame.places;
        match effect {
            Effect::Copy { to, from, add } => {
                let holds = places.map(|place| add == 0 && place.is_in(from));
                self.set(to, self.value(from, abi).plus(add), holds, abi);
            }
            Effect::Constant { to, value } => self.set(to, Value::Constant(value), [false; 3], abi),
            Effect::Add {
                to,
                left,
                right,
                factor,
            } => {
                let sum = match self.value(right, abi) {
                    Value::Constant(add) => {
                        (self.value(left, abi)).plus(add.checked_mul(factor.into())?)
                    }
                    _ => Value::Unknown,
                };
                self.set(to, sum, [false; 3], abi);
            }
            Effect::Load { to, base, offset } => {
                let slot = self.value(base, abi).plus(offset).on_stack();
                let holds = places.map(|place| slot.is_some() && place.slot == slot);
                self.set(to, Value::Unknown, holds, abi);
            }
            Effect::Store { from, base, offset } => {
                // Only the next function's prologue would save it.
                if from.is_some_and(|from| self.value(from, abi) == Value::SpentLink) {
                    return None;
                }
                if let Some(slot) = self.value(base, abi).plus(offset).on_stack() {
                    self.store(from, slot);
                }
            }
            Effect::Clobber(registers) => self.clobber(registers, abi),
        }
        Some(())
    }

    /// `None` if the rule before the call does not hold during it.
    pub fn call(&mut self, abi: &Abi) -> Option<()> {
        let before = self.frame.rule(abi);
        self.clobber(abi.changed_by_call, abi);
        if let Some(link) = abi.homes[RETURN_ADDRESS] {
            self.values[usize::from(link)] = Value::SpentLink;
        }
        (self.frame.rule(abi) == before).then_some(())
    }

    fn store(&mut self, from: Option<u8>, slot: i32) {
        for place in &mut self.frame.places {
            if from.is_some_and(|from| place.is_in(from)) {
                place.slot.get_or_insert(slot);
            } else if place.slot == Some(slot) {
                place.slot = None;
            }
        }
        self.frame.has_record &= self.frame.places[FRAME_POINTER].slot.is_some();
    }

    fn clobber(&mut self, mut registers: u32, abi: &Abi) {
        while registers != 0 {
            let register = registers.trailing_zeros() as u8;
            self.set(register, Value::Unknown, [false; 3], abi);
            registers &= registers - 1;
        }
    }

    /// `holds` says which of the caller's values it is.
    fn set(&mut self, register: u8, value: Value, holds: [bool; 3], abi: &Abi) {
        let frame = &mut self.frame;
        if register == abi.sp {
            let sp = value.on_stack();
            // What is saved below the stack pointer, in the red zone, stays until that rises.
            if sp > frame.sp {
                for place in &mut frame.places {
                    place.slot = place.slot.filter(|_| place.slot >= sp);
                }
                frame.has_record &= frame.places[FRAME_POINTER].slot.is_some();
            }
            frame.sp = sp;
            return;
        }
        self.values[usize::from(register)] = value;
        for (place, holds) in frame.places.iter_mut().zip(holds) {
            place.registers = place.registers & !(1 << register) | u32::from(holds) << register;
        }
        if register == abi.frame_pointer() {
            let slot = frame.places[FRAME_POINTER].slot;
            frame.has_record = slot.is_some() && slot == value.on_stack();
        }
    }
}
