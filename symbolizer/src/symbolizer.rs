//! From a place in a binary to functions, files and lines.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection};
use typed_arena::Arena;

use crate::binary::Elf;
use crate::symbols::SymbolTable;
use crate::{Binary, FileOffset, Files, bare_rust, debug_file, demangle};

type Dwarf<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

/// One function at an address. Calls that were inlined give several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFrame {
    /// The name as the file has it; see [`FunctionName`](crate::FunctionName).
    pub symbol: Option<String>,
    /// The source file.
    pub file: Option<String>,
    /// The line in it.
    pub line: Option<u32>,
}

struct Owner {
    binary: Arc<Binary>,
    debug: Option<Binary>,
    decompressed: Arena<Vec<u8>>,
}

struct Tables<'a> {
    symbols: SymbolTable<'a>,
    dwarf: Option<Dwarf<'a>>,
}

self_cell::self_cell! {
    struct Loaded {
        owner: Owner,
        #[not_covariant]
        dependent: Tables,
    }
}

/// Names the code of one binary. DWARF is parsed unit by unit, when an address needs it.
pub struct Symbolizer(Loaded);

impl Symbolizer {
    /// Looks in `files` for a separate debug file if `binary`, which is at `path`, has no DWARF.
    pub fn new(binary: Arc<Binary>, path: &Path, files: &dyn Files) -> Self {
        let stripped = !binary.elf().is_some_and(|elf| elf.has_debug_symbols());
        let owner = Owner {
            debug: stripped
                .then(|| debug_file::find(&binary, path, files))
                .flatten(),
            binary,
            decompressed: Arena::new(),
        };
        Self(Loaded::new(owner, |owner| {
            let files = [Some(&*owner.binary), owner.debug.as_ref()];
            let files: Vec<_> = files
                .into_iter()
                .flatten()
                .filter_map(Binary::elf)
                .collect();
            Tables {
                symbols: SymbolTable::new(files.iter()),
                dwarf: files
                    .last()
                    .and_then(|elf| load_dwarf(elf, &owner.decompressed)),
            }
        }))
    }

    /// The functions at `offset`, innermost first. Empty if nothing is known of it.
    pub fn frames(&self, offset: FileOffset) -> Vec<SourceFrame> {
        self.0.with_dependent(|owner, tables| {
            let Some(address) = owner.binary.address_of(offset) else {
                return Vec::new();
            };
            let dwarf = tables.dwarf.as_ref();
            let mut frames = dwarf
                .and_then(|dwarf| dwarf_frames(dwarf, address).ok())
                .unwrap_or_default();
            frames.iter_mut().rev().skip(1).for_each(bare_rust::qualify);
            if let Some(symbol) = tables.symbols.find(address) {
                // A bare DWARF name lacks its namespace, or is an internal alias as in glibc.
                let mut outermost = frames.pop().unwrap_or_default();
                if !outermost
                    .symbol
                    .as_deref()
                    .is_some_and(demangle::is_mangled)
                {
                    outermost.symbol = Some(String::from_utf8_lossy(symbol.name).into_owned());
                }
                frames.push(outermost);
            }
            frames
        })
    }

    /// Whether a function's first instruction is at `offset`.
    pub fn starts_function(&self, offset: FileOffset) -> bool {
        self.0.with_dependent(|owner, tables| {
            let address = owner.binary.address_of(offset);
            address.is_some_and(|at| {
                tables
                    .symbols
                    .find(at)
                    .is_some_and(|symbol| symbol.start == at)
            })
        })
    }
}

fn load_dwarf<'a>(elf: &Elf<'a>, decompressed: &'a Arena<Vec<u8>>) -> Option<Dwarf<'a>> {
    let sections = gimli::Dwarf::load(|id| {
        // These are large and say nothing of functions or lines.
        let unused = matches!(
            id,
            SectionId::DebugLoc
                | SectionId::DebugLocLists
                | SectionId::DebugMacro
                | SectionId::DebugTypes
        );
        let section = elf.section_by_name(id.name()).filter(|_| !unused);
        let bytes: &[u8] = match section
            .map(|section| section.uncompressed_data())
            .transpose()?
        {
            Some(Cow::Borrowed(bytes)) => bytes,
            Some(Cow::Owned(bytes)) => decompressed.alloc(bytes),
            None => &[],
        };
        Ok::<_, object::Error>(EndianSlice::new(bytes, LittleEndian))
    });
    Dwarf::from_dwarf(sections.ok()?).ok()
}

fn dwarf_frames(dwarf: &Dwarf<'_>, address: u64) -> Result<Vec<SourceFrame>, gimli::Error> {
    let mut found = dwarf.find_frames(address).skip_all_loads()?;
    let mut frames = Vec::new();
    while let Some(frame) = found.next()? {
        let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
        frames.push(SourceFrame {
            symbol: frame
                .function
                .map(|function| function.name.to_string_lossy().into_owned()),
            file: file.map(str::to_owned),
            line: line.filter(|&line| line != 0),
        });
    }
    Ok(frames)
}
