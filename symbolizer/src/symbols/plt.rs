//! Names PLT entries. Linkers differ in their order and size, so an entry is decoded: it jumps
//! through a slot, and the slot's relocation names the function.

use std::cell::OnceCell;
use std::ops::Range;

use object::elf::{self, Rela64};
use object::read::elf::{Rela, SectionHeader};
use object::{Architecture, Endianness, Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::SymbolTable;
use super::dynamic::Dynamic;
use super::instructions::{aarch64_plt_slot, x86_64_plt_slot};
use crate::Binary;
use crate::binary::Elf;

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
/// The code that the entries share, which calls the dynamic linker.
const SHARED_CODE: &str = ".plt";
/// Linkers load two tables of relocations; a hostile file can list one thousands of times.
const MOST_TABLES: usize = 4;

enum Callee<'a> {
    Named(&'a [u8]),
    /// Chosen at run time, by the function at this address.
    Indirect(u64),
}

/// The PLTs of one binary.
pub(crate) struct Plt<'a> {
    binary: &'a Binary,
    slot_of: fn(&Binary, u64) -> Option<u64>,
    /// `None` without section headers.
    sections: Option<Vec<Range<u64>>>,
    /// By the address of their slot. A large binary has millions of relocations, so they wait.
    callees: OnceCell<FxHashMap<u64, Callee<'a>>>,
}

impl<'a> Plt<'a> {
    /// `files` are `binary` and its debug file.
    pub fn new(binary: &'a Binary, files: &[Elf<'a>]) -> Option<Self> {
        let with_sections = files.iter().find(|elf| elf.sections().next().is_some());
        let ranges = |elf: &Elf<'a>| {
            (elf.sections())
                .filter(|section| section.name().is_ok_and(|name| SECTIONS.contains(&name)))
                .map(|it| it.address()..it.address().saturating_add(it.size()))
                .collect()
        };
        Some(Self {
            binary,
            slot_of: match files.first()?.architecture() {
                Architecture::X86_64 => x86_64_plt_slot,
                Architecture::Aarch64 => aarch64_plt_slot,
                _ => return None,
            },
            sections: with_sections.map(ranges),
            callees: OnceCell::new(),
        })
    }

    /// `function@plt`, if `address` is in a PLT.
    pub fn name(&self, address: u64, symbols: &SymbolTable<'a>) -> Option<String> {
        let entry = || {
            Some(format!(
                "{}@plt",
                String::from_utf8_lossy(self.callee(address, symbols)?)
            ))
        };
        match &self.sections {
            Some(sections) => (sections.iter().any(|it| it.contains(&address)))
                .then(|| entry().unwrap_or_else(|| SHARED_CODE.into())),
            None if symbols.find(address).is_none() => entry(),
            None => None,
        }
    }

    fn callee(&self, address: u64, symbols: &SymbolTable<'a>) -> Option<&'a [u8]> {
        let slot = (self.slot_of)(self.binary, address)?;
        let all = || {
            self.binary
                .elf()
                .map(|elf| callees(&elf))
                .unwrap_or_default()
        };
        match *self.callees.get_or_init(all).get(&slot)? {
            Callee::Named(name) => Some(name),
            Callee::Indirect(chooser) => {
                let symbol = symbols.find(chooser).filter(|it| it.start == chooser);
                Some(symbol?.name)
            }
        }
    }
}

fn callees<'a>(elf: &Elf<'a>) -> FxHashMap<u64, Callee<'a>> {
    let (endian, dynamic) = (elf.endian(), Dynamic::of(elf));
    let sections = elf.elf_section_table().iter();
    let loaded = sections.filter(|it| it.sh_flags(endian).contains(elf::SHF_ALLOC));
    // These also have the slots that other code shares, and those of a static program.
    let mut tables: Vec<_> = loaded
        .filter_map(|it| Some(it.rela(endian, elf.data()).ok()??.0))
        .take(MOST_TABLES)
        .collect();
    tables.extend(dynamic.as_ref().and_then(Dynamic::plt_relocations));
    let (slots, indirect) = match elf.architecture() {
        Architecture::Aarch64 => (
            [elf::R_AARCH64_JUMP_SLOT, elf::R_AARCH64_GLOB_DAT],
            elf::R_AARCH64_IRELATIVE,
        ),
        _ => (
            [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT],
            elf::R_X86_64_IRELATIVE,
        ),
    };
    let callee = |relocation: &Rela64<Endianness>| {
        let callee = match relocation.r_type(endian, false) {
            kind if kind == indirect => Callee::Indirect(relocation.r_addend(endian) as u64),
            kind if slots.contains(&kind) => Callee::Named(
                dynamic
                    .as_ref()?
                    .name_by_index(relocation.r_sym(endian, false))?,
            ),
            _ => return None,
        };
        Some((Rela::r_offset(relocation, endian), callee))
    };
    tables.into_iter().flatten().filter_map(callee).collect()
}
