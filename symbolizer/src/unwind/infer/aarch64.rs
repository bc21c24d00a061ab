//! Decodes as much of aarch64 as touches general registers, the stack and control flow.
//!
//! The groups and their masks are those of the A64 encoding index.

use super::instruction::{Condition, Effect, Flow, Instruction};

const NOP: u32 = 0xd503_201f;
const BR_X17: u32 = 0xd61f_0220;
const LINK: u8 = 30;
/// As an operand it is either the stack pointer or zero, by instruction.
const SP: u8 = 31;

type Effects = [Option<Effect>; 3];

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn at(bytes: &[u8], at: usize) -> Option<Self> {
        Some(Self(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?)))
    }

    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn bit(self, number: u32) -> bool {
        self.0 >> number & 1 == 1
    }

    fn field(self, lowest: u32, width: u32) -> u32 {
        self.0 >> lowest & ((1 << width) - 1)
    }

    fn signed(self, lowest: u32, width: u32) -> i32 {
        (self.0 << (32 - lowest - width)) as i32 >> (32 - width)
    }

    fn register(self, lowest: u32) -> u8 {
        self.field(lowest, 5) as u8
    }

    /// For a field in which 31 means zero.
    fn general(self, lowest: u32) -> Option<u8> {
        Some(self.register(lowest)).filter(|&it| it != SP)
    }
}

pub(super) fn instruction(bytes: &[u8], at: usize, address: u64) -> Instruction {
    let flow = flow(bytes, at, address);
    let effects = match (flow, Word::at(bytes, at)) {
        (Flow::SystemCall, _) => [clobber(Some(0)), None, None],
        (Flow::Next, Some(word)) if word.is(0x3a00_0000, 0x2800_0000) => pair(word),
        (Flow::Next, Some(word)) if word.is(0x3a00_0000, 0x3800_0000) => single(word),
        (Flow::Next, Some(word)) => [other(word), None, None],
        _ => [None; 3],
    };
    Instruction {
        length: 4,
        flow,
        effects,
    }
}

pub(super) fn flow(bytes: &[u8], at: usize, address: u64) -> Flow {
    let Some(word) = Word::at(bytes, at).filter(|_| address.is_multiple_of(4)) else {
        return Flow::Invalid;
    };
    let target =
        |lowest, width| address.wrapping_add_signed(4 * i64::from(word.signed(lowest, width)));
    let branch = |condition: u32| {
        let known = [Condition::Zero, Condition::NotZero].get(condition as usize);
        Flow::Branch(target(5, 19), *known.unwrap_or(&Condition::Other))
    };
    match word.0 {
        NOP => Flow::Padding,
        // udf
        0..=0xffff => Flow::Trap,
        _ if word.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        _ if word.is(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(target(0, 26))),
        _ if word.is(0xff00_0000, 0x5400_0000) => branch(word.field(0, 4)),
        // cbz, cbnz; tbz, tbnz
        _ if word.is(0x7e00_0000, 0x3400_0000) => branch(word.field(24, 1)),
        _ if word.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14), Condition::Other),
        _ if word.is(0xffe0_001f, 0xd400_0001) => Flow::SystemCall,
        _ if word.is(0xff00_0000, 0xd400_0000) => Flow::Trap,
        BR_X17 if is_in_plt(bytes, at) => Flow::ImportJump,
        // To a register, with or without authentication.
        _ if word.is(0xfe00_0000, 0xd600_0000) => match (word.field(21, 3), word.register(5)) {
            (0, LINK) | (2, SP) => Flow::Return(Some(LINK)),
            (0, _) => Flow::IndirectJump,
            (1, _) => Flow::Call(None),
            (2, register) => Flow::Return(Some(register)),
            _ => Flow::Invalid,
        },
        // Branches that are newer than this decoder.
        _ if word.is(0x7c00_0000, 0x7400_0000) || word.is(0xff00_0000, 0x5500_0000) => {
            Flow::Invalid
        }
        _ => Flow::Next,
    }
}

/// Whether `ldr x17, [x16, n]` comes shortly before.
fn is_in_plt(bytes: &[u8], at: usize) -> bool {
    let mut before = (1..=3).filter_map(|back| Word::at(bytes, at.checked_sub(4 * back)?));
    before.any(|word| word.is(0xffc0_03ff, 0xf940_0211))
}

fn clobber(register: Option<u8>) -> Option<Effect> {
    register.map(|it| Effect::Clobber(1 << it))
}

/// One load or store of the register in the field at `lowest`.
fn transfer(word: Word, lowest: u32, loads: bool, is_whole: bool, offset: i32) -> Option<Effect> {
    let base = word.register(5);
    let register = word.general(lowest).filter(|_| !word.bit(26));
    match (loads, is_whole) {
        (true, true) => register.map(|to| Effect::Load { to, base, offset }),
        (true, false) => clobber(register),
        (false, _) => {
            let from = register.filter(|_| is_whole);
            Some(Effect::Store { from, base, offset })
        }
    }
}

fn write_back(word: Word, add: i32) -> Option<Effect> {
    let (to, from) = (word.register(5), word.register(5));
    Some(Effect::Copy { to, from, add })
}

