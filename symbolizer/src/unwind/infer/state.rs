//! How instructions change a frame.

use super::frame::{Abi, FRAME_POINTER, Frame, RETURN_ADDRESS};
use super::instruction::Effect;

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
    /// Registers that may not be written before they are stored.
    pub unsaved: u32,
}

impl State {
    pub fn new(frame: Frame) -> Self {
        Self {
            frame,
            values: [Value::Unknown; 32],
            unsaved: 0,
        }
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
        if effect.written() & self.unsaved != 0 {
            return None;
        }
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
                self.unsaved &= !from.map_or(0, |from| 1 << from);
                if let Some(slot) = self.value(base, abi).plus(offset).on_stack() {
                    self.store(from, slot);
                }
            }
            Effect::Clobber(registers) => self.clobber(registers, abi),
        }
        Some(())
    }

    /// Skips a loop that touches each page of a large frame, down to the address in some register.
    /// Returns the frame that holds all through the loop.
    pub fn probe(&mut self, abi: &Abi) -> Option<Frame> {
        let sp = self.frame.sp?;
        let is_limit = |it: &u8| self.value(*it, abi).on_stack().is_some_and(|it| it < sp);
        let mut limits = (0..32).filter(is_limit);
        let limit = limits.next().filter(|_| limits.next().is_none())?;
        self.frame.sp = self.value(limit, abi).on_stack();
        Some(Frame {
            sp_is_in: limit,
            ..self.frame
        })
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
