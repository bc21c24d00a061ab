//! Picks the few types that the programs use out of the kernel's BTF. To parse all of it would take
//! more memory than the rest of a recording. `Documentation/bpf/btf.rst` gives the format.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;

use zerocopy::{FromBytes, Immutable, IntoBytes};

const MAGIC: u16 = 0xeb9f;
const TYPE_WORDS: usize = 3;

const INTEGER: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const WIDE_ENUM: u32 = 19;

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Header {
    magic: u16,
    version: u8,
    flags: u8,
    bytes: u32,
    types_at: u32,
    type_bytes: u32,
    names_at: u32,
    name_bytes: u32,
}

/// A file of BTF.
pub struct Types<'a> {
    words: &'a [u32],
    names: &'a [u8],
    /// Where each type starts in `words`, from number 1 on, and where the last one ends.
    starts: Vec<u32>,
}

fn kind(words: &[u32]) -> u32 {
    words[1] >> 24 & 31
}

impl<'a> Types<'a> {
    /// `None` if `bytes` is not BTF, or has a kind of type whose length is unknown.
    pub fn index(bytes: &'a [u8]) -> Option<Self> {
        let (header, _) = Header::read_from_prefix(bytes).ok()?;
        let body = (header.magic == MAGIC).then_some(bytes.get(header.bytes as usize..)?)?;
        let part = |at: u32, length: u32| body.get(at as usize..)?.get(..length as usize);
        let words = <[u32]>::ref_from_bytes(part(header.types_at, header.type_bytes)?).ok()?;
        let (mut starts, mut at) = (vec![0], 0);
        while at < words.len() {
            let head = words.get(at..at + TYPE_WORDS)?;
            let items = head[1] as usize & 0xffff;
            at += TYPE_WORDS;
            at += match kind(head) {
                INTEGER | VARIABLE | DECLARATION_TAG => 1,
                ARRAY => 3,
                STRUCT | UNION | SECTION | WIDE_ENUM => 3 * items,
                ENUM | PROTOTYPE => 2 * items,
                POINTER | FORWARD..=FUNCTION | FLOAT | TYPE_TAG => 0,
                _ => return None,
            };
            starts.push(at as u32);
        }
        (at == words.len()).then_some(Self {
            words,
            names: part(header.names_at, header.name_bytes)?,
            starts,
        })
    }

    fn get(&self, number: u32) -> Option<&'a [u32]> {
        let end = *self.starts.get(number as usize)?;
        let start = self.starts[number.checked_sub(1)? as usize];
        Some(&self.words[start as usize..end as usize])
    }

    fn name(&self, at: u32) -> &'a CStr {
        let rest = self.names.get(at as usize..).unwrap_or_default();
        CStr::from_bytes_until_nul(rest).unwrap_or_default()
    }

    /// The number and name of each type of this kind that has a name.
    fn named(&self, wanted: u32) -> impl Iterator<Item = (u32, &'a CStr)> {
        (1..self.starts.len() as u32).filter_map(move |number| {
            let words = self.get(number)?;
            (kind(words) == wanted && words[0] != 0).then(|| (number, self.name(words[0])))
        })
    }

    pub fn function(&self, name: &CStr) -> Option<u32> {
        let found = self.named(FUNCTION).find(|&(_, own)| own == name);
        found.map(|(number, _)| number)
    }

    /// A file with the structures that `other` names too, and all that they contain. Its pointers
    /// lead nowhere: a relocation never follows one.
    pub fn shared_with(&self, other: &Types<'_>) -> Vec<u8> {
        let wanted: HashSet<_> = other.named(STRUCT).map(|(_, name)| name).collect();
        let mut kept = Kept::default();
        for (number, _) in self.named(STRUCT).filter(|(_, it)| wanted.contains(it)) {
            kept.number(number);
        }
        let (mut words, mut names, mut done) = (Vec::<u32>::new(), vec![0], 0);
        let mut rename = |at: &mut u32| {
            if *at != 0 {
                let name = self.name(std::mem::replace(at, names.len() as u32));
                names.extend(name.to_bytes_with_nul());
            }
        };
        while let Some(original) = kept.order.get(done).and_then(|&it| self.get(it)) {
            let start = words.len();
            words.extend(original);
            let (head, items) = words[start..].split_at_mut(TYPE_WORDS);
            rename(&mut head[0]);
            match kind(head) {
                POINTER => head[2] = 0,
                TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG => head[2] = kept.number(head[2]),
                ARRAY => (items[0], items[1]) = (kept.number(items[0]), kept.number(items[1])),
                STRUCT | UNION => items.chunks_exact_mut(3).for_each(|member| {
                    rename(&mut member[0]);
                    member[1] = kept.number(member[1]);
                }),
                ENUM => items.iter_mut().step_by(2).for_each(&mut rename),
                WIDE_ENUM => items.iter_mut().step_by(3).for_each(&mut rename),
                _ => {}
            }
            done += 1;
        }
        let type_bytes = words.as_bytes().len() as u32;
        let header = Header {
            magic: MAGIC,
            version: 1,
            flags: 0,
            bytes: size_of::<Header>() as u32,
            types_at: 0,
            type_bytes,
            names_at: type_bytes,
            name_bytes: names.len() as u32,
        };
        [header.as_bytes(), words.as_bytes(), &names].concat()
    }
}

/// The types that go into the new file, by their old numbers.
#[derive(Default)]
struct Kept {
    order: Vec<u32>,
    numbers: HashMap<u32, u32>,
}

impl Kept {
    /// Its new number. 0 is `void` in both.
    fn number(&mut self, old: u32) -> u32 {
        if old == 0 {
            return 0;
        }
        *self.numbers.entry(old).or_insert_with(|| {
            self.order.push(old);
            self.order.len() as u32
        })
    }
}

#[cfg(test)]
mod tests {
    use aya::{Btf, Endianness};
    use aya_obj::Object;

    use super::*;

    #[test]
    fn the_picked_types_relocate_as_all_do() {
        let relocated = |types: &[u8]| {
            let mut object = Object::parse(crate::OBJECT).unwrap();
            let types = Btf::parse(types, Endianness::default()).unwrap();
            object.relocate_btf(&types).unwrap();
            let code = object.functions.values().flat_map(|it| &it.instructions);
            code.map(|it| (it.code, it.off, it.imm)).collect::<Vec<_>>()
        };
        let all = std::fs::read(super::super::KERNEL_TYPES).unwrap();
        let own = Object::parse(crate::OBJECT)
            .unwrap()
            .btf
            .unwrap()
            .to_bytes();
        let picked = (Types::index(&all).unwrap()).shared_with(&Types::index(&own).unwrap());
        assert!(picked.len() < all.len() / 20);
        assert!(relocated(&picked) == relocated(&all));
        assert!(relocated(&picked) != relocated(&own));
        assert!(Types::index(&all[..all.len() / 2]).is_none());
    }
}
