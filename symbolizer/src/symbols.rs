//! An ELF symbol table, sorted for lookup by address.

use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use crate::binary::Elf;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Symbol<'a> {
    pub start: u64,
    end: u64,
    pub name: &'a [u8],
}

pub(crate) struct SymbolTable<'a>(Vec<Symbol<'a>>);

impl<'a> SymbolTable<'a> {
    /// The functions of all `files`, which are a binary and its debug file.
    pub fn new<'f>(files: impl Iterator<Item = &'f Elf<'a>>) -> Self
    where
        'a: 'f,
    {
        let mut ranked = Vec::new();
        for elf in files {
            // A stripped file has lost the symbol that would end a function without a size.
            let full = elf.symbols().map(|symbol| (symbol, true));
            for (symbol, may_extend) in
                full.chain(elf.dynamic_symbols().map(|symbol| (symbol, false)))
            {
                let (Ok(name), Some(section)) = (symbol.name_bytes(), symbol.section_index())
                else {
                    continue;
                };
                let unsized_ = symbol.size() == 0;
                let section = elf.section_by_index(section).ok();
                // Assembly often gives its functions no type.
                let is_label = symbol.kind() == SymbolKind::Unknown
                    && section
                        .as_ref()
                        .is_some_and(|it| it.kind() == SectionKind::Text)
                    && !name.starts_with(b"$")
                    && !name.starts_with(b".L");
                let is_code = symbol.kind() == SymbolKind::Text || is_label;
                if !is_code || name.is_empty() || unsized_ && !may_extend {
                    continue;
                }
                let start = symbol.address();
                let end = match section {
                    Some(section) if unsized_ => section.address().saturating_add(section.size()),
                    _ => start.saturating_add(symbol.size()),
                };
                // Of aliases, the one that a programmer would have written.
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                let rank = (unsized_, symbol.is_local(), underscores, name.len());
                ranked.push((Symbol { start, end, name }, rank));
            }
        }
        ranked.sort_unstable_by_key(|(symbol, rank)| (symbol.start, *rank, symbol.name));
        ranked.dedup_by_key(|(symbol, _)| symbol.start);
        // A label inside a function does not start another.
        let mut covered = 0;
        ranked.retain(|&(symbol, (unsized_, ..))| {
            covered = if unsized_ { covered } else { symbol.end };
            !unsized_ || symbol.start >= covered
        });
        Self(ranked.into_iter().map(|(symbol, _)| symbol).collect())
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
