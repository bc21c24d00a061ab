//! One row of DWARF call frame information to one rule.

use gimli::{
    CfaRule, Encoding, Format, Operation, RegisterRule, UnwindExpression, UnwindSection,
    UnwindTableRow, X86_64,
};

use super::cfi::Reader;
use super::{Cfa, Machine, Register, Rule, Saved};

/// `returns_by` is the register that the row's function names for its return address.
pub(super) fn rule<'a>(
    row: &UnwindTableRow<usize>,
    returns_by: gimli::Register,
    section: &impl UnwindSection<Reader<'a>>,
    machine: Machine,
) -> Rule {
    if row.register(returns_by) == Some(RegisterRule::Undefined) {
        return Rule::Root;
    }
    let saved = |register| saved(row.register(register), section, machine).unwrap_or(Saved::Lost);
    let return_address = match saved(returns_by) {
        Saved::Unchanged => machine.general(returns_by).map(Saved::InRegister),
        Saved::Lost => None,
        elsewhere => Some(elsewhere),
    };
    let dwarf = |Register(number)| gimli::Register(number.into());
    match (cfa(row.cfa(), section, machine), return_address) {
        (Some(cfa), Some(return_address)) => Rule::Frame {
            cfa,
            return_address,
            frame_pointer: saved(dwarf(machine.frame_pointer())),
            spare: saved(dwarf(machine.spare())),
        },
        _ => Rule::Unsupported,
    }
}

fn cfa<'a>(
    rule: &CfaRule<usize>,
    section: &impl UnwindSection<Reader<'a>>,
    machine: Machine,
) -> Option<Cfa> {
    use Operation::{And, Deref, Ge, Plus, PlusConstant, RegisterOffset, Shl, UnsignedConstant};

    let expression = match rule {
        &CfaRule::RegisterAndOffset { register, offset } => {
            return Some(Cfa::Offset(
                machine.general(register)?,
                offset.try_into().ok()?,
            ));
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
                machine.general(register)?,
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
        ] if machine == Machine::X86_64 => Some(Cfa::Plt(threshold.try_into().ok()?)),
        _ => None,
    }
}

fn saved<'a>(
    rule: Option<RegisterRule<usize>>,
    section: &impl UnwindSection<Reader<'a>>,
    machine: Machine,
) -> Option<Saved> {
    match rule.unwrap_or(RegisterRule::SameValue) {
        RegisterRule::SameValue => Some(Saved::Unchanged),
        RegisterRule::Offset(offset) => offset.try_into().ok().map(Saved::AtCfa),
        RegisterRule::Register(other) => machine.general(other).map(Saved::InRegister),
        RegisterRule::Expression(expression) => match operations(&expression, section)?[..] {
            [
                Operation::RegisterOffset {
                    register, offset, ..
                },
            ] if machine.general(register) == Some(machine.frame_pointer()) => {
                offset.try_into().ok().map(Saved::AtFramePointer)
            }
            _ => None,
        },
        _ => None,
    }
}

fn operations<'a>(
    expression: &UnwindExpression<usize>,
    section: &impl UnwindSection<Reader<'a>>,
) -> Option<Vec<Operation<Reader<'a>>>> {
    let encoding = Encoding {
        address_size: 8,
        format: Format::Dwarf32,
        version: 4,
    };
    let mut operations = expression.get(section).ok()?.operations(encoding);
    std::iter::from_fn(|| operations.next().transpose())
        // More than any that is understood. Each row can have the same long one.
        .take(16)
        .collect::<Result<_, _>>()
        .ok()
}
