//! A method's IL: ECMA-335 II.25.4 and III.

use std::ops::Range;

use super::bytes::Reader;
use super::tables::Token;

/// A position in a method's IL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IlOffset(pub u32);

/// The instructions that finding an await needs to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Instruction {
    Constant(i32),
    /// Leaves the top of the stack as it was, in the pair `dup`, `stloc`.
    Duplicate,
    StoreLocal,
    StoreField(Token),
    Call(Token),
    Pop,
    Other,
}

/// Where control goes after an instruction, unless it throws.
#[derive(Clone, Debug)]
pub(super) struct Flow {
    pub(super) falls_through: bool,
    pub(super) targets: Vec<u32>,
}

/// A `try` block with one of its handlers.
#[derive(Clone, Debug)]
pub(super) struct Clause {
    pub(super) protected: Range<u32>,
    pub(super) handler: Range<u32>,
}

pub(super) struct Body<'a> {
    code: &'a [u8],
    pub(super) clauses: Vec<Clause>,
}

impl<'a> Body<'a> {
    pub(super) fn parse(mut reader: Reader<'a>) -> Option<Self> {
        const TINY: u8 = 2;
        const FAT: u8 = 3;
        const MORE_SECTIONS: u8 = 8;
        let first = reader.u8()?;
        let mut clauses = Vec::new();
        let code = match first & 3 {
            TINY => reader.take(usize::from(first >> 2))?,
            FAT => {
                reader.take(3)?;
                let (size, _locals) = (reader.u32()? as usize, reader.u32()?);
                let code = reader.take(size)?;
                if first & MORE_SECTIONS != 0 {
                    reader.take(size.wrapping_neg() % 4)?;
                    clauses = read_clauses(reader)?;
                }
                code
            }
            _ => return None,
        };
        Some(Self { code, clauses })
    }

    pub(super) fn size(&self) -> usize {
        self.code.len()
    }

    /// Ends early at an instruction that is cut off.
    pub(super) fn instructions(&self) -> impl Iterator<Item = (IlOffset, Instruction)> {
        let mut reader = Reader(self.code);
        std::iter::from_fn(move || {
            let offset = IlOffset((self.code.len() - reader.0.len()) as u32);
            Some((offset, read_instruction(&mut reader)?))
        })
    }

    /// The flow of the instruction at `offset`. `None` if it is cut off or jumps before the start.
    pub(super) fn flow(&self, offset: IlOffset) -> Option<Flow> {
        let mut reader = Reader(self.code.get(offset.0 as usize..)?);
        let opcode = reader.u8()?;
        let distances: Vec<i32> = match opcode {
            0x2b..=0x37 | 0xde => vec![(reader.u8()? as i8).into()],
            0x38..=0x44 | 0xdd => vec![reader.u32()? as i32],
            0x45 => (0..reader.u32()?)
                .map(|_| Some(reader.u32()? as i32))
                .collect::<Option<_>>()?,
            _ => Vec::new(),
        };
        let next = (self.code.len() - reader.0.len()) as u32;
        let targets = distances.into_iter().map(|it| next.checked_add_signed(it));
        // jmp, ret, br, throw, endfinally and leave; then endfilter and rethrow.
        let ends = matches!(opcode, 0x27 | 0x2a | 0x2b | 0x38 | 0x7a | 0xdc..=0xde)
            || opcode == 0xfe && matches!(reader.u8()?, 0x11 | 0x1a);
        Some(Flow {
            falls_through: !ends,
            targets: targets.collect::<Option<_>>()?,
        })
    }
}

fn read_clauses(mut reader: Reader<'_>) -> Option<Vec<Clause>> {
    const FAT: u8 = 0x40;
    let (kind, size) = (reader.u8()?, reader.sized(3)?);
    let (count, offset_size, length_size) = match kind & FAT {
        0 => ((size & 0xff) / 12, 2, 1),
        _ => (size / 24, 4, 4),
    };
    let clauses = (0..count).map(|_| {
        let _flags = reader.sized(offset_size)?;
        let mut range = || {
            let start = reader.sized(offset_size)?;
            Some(start..start.checked_add(reader.sized(length_size)?)?)
        };
        let (protected, handler) = (range()?, range()?);
        let _caught = reader.u32()?;
        Some(Clause { protected, handler })
    });
    clauses.collect()
}

fn read_instruction(reader: &mut Reader<'_>) -> Option<Instruction> {
    use Instruction::*;
    let (operand, instruction) = match reader.u8()? {
        0x0a..=0x0d => (0, StoreLocal),
        0x13 => (1, StoreLocal),
        code @ 0x15..=0x1e => (0, Constant(i32::from(code) - 0x16)),
        0x1f => (0, Constant((reader.u8()? as i8).into())),
        0x20 => (0, Constant(reader.u32()? as i32)),
        0x25 => (0, Duplicate),
        0x26 => (0, Pop),
        0x28 | 0x6f => (0, Call(Token(reader.u32()?))),
        0x7d => (0, StoreField(Token(reader.u32()?))),
        // switch
        0x45 => (reader.u32()? as usize * 4, Other),
        // Short forms of variables, branches and leave.
        0x0e..=0x12 | 0x2b..=0x37 | 0xde => (1, Other),
        // ldc.i8 and ldc.r8
        0x21 | 0x23 => (8, Other),
        // ldc.r4, long branches and leave.
        0x22 | 0x38..=0x44 | 0xdd => (4, Other),
        // The others that take a token.
        0x27 | 0x29 | 0x70..=0x75 | 0x79 | 0x7b | 0x7c | 0x7e..=0x81 | 0x8c | 0x8d | 0x8f => {
            (4, Other)
        }
        0xa3..=0xa5 | 0xc2 | 0xc6 | 0xd0 => (4, Other),
        0xfe => match reader.u8()? {
            0x0e => (2, StoreLocal),
            0x09..=0x0d => (2, Other),
            0x06 | 0x07 | 0x15 | 0x16 | 0x1c => (4, Other),
            0x12 | 0x19 => (1, Other),
            _ => (0, Other),
        },
        _ => (0, Other),
    };
    reader.take(operand)?;
    Some(instruction)
}
