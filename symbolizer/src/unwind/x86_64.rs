//! One row of DWARF call frame information to one rule.

use gimli::{
    CfaRule, EhFrame, Encoding, Format, Operation, RegisterRule, UnwindExpression, UnwindTableRow,
    X86_64,
};

use super::{Cfa, Reader, Register, Rule, Saved};

type Section<'a> = EhFrame<Reader<'a>>;

const SP: Register = Register(X86_64::RSP.0 as u8);

/// The frame of a function that has pushed `bytes` and has saved no register.
pub(super) const fn pushed(bytes: i32) -> Rule {
    plain(Cfa::Offset(SP, 8 + bytes))
}

pub(super) const fn plain(cfa: Cfa) -> Rule {
    Rule::Frame {
        cfa,
        return_address: Saved::AtCfa(-8),
        frame_pointer: Saved::Unchanged,
        base_pointer: Saved::Unchanged,
    }
}

pub(super) fn rule(row: &UnwindTableRow<usize>, section: &Section<'_>) -> Rule {
    if row.register(X86_64::RA) == Some(RegisterRule::Undefined) {
        return Rule::Root;
    }
    let saved = |register| saved(row.register(register), section).unwrap_or(Saved::Lost);
    match (cfa(row.cfa(), section), saved(X86_64::RA)) {
        (None, _) | (_, Saved::Unchanged | Saved::Lost) => Rule::Unsupported,
        (Some(cfa), return_address) => Rule::Frame {
            cfa,
            return_address,
            frame_pointer: saved(X86_64::RBP),
            base_pointer: saved(X86_64::RBX),
        },
    }
}

fn general(register: gimli::Register) -> Option<Register> {
    (register.0 < 16).then_some(Register(register.0 as u8))
}

fn cfa(rule: &CfaRule<usize>, section: &Section<'_>) -> Option<Cfa> {
    use Operation::{And, Deref, Ge, Plus, PlusConstant, RegisterOffset, Shl, UnsignedConstant};

    let expression = match rule {
        &CfaRule::RegisterAndOffset { register, offset } => {
            return Some(Cfa::Offset(general(register)?, offset.try_into().ok()?));
        }
        CfaRule::Expression(expression) => operations(expression, section)?,
    };
    match expression[..] {
        [
            RegisterOffset {
                register, offset, ..
            },
            Deref { size: 8, .. },
            ref rest @ ..,
        ] => {
            let addend = match *rest {
                [] => 0,
                [PlusConstant { value }] => value.try_into().ok()?,
                _ => return None,
            };
            Some(Cfa::Saved(
                general(register)?,
                offset.try_into().ok()?,
                addend,
            ))
        }
        [
            RegisterOffset {
                register: X86_64::RSP,
                offset: 8,
                ..
            },
            RegisterOffset {
                register: X86_64::RA,
                offset: 0,
                ..
            },
            UnsignedConstant { value: 15 },
            And,
            UnsignedConstant { value: threshold },
            Ge,
            UnsignedConstant { value: 3 },
            Shl,
            Plus,
        ] => Some(Cfa::Plt(threshold.try_into().ok()?)),
        _ => None,
    }
}

fn saved(rule: Option<RegisterRule<usize>>, section: &Section<'_>) -> Option<Saved> {
    match rule.unwrap_or(RegisterRule::SameValue) {
        RegisterRule::SameValue => Some(Saved::Unchanged),
        RegisterRule::Offset(offset) => offset.try_into().ok().map(Saved::AtCfa),
        RegisterRule::Register(other) => general(other).map(Saved::InRegister),
        RegisterRule::Expression(expression) => match operations(&expression, section)?[..] {
            [
                Operation::RegisterOffset {
                    register: X86_64::RBP,
                    offset,
                    ..
                },
            ] => offset.try_into().ok().map(Saved::AtFramePointer),
            _ => None,
        },
        _ => None,
    }
}

fn operations<'a>(
    expression: &UnwindExpression<usize>,
    section: &Section<'a>,
) -> Option<Vec<Operation<Reader<'a>>>> {
    let encoding = Encoding {
        address_size: 8,
        format: Format::Dwarf32,
        version: 4,
    };
    let mut operations = expression.get(section).ok()?.operations(encoding);
    std::iter::from_fn(|| operations.next().transpose())
        .collect::<Result<_, _>>()
        .ok()
}
