//! A binary's symbol tables, sorted for lookup by address.

mod dynamic;
mod instructions;
pub(crate) mod mini;
mod plt;

use object::read::elf::{SectionHeader, Sym};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, StringTable, elf};

use self::dynamic::Dynamic;
pub(crate) use self::plt::Plt;
use crate::binary::Elf;
use crate::resident;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Symbol<'a> {
    pub start: u64,
    pub name: &'a [u8],
}

/// Its name is read only when it is needed: the names of a large binary fill many pages.
#[derive(Clone, Copy)]
struct Function {
    start: u64,
    length: u32,
    /// An offset in the names of that `table`.
    name: u32,
    table: u8,
    rank: Rank,
}

/// Of aliases the least is taken: the one that a programmer would have written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    lacks_size: bool,
    is_local: bool,
    /// An indirect function shares its address with the code that chooses among its versions.
    is_direct: bool,
}

#[derive(Default)]
pub(crate) struct SymbolTable<'a> {
    functions: Vec<Function>,
    names: Vec<StringTable<'a>>,
}

impl<'a> SymbolTable<'a> {
    /// The functions of all `files`: a binary, and its debug file or MiniDebugInfo.
    pub fn new(files: &[Elf<'a>]) -> Self {
        let mut table = Self::default();
        files.iter().for_each(|elf| table.add_file(elf));
        let mut functions = std::mem::take(&mut table.functions);
        functions.sort_unstable_by_key(|function| (function.start, function.rank));
        let plainness = |function: &Function| {
            let name = table.name(function)?;
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            Some((underscores, name.len(), name))
        };
        functions.dedup_by(|alias, kept| {
            let is_alias = alias.start == kept.start;
            if is_alias && alias.rank == kept.rank && plainness(alias) < plainness(kept) {
                *kept = *alias;
            }
            is_alias
        });
        // A label inside a function does not start another.
        let mut covered = 0;
        functions.retain(|function| {
            if !function.rank.lacks_size {
                covered = function.start.saturating_add(function.length.into());
            }
            !function.rank.lacks_size || function.start >= covered
        });
        functions.shrink_to_fit();
        Self { functions, ..table }
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    /// The function that holds `address`. The space after a function's end belongs to none.
    pub fn find(&self, address: u64) -> Option<Symbol<'a>> {
        let after = self.functions.partition_point(|it| it.start <= address);
        let function = self.functions[..after].last();
        let function = function.filter(|it| address - it.start < it.length.into())?;
        Some(Symbol {
            start: function.start,
            name: self.name(function)?,
        })
    }

    fn name(&self, function: &Function) -> Option<&'a [u8]> {
        resident::note(resident::ONE_READ);
        let name = self.names[usize::from(function.table)].get(function.name);
        name.ok().filter(|name| !name.is_empty())
    }

    fn add_file(&mut self, elf: &Elf<'a>) {
        let endian = elf.endian();
        // A stripped file has lost the symbol that would end a function without a size.
        for (symbols, table, may_extend) in [
            (elf.symbols(), elf.elf_symbol_table(), true),
            (elf.dynamic_symbols(), elf.elf_dynamic_symbol_table(), false),
        ] {
            self.names.push(table.strings());
            let mut scan = resident::Scan::default();
            for symbol in symbols {
                scan.reach(symbol.index().0 * size_of::<elf::Sym64<Endianness>>());
                let section = symbol.section_index();
                let Some(section) = section.and_then(|it| elf.section_by_index(it).ok()) else {
                    continue;
                };
                let flags = section.elf_section_header().sh_flags(endian);
                let end = may_extend.then(|| section.address().saturating_add(section.size()));
                if flags.contains(elf::SHF_EXECINSTR) {
                    self.add(symbol.elf_symbol(), end, endian);
                }
            }
        }
        if let Some(dynamic) = Dynamic::of(elf).filter(|_| elf.dynamic_symbol_table().is_none()) {
            self.names.push(dynamic.names);
            let symbols = dynamic.symbols().iter();
            for symbol in symbols.filter(|it| !it.is_undefined(endian)) {
                self.add(symbol, None, endian);
            }
        }
    }

    /// A symbol of the last table. One without a size reaches to `unsized_end` at most.
    fn add(
        &mut self,
        symbol: &elf::Sym64<Endianness>,
        unsized_end: Option<u64>,
        endian: Endianness,
    ) {
        let (start, size) = (symbol.st_value(endian), symbol.st_size(endian));
        let length = match size {
            0 => unsized_end.map(|end| end.saturating_sub(start)),
            _ => Some(size),
        };
        let Some(length) = length else { return };
        let function = Function {
            start,
            length: length.try_into().unwrap_or(u32::MAX),
            name: symbol.st_name(endian),
            table: self.names.len() as u8 - 1,
            rank: Rank {
                lacks_size: size == 0,
                is_local: symbol.is_local(),
                is_direct: symbol.st_type() != elf::STT_GNU_IFUNC,
            },
        };
        let is_function = match symbol.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => function.name != 0,
            // Assembly often gives its functions no type.
            elf::STT_NOTYPE => self.name(&function).is_some_and(|name| !is_marker(name)),
            _ => false,
        };
        self.functions.extend(is_function.then_some(function));
    }
}

/// An assembler's local label, or aarch64's `$x` or `$d`, which say that code or data follows.
pub(crate) fn is_marker(name: &[u8]) -> bool {
    name.starts_with(b"$") || name.starts_with(b".L")
}
