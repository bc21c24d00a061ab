//! The signatures that say which generic method an instantiation is of.

use crate::assembly::bytes::Reader;
use crate::assembly::schema::{MEMBER_REF, METHOD_DEF};
use crate::assembly::tables::Token;

const METHOD_ARGUMENTS: u32 = 0x04;
const SLOT_FOR_TOKEN: u32 = 0x08;
const MEMBER_REF_TOKEN: u32 = 0x10;
const CONSTRAINED: u32 = 0x20;
const OWNER_TYPE: u32 = 0x40;
const OTHER_MODULE: u32 = 0x80;

const GENERIC_INSTANCE: u8 = 0x15;
const MODULE_PREFIX: u8 = 0x3f;
/// Real signatures have a few dozen.
const MOST_TYPES: usize = 1024;

/// A method, and the number of the module whose token that is; 0 is the image's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MethodReference {
    pub(super) module: u32,
    pub(super) token: Token,
}

/// Reads to the signature's end.
pub(super) fn read_method(reader: &mut Reader<'_>) -> Option<MethodReference> {
    let flags = reader
        .compressed()
        .filter(|flags| flags & SLOT_FOR_TOKEN == 0)?;
    let mut module = None;
    if flags & OTHER_MODULE != 0 {
        module = Some(reader.compressed()?);
    }
    if flags & OWNER_TYPE != 0 {
        module = module.or_else(|| module_of_type(*reader));
        skip_types(reader, 1)?;
    }
    let table = if flags & MEMBER_REF_TOKEN == 0 {
        METHOD_DEF
    } else {
        MEMBER_REF
    };
    let token = Token::new(table, reader.compressed()?);
    if flags & METHOD_ARGUMENTS != 0 {
        let count = reader.compressed()?;
        skip_types(reader, count)?;
    }
    skip_types(reader, (flags & CONSTRAINED != 0).into())?;
    let module = module.unwrap_or(0);
    Some(MethodReference { module, token })
}

fn module_of_type(mut reader: Reader<'_>) -> Option<u32> {
    (reader.u8()? == MODULE_PREFIX).then(|| reader.compressed())?
}

/// What is still to be passed over.
enum Pending {
    Types(u32),
    Arguments,
    ArrayShape,
}

/// ECMA-335 II.23.2.12, with the runtime's own additions.
fn skip_types(reader: &mut Reader<'_>, count: u32) -> Option<()> {
    use Pending::*;
    let mut pending = vec![Types(count)];
    for _ in 0..4 * MOST_TYPES {
        match pending.pop() {
            None => return Some(()),
            Some(Types(0)) => {}
            Some(Types(count)) => {
                pending.push(Types(count - 1));
                match reader.u8()? {
                    // Primitives, typed references, object and __Canon.
                    0x01..=0x0e | 0x16 | 0x18 | 0x19 | 0x1c | 0x3e => {}
                    // Pointers, references, vectors, native layouts and pins.
                    0x0f | 0x10 | 0x1d | 0x3d | 0x45 => pending.push(Types(1)),
                    // Value types, classes and generic parameters.
                    0x11..=0x13 | 0x1e | 0x3b => reader.compressed().map(drop)?,
                    // Modifiers.
                    0x1f | 0x20 | MODULE_PREFIX => {
                        reader.compressed()?;
                        pending.push(Types(1));
                    }
                    0x14 => pending.extend([ArrayShape, Types(1)]),
                    GENERIC_INSTANCE => pending.extend([Arguments, Types(1)]),
                    // Function pointers: a convention, then the result and the parameters.
                    0x1b => {
                        reader.u8()?;
                        pending.push(Types(reader.compressed()? + 1));
                    }
                    _ => return None,
                }
            }
            Some(Arguments) => pending.push(Types(reader.compressed()?)),
            Some(ArrayShape) => {
                let _rank = reader.compressed()?;
                for _sizes_then_bounds in 0..2 {
                    for _ in 0..reader.compressed().filter(|&count| count <= 32)? {
                        reader.compressed()?;
                    }
                }
            }
        }
    }
    None
}
