//! Symbols and relocations as the dynamic linker finds them, which needs no section headers.

use object::elf::{self, DynamicTag, FileHeader64, Rela64, Sym64};
use object::read::elf::{Dyn, GnuHashTable, HashTable, ProgramHeader, Sym};
use object::{Endianness, Object, ObjectSegment, Pod, StringTable};

use crate::binary::Elf;

type Header = FileHeader64<Endianness>;

/// A binary's dynamic segment.
pub(super) struct Dynamic<'a, 'f> {
    elf: &'f Elf<'a>,
    entries: &'a [elf::Dyn64<Endianness>],
    /// Goes on to the end of its segment: no entry gives its length.
    symbols: &'a [Sym64<Endianness>],
    pub names: StringTable<'a>,
}

impl<'a, 'f> Dynamic<'a, 'f> {
    pub fn of(elf: &'f Elf<'a>) -> Option<Self> {
        let mut segments = elf.elf_program_headers().iter();
        let mut dynamic = Self {
            entries: segments.find_map(|it| it.dynamic(elf.endian(), elf.data()).ok()?)?,
            symbols: &[],
            names: StringTable::default(),
            elf,
        };
        dynamic.symbols = as_many_as_fit(dynamic.bytes(elf::DT_SYMTAB)?);
        dynamic.names = StringTable::new(dynamic.bytes(elf::DT_STRTAB)?);
        Some(dynamic)
    }

    /// All that are exported, and perhaps others.
    pub fn symbols(&self) -> &'a [Sym64<Endianness>] {
        let endian = self.elf.endian();
        let gnu = || {
            let table = GnuHashTable::<Header>::parse(endian, self.bytes(elf::DT_GNU_HASH)?);
            table.ok()?.symbol_table_length(endian)
        };
        let classic = || {
            let table = HashTable::<Header>::parse(endian, self.bytes(elf::DT_HASH)?);
            Some(table.ok()?.symbol_table_length())
        };
        let count = gnu().or_else(classic).unwrap_or(0);
        self.symbols.get(..count as usize).unwrap_or_default()
    }

    fn name(&self, symbol: &Sym64<Endianness>) -> Option<&'a [u8]> {
        symbol.name(self.elf.endian(), self.names).ok()
    }

    pub fn name_by_index(&self, index: u32) -> Option<&'a [u8]> {
        self.name(self.symbols.get(index as usize)?)
    }

    /// The relocations of the slots that only the PLT uses.
    pub fn plt_relocations(&self) -> Option<&'a [Rela64<Endianness>]> {
        let length = self.value(elf::DT_PLTRELSZ)? as usize;
        Some(as_many_as_fit(self.bytes(elf::DT_JMPREL)?.get(..length)?))
    }

    fn value(&self, tag: DynamicTag) -> Option<u64> {
        let endian = self.elf.endian();
        let entry = self.entries.iter().find(|it| it.d_tag(endian) == tag);
        Some(entry?.d_val(endian))
    }

    /// From the address that `tag` gives to the end of its segment.
    fn bytes(&self, tag: DynamicTag) -> Option<&'a [u8]> {
        let address = self.value(tag)?;
        self.elf.segments().find_map(|segment| {
            let within = address.checked_sub(segment.address())?;
            let rest = segment.data().ok()?.get(within as usize..);
            rest.filter(|rest| !rest.is_empty())
        })
    }
}

fn as_many_as_fit<T: Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(all, _)| all)
}
