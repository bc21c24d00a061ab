//! Code that is no function: where threads start, and where signal handlers return to.

use object::Object;
use object::elf::{ET_EXEC, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};

use super::Inference;
use super::code::Spot;
use super::instruction::{Condition, Effect, Flow};
use super::state::{State, Value};
use super::sweep::Returns;
use crate::binary::Elf;
use crate::unwind::{Machine, Rule};

/// The dynamic linker's entry stub, which calls all constructors, has fewer instructions.
const LONGEST_ROOT: usize = 48;
/// Parent and child part ways within this many instructions from the system call.
const LONGEST_FORK: usize = 5;
const CLONE3: i32 = 435;

struct Kernel {
    number_register: u8,
    stack_register: u8,
    clone: i32,
    exits: [i32; 2],
    /// `rt_sigreturn`
    trampolines: &'static [&'static [u8]],
}

impl Kernel {
    fn of(machine: Machine) -> Self {
        match machine {
            Machine::X86_64 => Self {
                number_register: 0,
                stack_register: 4,
                clone: 56,
                exits: [60, 231],
                trampolines: &[
                    &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
                    &[0xb8, 0x0f, 0, 0, 0, 0x0f, 0x05],
                ],
            },
            Machine::Aarch64 => Self {
                number_register: 8,
                stack_register: 1,
                clone: 220,
                exits: [93, 94],
                trampolines: &[&[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4]],
            },
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SystemCall {
    Exit,
    Other,
}

impl<'a> Inference<'a> {
    pub(super) fn system_call(&mut self, spot: Spot<'a>, state: &State) -> SystemCall {
        let kernel = Kernel::of(self.machine);
        let value = |register| state.value(register, self.abi);
        let starts_thread = match value(kernel.number_register) {
            Value::Constant(number) if kernel.exits.contains(&number) => return SystemCall::Exit,
            // With no stack of its own, the child returns as the parent does.
            Value::Constant(number) if number == kernel.clone => {
                value(kernel.stack_register) == Value::Unknown
            }
            Value::Constant(number) => number == CLONE3,
            // glibc ends its description just before the call.
            _ => spot.at == 0,
        };
        if starts_thread && state.frame.is_unwound(None, self.abi) {
            self.note_child(spot);
        }
        SystemCall::Other
    }

    /// The call returns on two stacks. Until the paths part, the rule is the parent's, and the
    /// walker knows the child by its registers.
    fn note_child(&mut self, call: Spot<'a>) {
        for (spot, length, flow) in call.onward(&self.decoder).take(LONGEST_FORK).skip(1) {
            let child = match flow {
                Flow::Branch(target, Condition::Zero) => target,
                Flow::Branch(_, Condition::NotZero) => spot.address + u64::from(length),
                _ if flow.goes_on() => continue,
                _ => return,
            };
            self.children.insert(child);
            return;
        }
    }

    pub(super) fn mark_children(&mut self) {
        for child in std::mem::take(&mut self.children) {
            if let Some(child) = self.code.spot(child) {
                self.mark_root(child);
            }
        }
    }

    /// The walker looks up a handler's return address less one, so the rule starts a byte early.
    pub(super) fn mark_signal_trampolines(&mut self) {
        let trampolines = Kernel::of(self.machine).trampolines;
        for address in std::mem::take(&mut self.sweep.before_system_calls) {
            if let Some(spot) = self.code.spot(address)
                && let Some(bytes) = trampolines.iter().find(|it| spot.rest().starts_with(it))
            {
                let first = spot.index - spot.at.min(1);
                self.overrule(first..spot.indices(bytes.len()).end, Rule::Signal);
            }
        }
    }

    pub(super) fn mark_entry_point(&mut self, elf: &Elf<'_>) {
        let Some(start) = self.code.spot(elf.entry()).filter(|_| elf.entry() != 0) else {
            return;
        };
        let mut headers = elf.elf_program_headers().iter();
        let is_program = elf.elf_header().e_type(elf.endian()) == ET_EXEC
            || headers.any(|it| it.p_type(elf.endian()) == PT_INTERP);
        // Libraries that cannot be run often name the start of their code as their entry point.
        if is_program || self.passes_on_its_stack(start) {
            self.mark_root(start);
        }
    }

    /// Whether it begins as the dynamic linker and static programs do, whose arguments are there.
    fn passes_on_its_stack(&mut self, start: Spot<'a>) -> bool {
        let spots: Vec<_> = start.onward(&self.decoder).take(6).collect();
        let sp = self.abi.sp;
        let mut effects = (spots.into_iter())
            .take_while(|it| matches!(it.2, Flow::Next | Flow::Padding))
            .filter_map(|it| self.decode(it.0))
            .flat_map(|it| it.effects.into_iter().flatten());
        let first_use = effects.find_map(|effect| match effect {
            Effect::Copy { to, from, add } if from == sp => Some(to != sp && add == 0),
            Effect::Load { base, offset, .. } if base == sp => Some(offset == 0),
            _ => None,
        });
        first_use == Some(true)
    }

    /// Marks the straight run of code from `start`.
    fn mark_root(&mut self, start: Spot<'a>) {
        let kernel = Kernel::of(self.machine);
        let (mut next, mut number) = (Some(start), 0);
        for _ in 0..LONGEST_ROOT {
            let is_free = |it: &Spot<'_>| it.index == start.index || !self.sweep.is_entry(*it);
            let Some(spot) = next.filter(|it| self.settled(*it).is_none() && is_free(it)) else {
                return;
            };
            let Some(instruction) = self.decode(spot) else {
                return;
            };
            self.overrule(spot.indices(instruction.length), Rule::Root);
            if let Some(Effect::Constant { to, value }) = instruction.effects[0]
                && to == kernel.number_register
            {
                number = value;
            }
            next = spot.after(instruction.length);
            let goes_on = match instruction.flow {
                Flow::Call(to) => self.sweep.returns(to, next, &self.decoder) == Returns::Surely,
                Flow::SystemCall => !kernel.exits.contains(&number),
                flow => flow.goes_on() || flow == Flow::Padding,
            };
            next = next.filter(|_| goes_on);
        }
    }
}
