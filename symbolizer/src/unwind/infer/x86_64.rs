//! Decodes x86_64.

use iced_x86::{
    Code, DecoderOptions, FlowControl, InstructionInfoFactory, InstructionInfoOptions, Mnemonic,
    OpAccess, OpKind, Register,
};

use super::instruction::{Condition, Effect, Flow, Instruction};

const RBP: u8 = 6;
const RSP: u8 = 7;
/// rax, rcx and r11
const CHANGED_BY_SYSTEM_CALL: u32 = 1 << 0 | 1 << 2 | 1 << 11;

pub(super) struct Decoder(InstructionInfoFactory);

impl Decoder {
    pub fn new() -> Self {
        Self(InstructionInfoFactory::new())
    }

    pub fn instruction(&mut self, bytes: &[u8], address: u64) -> Instruction {
        let decoded = decode(bytes, address);
        let flow = flow(&decoded);
        let effects = match flow {
            Flow::Next => effects(&decoded).unwrap_or_else(|| one(self.clobber(&decoded))),
            Flow::SystemCall => one(Effect::Clobber(CHANGED_BY_SYSTEM_CALL)),
            _ => [None; 3],
        };
        Instruction {
            length: decoded.len().max(1) as u8,
            flow,
            effects,
        }
    }

    fn clobber(&mut self, decoded: &iced_x86::Instruction) -> Effect {
        let info = (self.0).info_options(decoded, InstructionInfoOptions::NO_MEMORY_USAGE);
        let mut written = 0;
        for used in info.used_registers() {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                && let Some(number) = number(used.register().full_register())
            {
                written |= 1 << number;
            }
        }
        Effect::Clobber(written)
    }
}

pub(super) fn length_and_flow(bytes: &[u8], address: u64) -> (u8, Flow) {
    let decoded = decode(bytes, address);
    match flow(&decoded) {
        Flow::Invalid => (1, Flow::Invalid),
        // Linkers fill with zeros, and an odd number of them must not swallow a function's start.
        _ if bytes.starts_with(&[0, 0]) => {
            let zeros = bytes.iter().take(255).take_while(|&&it| it == 0).count();
            (zeros as u8, Flow::Trap)
        }
        flow => (decoded.len() as u8, flow),
    }
}

fn decode(bytes: &[u8], address: u64) -> iced_x86::Instruction {
    iced_x86::Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode()
}

fn flow(decoded: &iced_x86::Instruction) -> Flow {
    let target = decoded.near_branch_target();
    match (decoded.flow_control(), decoded.mnemonic()) {
        (_, Mnemonic::INVALID) => Flow::Invalid,
        (_, Mnemonic::Nop) => Flow::Padding,
        (_, Mnemonic::Syscall) => Flow::SystemCall,
        (_, Mnemonic::Hlt | Mnemonic::Int3) | (FlowControl::Exception, _) => Flow::Trap,
        (FlowControl::Next, _) | (_, Mnemonic::Xabort | Mnemonic::Xend) => Flow::Next,
        (FlowControl::UnconditionalBranch, _) => Flow::Jump(target),
        (_, Mnemonic::Je) => Flow::Branch(target, Condition::Zero),
        (_, Mnemonic::Jne) => Flow::Branch(target, Condition::NotZero),
        (FlowControl::ConditionalBranch, _) | (_, Mnemonic::Xbegin) => {
            Flow::Branch(target, Condition::Other)
        }
        (FlowControl::IndirectBranch, _) if decoded.is_ip_rel_memory_operand() => Flow::ImportJump,
        (FlowControl::IndirectBranch, _) => Flow::IndirectJump,
        // A call of the next instruction is a way to push its address.
        (FlowControl::Call, Mnemonic::Call) if target != decoded.next_ip() => {
            Flow::Call(Some(target))
        }
        (FlowControl::IndirectCall, _) => Flow::Call(None),
        _ if decoded.code() == Code::Retnq => Flow::Return(None),
        _ => Flow::Invalid,
    }
}

/// `None` if all that matters is which registers it writes.
fn effects(decoded: &iced_x86::Instruction) -> Option<[Option<Effect>; 3]> {
    let register = |operand| {
        let is_register = decoded.op_kind(operand) == OpKind::Register;
        number(decoded.op_register(operand)).filter(|_| is_register)
    };
    let memory = || {
        let is_plain = decoded.memory_index() == Register::None && !decoded.has_segment_prefix();
        let base = number(decoded.memory_base()).filter(|_| is_plain)?;
        Some((base, decoded.memory_displacement64() as i32))
    };
    let immediate = || i32::try_from(decoded.try_immediate(1).ok()? as i64).ok();
    let copy = |to, from, add| Effect::Copy { to, from, add };
    let load = |to, (base, offset)| Effect::Load { to, base, offset };
    let store = |from, (base, offset)| Effect::Store { from, base, offset };
    let constant = |value| {
        let to = number(decoded.op0_register().full_register())?;
        Some(Effect::Constant { to, value })
    };
    let increment = || decoded.stack_pointer_increment();

    let effect = match decoded.mnemonic() {
        Mnemonic::Push | Mnemonic::Pushfq => {
            let stored = store(register(0), (RSP, 0));
            return Some([Some(copy(RSP, RSP, increment())), Some(stored), None]);
        }
        Mnemonic::Pop | Mnemonic::Popfq if increment() == 8 => {
            let loaded = register(0).map(|to| load(to, (RSP, 0)));
            return Some([loaded, Some(copy(RSP, RSP, 8)), None]);
        }
        Mnemonic::Leave => {
            return Some([copy(RSP, RBP, 0), load(RBP, (RSP, 0)), copy(RSP, RSP, 8)].map(Some));
        }
        Mnemonic::Mov => match (decoded.op0_kind(), decoded.op1_kind()) {
            (OpKind::Register, OpKind::Register) => copy(register(0)?, register(1)?, 0),
            (OpKind::Register, OpKind::Memory) => load(register(0)?, memory()?),
            // Only part of the register may be set. That is enough to tell a system call.
            (OpKind::Register, _) => constant(immediate()?)?,
            _ => store(register(1), memory()?),
        },
        Mnemonic::Lea => {
            let (base, offset) = memory()?;
            copy(register(0)?, base, offset)
        }
        Mnemonic::Add => copy(register(0)?, register(0)?, immediate()?),
        Mnemonic::Sub => copy(register(0)?, register(0)?, immediate()?.checked_neg()?),
        Mnemonic::Xor if decoded.op0_register() == decoded.op1_register() => constant(0)?,
        _ => return None,
    };
    Some(one(effect))
}

fn one(effect: Effect) -> [Option<Effect>; 3] {
    [Some(effect), None, None]
}

/// The DWARF number of a whole general register.
fn number(register: Register) -> Option<u8> {
    const NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    let index = (register as usize).checked_sub(Register::RAX as usize)?;
    NUMBERS.get(index).copied()
}