/// ldp, stp
fn pair(word: Word) -> Effects {
    let (size, loads) = (word.field(30, 2), word.bit(22));
    let width = match (word.bit(26), size) {
        (true, _) => 4 << size,
        (false, 1) if !loads => 16,
        (false, _) => 4 << (size / 2),
    };
    let offset = word.signed(15, 7) * width;
    let both = |at: i32| {
        let first = transfer(word, 0, loads, size == 2, at);
        let second = transfer(word, 10, loads, size == 2, at + width);
        match word.register(0) == word.register(5) {
            true => (second, first),
            false => (first, second),
        }
    };
    match (word.field(23, 2), both(0), both(offset)) {
        (1, (first, second), _) => [first, second, write_back(word, offset)],
        (3, (first, second), _) => [write_back(word, offset), first, second],
        (_, _, (first, second)) => [first, second, None],
    }
}

/// ldr, str, and atomic operations
fn single(word: Word) -> Effects {
    let (size, operation) = (word.field(30, 2), word.field(22, 2));
    let is_vector = word.bit(26);
    let is_atomic = !word.bit(24) && word.bit(21) && word.field(10, 2) != 2;
    if !is_vector && !is_atomic && size == 3 && operation == 2 {
        // A prefetch.
        return [None; 3];
    }
    let loads = if is_vector {
        word.bit(22)
    } else {
        operation != 0
    };
    let at = |offset| transfer(word, 0, loads, size == 3, offset);
    if word.bit(24) {
        let scale = if is_vector && word.bit(23) { 4 } else { size };
        return [at((word.field(10, 12) << scale) as i32), None, None];
    }
    if word.bit(21) {
        let writes = !is_vector && (loads || is_atomic);
        return [clobber(word.general(0).filter(|_| writes)), None, None];
    }
    let offset = word.signed(12, 9);
    match word.field(10, 2) {
        1 => [at(0), write_back(word, offset), None],
        3 => [write_back(word, offset), at(0), None],
        _ => [at(offset), None, None],
    }
}

fn other(word: Word) -> Option<Effect> {
    let (is_wide, sets_flags) = (word.bit(31), word.bit(29));
    let factor = if word.bit(30) { -1 } else { 1 };
    let result = word.general(0);
    let result_or_sp = |sets_flags: bool| result.or((!sets_flags).then_some(SP));
    match word.0 {
        // add, sub with an immediate
        _ if is_wide && word.is(0x1f80_0000, 0x1100_0000) => Some(Effect::Copy {
            to: result_or_sp(sets_flags)?,
            from: word.register(5),
            add: i32::from(factor) * (word.field(10, 12) << (12 * word.field(22, 1))) as i32,
        }),
        // add, sub with a whole register, in the form that allows sp
        _ if word.is(0x9fe0_fc00, 0x8b20_6000) && word.register(16) != SP => Some(Effect::Add {
            to: result_or_sp(sets_flags)?,
            left: word.register(5),
            right: word.register(16),
            factor,
        }),
        _ if word.is(0x1f00_0000, 0x1100_0000) || word.is(0x1fe0_0000, 0x0b20_0000) => {
            clobber(result_or_sp(sets_flags))
        }
        // and, orr, eor with an immediate
        _ if word.is(0x1f80_0000, 0x1200_0000) => clobber(result_or_sp(word.field(29, 2) == 3)),
        // movz
        _ if word.is(0x7fe0_0000, 0x5280_0000) => Some(Effect::Constant {
            to: result?,
            value: word.field(5, 16) as i32,
        }),
        // mov
        _ if word.is(0xffe0_ffe0, 0xaa00_03e0) => Some(match (result?, word.general(16)) {
            (to, Some(from)) => Effect::Copy { to, from, add: 0 },
            (to, None) => Effect::Constant { to, value: 0 },
        }),
        // A signed pointer stands for the pointer.
        _ if word.is(0xffff_0000, 0xdac1_0000) => None,
        // SVE's addvl and addpl
        _ if word.is(0xffa0_f000, 0x0420_5000) => clobber(result_or_sp(false)),
        // A vector load or store that moves its base.
        _ if word.is(0xbe80_0000, 0x0c80_0000) => clobber(Some(word.register(5))),
        _ => clobber(result.filter(|_| writes_general_register(word))),
    }
}

fn writes_general_register(word: Word) -> bool {
    let is_arithmetic = word.is(0x1c00_0000, 0x1000_0000) || word.is(0x0e00_0000, 0x0a00_0000);
    let is_literal_load = word.is(0x3f00_0000, 0x1800_0000) && word.field(30, 2) != 3;
    let is_ordered_load = word.is(0x3f40_0000, 0x0840_0000);
    let is_from_system = word.is(0xffe0_0000, 0xd520_0000);
    let is_from_lane = word.is(0xbfe0_ec00, 0x0e00_2c00);
    let is_conversion = word.is(0x5f20_fc00, 0x1e20_0000) || word.is(0x5f20_0000, 0x1e00_0000);
    let is_from_float = is_conversion && !matches!(word.field(16, 3), 2 | 3 | 7);
    is_arithmetic
        || is_literal_load
        || is_ordered_load
        || is_from_system
        || is_from_lane
        || is_from_float
}
