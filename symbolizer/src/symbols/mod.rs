//! A binary's symbol tables, sorted for lookup by address.

mod dynamic;
mod instructions;
pub(crate) mod mini;
mod plt;

use object::read::elf::{SectionHeader, Sym};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, elf};

use self::dynamic::Dynamic;
pub(crate) use self::plt::Plt;
use crate::binary::Elf;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Symbol<'a> {
    pub start: u64,
    end: u64,
    pub name: &'a [u8],
}

/// Of aliases the least is taken: the one that a programmer would have written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    lacks_size: bool,
    is_local: bool,
    /// An indirect function shares its address with the code that chooses among its versions.
    is_direct: bool,
    underscores: usize,
    length: usize,
}

pub(crate) struct SymbolTable<'a>(Vec<Symbol<'a>>);

impl<'a> SymbolTable<'a> {
    /// The functions of all `files`: a binary, and its debug file or MiniDebugInfo.
    pub fn new(files: &[Elf<'a>]) -> Self {
        let mut ranked: Vec<_> = files.iter().flat_map(functions_of).collect();
        ranked.sort_unstable_by_key(|(symbol, rank)| (symbol.start, *rank, symbol.name));
        ranked.dedup_by_key(|(symbol, _)| symbol.start);
        // A label inside a function does not start another.
        let mut covered = 0;
        ranked.retain(|(symbol, rank)| {
            covered = if rank.lacks_size { covered } else { symbol.end };
            !rank.lacks_size || symbol.start >= covered
        });
        Self(ranked.into_iter().map(|(symbol, _)| symbol).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The function that holds `address`. The space after a function's end belongs to none.
    pub fn find(&self, address: u64) -> Option<Symbol<'a>> {
        let after = self.0.partition_point(|symbol| symbol.start <= address);
        self.0[..after]
            .last()
            .copied()
            .filter(|symbol| address < symbol.end)
    }
}

fn functions_of<'a>(elf: &Elf<'a>) -> Vec<(Symbol<'a>, Rank)> {
    let endian = elf.endian();
    let mut functions = Vec::new();
    // A stripped file has lost the symbol that would end a function without a size.
    let full = elf.symbols().map(|symbol| (symbol, true));
    for (symbol, may_extend) in full.chain(elf.dynamic_symbols().map(|symbol| (symbol, false))) {
        let section = symbol
            .section_index()
            .and_then(|it| elf.section_by_index(it).ok());
        let (Ok(name), Some(section)) = (symbol.name_bytes(), section) else {
            continue;
        };
        let flags = section.elf_section_header().sh_flags(endian);
        let end = may_extend.then(|| section.address().saturating_add(section.size()));
        if flags.contains(elf::SHF_EXECINSTR) {
            functions.extend(function(symbol.elf_symbol(), name, end, endian));
        }
    }
    if let Some(dynamic) = Dynamic::of(elf).filter(|_| elf.dynamic_symbol_table().is_none()) {
        let defined = dynamic
            .symbols()
            .iter()
            .filter(|it| !it.is_undefined(endian));
        functions.extend(defined.filter_map(|it| function(it, dynamic.name(it)?, None, endian)));
    }
    functions
}

/// One without a size reaches to `unsized_end` at most.
fn function<'a>(
    symbol: &elf::Sym64<Endianness>,
    name: &'a [u8],
    unsized_end: Option<u64>,
    endian: Endianness,
) -> Option<(Symbol<'a>, Rank)> {
    let is_function = match symbol.st_type() {
        elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
        // Assembly often gives its functions no type.
        elf::STT_NOTYPE => !is_marker(name),
        _ => false,
    };
    if !is_function || name.is_empty() {
        return None;
    }
    let (start, size) = (symbol.st_value(endian), symbol.st_size(endian));
    let end = match size {
        0 => unsized_end?,
        _ => start.saturating_add(size),
    };
    let rank = Rank {
        lacks_size: size == 0,
        is_local: symbol.is_local(),
        is_direct: symbol.st_type() != elf::STT_GNU_IFUNC,
        underscores: name.iter().take_while(|&&byte| byte == b'_').count(),
        length: name.len(),
    };
    Some((Symbol { start, end, name }, rank))
}

/// An assembler's local label, or aarch64's `$x` or `$d`, which say that code or data follows.
pub(crate) fn is_marker(name: &[u8]) -> bool {
    name.starts_with(b"$") || name.starts_with(b".L")
}
