//! Exact unwind rules for x86_64, from the Windows-style unwind info that images carry on Linux too.
//!
//! That info describes the prolog alone. An epilog undoes it with a fixed run of instructions,
//! so epilogs are found by searching the code for that run.

use std::ops::Range;

use crate::assembly::bytes::Reader;

const RBX: u8 = 3;
const RBP: u8 = 5;

const PUSH: u8 = 0;
const ALLOCATE_LARGE: u8 = 1;
const ALLOCATE_SMALL: u8 = 2;
const SET_FRAME: u8 = 3;
const SET_FRAME_LARGE: u8 = 11;

/// The register that a frame's end is counted from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CfaBase {
    /// DWARF register 7.
    Rsp,
    /// DWARF register 6.
    Rbp,
}

/// How to step to the caller: `cfa = base + offset` is its stack pointer, and it goes on at
/// `*(cfa - 8)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameRule {
    /// See above.
    pub base: CfaBase,
    /// See above.
    pub offset: i32,
    /// The caller's rbp is `*(cfa + rbp)`, or else still in the register.
    pub rbp: Option<i16>,
    /// The same for rbx.
    pub rbx: Option<i16>,
}

impl FrameRule {
    /// Nothing but the return address is on the stack.
    const ENTRY: Self = Self {
        base: CfaBase::Rsp,
        offset: 8,
        rbp: None,
        rbx: None,
    };
}

#[derive(Clone, Copy)]
enum Step {
    Push(u8),
    Allocate(u32),
    /// `rbp = rsp + offset`
    SetFrame(u32),
}

/// Ranges of offsets in one function's code, in rising order, and the rule for each.
pub(super) type Rules = Vec<(Range<u32>, FrameRule)>;

/// `info` starts after the byte with the version and the flags. The cold part of a function has no
/// prolog of its own.
pub(super) fn described(info: Reader<'_>, code: &[u8], cold: bool) -> Option<Rules> {
    let mut prolog = read_prolog(info)?;
    prolog.reverse();
    rules(&prolog, code, cold)
}

fn rules(prolog: &[(u8, Step)], code: &[u8], cold: bool) -> Option<Rules> {
    let size = u32::try_from(code.len()).ok()?;
    let mut rules = vec![(0, FrameRule::ENTRY)];
    let (mut rule, mut depth) = (FrameRule::ENTRY, 8i32);
    // Each push, with the rule that its pop brings back.
    let mut pushes = Vec::new();
    let (mut pushed, mut allocated) = (rule, 0);
    for &(end, step) in prolog {
        match step {
            Step::Push(register) if allocated == 0 && pushes.len() < 16 => {
                pushes.push((register, pushed));
                depth += 8;
                pushed.offset = depth;
                match register {
                    RBP => pushed.rbp = Some(-depth as i16),
                    RBX => pushed.rbx = Some(-depth as i16),
                    _ => {}
                }
                (rule.rbp, rule.rbx) = (pushed.rbp, pushed.rbx);
            }
            Step::Push(_) => return None,
            Step::Allocate(size) => {
                depth = depth.checked_add_unsigned(size)?;
                allocated += size;
            }
            Step::SetFrame(offset) => {
                rule.base = CfaBase::Rbp;
                rule.offset = depth.checked_sub_unsigned(offset)?;
            }
        }
        if rule.base == CfaBase::Rsp {
            rule.offset = depth;
        }
        if u32::from(end) < rules.last()?.0 {
            return None;
        }
        rules.push((end.into(), rule));
    }
    if cold {
        rules = vec![(0, rule)];
    }

    let epilog = Epilog::new(rule.base, allocated, pushed, &pushes);
    let mut at = rules.last()?.0 as usize;
    while let Some(start) = epilog.find(code, at) {
        let steps = epilog.rules.iter();
        rules.extend(steps.map(|&(after, rule)| ((start + after) as u32, rule)));
        // Only the first byte of the last instruction can be an instruction pointer.
        at = start + epilog.code.len() + 1;
        rules.push((at as u32, rule));
    }
    let ends = rules
        .iter()
        .skip(1)
        .map(|next| next.0.min(size))
        .chain([size]);
    let ranges = rules
        .iter()
        .zip(ends)
        .map(|(&(start, rule), end)| (start..end, rule));
    Some(ranges.filter(|(range, _)| !range.is_empty()).collect())
}

/// The steps, last first, each with the offset of its instruction's end.
fn read_prolog(mut info: Reader<'_>) -> Option<Vec<(u8, Step)>> {
    let (_prolog_size, slots, frame) = (info.u8()?, info.u8()?, info.u8()?);
    let mut codes = Reader(info.take(2 * usize::from(slots))?);
    let mut steps = Vec::new();
    while let Some([end, code]) = codes.array() {
        let step = match (code & 15, code >> 4) {
            (PUSH, register) => Step::Push(register),
            (ALLOCATE_SMALL, size) => Step::Allocate(8 * u32::from(size) + 8),
            (ALLOCATE_LARGE, 0) => Step::Allocate(8 * u32::from(codes.u16()?)),
            (ALLOCATE_LARGE, _) => Step::Allocate(codes.u32()?),
            (SET_FRAME, _) if frame & 15 == RBP => Step::SetFrame(16 * u32::from(frame >> 4)),
            (SET_FRAME_LARGE, _) if frame & 15 == RBP => {
                Step::SetFrame(codes.u32()?.checked_mul(16)?)
            }
            _ => return None,
        };
        steps.push((end, step));
    }
    Some(steps)
}

/// An epilog without its `ret` or tail call.
struct Epilog {
    code: Vec<u8>,
    /// The rule after so many bytes of it.
    rules: Vec<(usize, FrameRule)>,
}

impl Epilog {
    fn new(base: CfaBase, allocated: u32, pushed: FrameRule, pushes: &[(u8, FrameRule)]) -> Self {
        // A frame that is counted from rbp is freed in various ways, and its rule holds through them.
        let mut code = match allocated {
            _ if base == CfaBase::Rbp => Vec::new(),
            0 => Vec::new(),
            1..0x80 => vec![0x48, 0x83, 0xc4, allocated as u8],
            _ => [&[0x48, 0x81, 0xc4][..], &allocated.to_le_bytes()].concat(),
        };
        let mut rules = Vec::from_iter((!code.is_empty()).then_some((code.len(), pushed)));
        for &(register, restored) in pushes.iter().rev() {
            code.extend((register >= 8).then_some(0x41));
            code.push(0x58 + register % 8);
            rules.push((code.len(), restored));
        }
        Self { code, rules }
    }

    fn find(&self, code: &[u8], from: usize) -> Option<usize> {
        let mut at = from;
        while !self.code.is_empty() {
            at += memchr::memmem::find(code.get(at..)?, &self.code)?;
            if leaves(&code[at + self.code.len()..]) {
                return Some(at);
            }
            at += 1;
        }
        None
    }
}

/// Whether `code` starts with a return or a jump.
fn leaves(code: &[u8]) -> bool {
    match code {
        [0xc3 | 0xe9, ..] => true,
        [0xff, mode, ..] | [0x40..=0x4f, 0xff, mode, ..] => mode >> 3 & 7 == 4,
        _ => false,
    }
}
