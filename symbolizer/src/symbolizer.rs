//! From a place in a binary to functions, files and lines.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::dwarf::{Dwarf, Storage, text};
use crate::search::{Candidate, NotedFiles, Places, debug_file};
use crate::symbols::{Plt, SymbolTable, mini};
use crate::{
    Binary, DebugSearch, FileOffset, Files, NameSource, Problem, Survey, bare_rust, demangle,
};

/// One function at an address. Calls that were inlined give several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFrame {
    /// The name as the file has it; see [`FunctionName`](crate::FunctionName).
    pub symbol: Option<Arc<str>>,
    /// The source file.
    pub file: Option<Arc<str>>,
    /// The line in it.
    pub line: Option<u32>,
}

struct Owner {
    binary: Arc<Binary>,
    path: PathBuf,
    files: NotedFiles,
    search: DebugSearch,
    storage: Storage,
}

struct Tables<'a> {
    symbols: SymbolTable<'a>,
    plt: Option<Plt<'a>>,
    dwarf: Option<Dwarf<'a>>,
    /// The best source other than DWARF.
    symbol_source: NameSource,
    debug_file: Option<PathBuf>,
}

self_cell::self_cell! {
    struct Loaded {
        owner: Owner,
        #[not_covariant]
        dependent: Tables,
    }
}

/// Names the code of one binary.
pub struct Symbolizer(Loaded);

impl Symbolizer {
    /// For the [`cached_bytes`](Self::cached_bytes) of all binaries together.
    pub const CACHE_BUDGET: usize = 3 << 20;

    /// For `binary`, which is at `path` in `files`. What it lacks of its debug info is looked for
    /// there and by `search`.
    pub fn new(
        binary: Arc<Binary>,
        path: &Path,
        files: Arc<dyn Files>,
        search: &DebugSearch,
    ) -> Self {
        let owner = Owner {
            binary,
            path: path.into(),
            files: NotedFiles {
                files,
                refused: OnceCell::new(),
            },
            search: search.clone(),
            storage: Storage::new(search.unpacked.clone()),
        };
        Self(Loaded::new(owner, |owner| Tables::load(owner)))
    }

    /// The functions at `offset`, innermost first. Empty if nothing is known of it.
    pub fn frames(&self, offset: FileOffset) -> Vec<SourceFrame> {
        self.0.with_dependent(|owner, tables| {
            let address = owner.binary.address_of(offset);
            address.map_or(Vec::new(), |address| tables.frames(address))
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

    /// About how much memory [`drop_cache`](Self::drop_cache) would free.
    pub fn cached_bytes(&self) -> usize {
        (self.0).with_dependent(|_, tables| tables.dwarf.as_ref().map_or(0, Dwarf::cached_bytes))
    }

    /// Forgets the functions and names that were read. The indexes that lead to them stay, so
    /// the next address costs a read of its function, and not of its unit.
    pub fn drop_cache(&self) {
        (self.0).with_dependent(|_, tables| tables.dwarf.iter().for_each(Dwarf::drop_cache));
    }

    /// What the addresses so far needed and could not have: the first problem of each kind.
    pub fn problems(&self) -> Vec<Problem> {
        self.0.with_dependent(|owner, tables| {
            let mut problems = owner.storage.problems.borrow().clone();
            let is_absence =
                |it: &Problem| matches!(it, Problem::NoSupplement(_) | Problem::NoSplitUnit(_));
            // A refusal is no problem if the same was found elsewhere.
            let lacks = tables.dwarf.is_none() || problems.iter().any(is_absence);
            if let Some(refused) = owner.files.refused.get().filter(|_| lacks) {
                problems.retain(|it| !is_absence(it));
                problems.insert(0, refused.clone());
            }
            problems
        })
    }

    /// Says where names come from. It looks for all split units, which takes time.
    pub fn survey(&self) -> Survey {
        self.0.with_dependent(|_, tables| {
            let dwarf = tables.dwarf.as_ref();
            let (split_units, split_units_missing) = dwarf.map_or((0, 0), Dwarf::count_split_units);
            Survey {
                source: match dwarf {
                    Some(dwarf) if dwarf.has_bare_rust() => NameSource::LineTables,
                    Some(_) => NameSource::Dwarf,
                    None => tables.symbol_source,
                },
                debug_file: tables.debug_file.clone(),
                split_units,
                split_units_missing,
                problems: self.problems(),
            }
        })
    }
}

impl<'a> Tables<'a> {
    fn load(owner: &'a Owner) -> Self {
        let (binary, storage) = (&*owner.binary, &owner.storage);
        let places = Places {
            binary: Candidate {
                files: &owner.files,
                path: owner.path.clone(),
            },
            search: &owner.search,
        };
        let found = (!binary.has_dwarf())
            .then(|| debug_file::find(binary, &places, &mut storage.problems.borrow_mut()))
            .flatten();
        let debug_file = found.as_ref().map(|found| found.at.path.clone());
        let mut files = vec![binary];
        let (holder, at, real_path) = match found {
            Some(found) => {
                files.push(storage.keep(found.binary));
                (files[1], found.at, found.real_path)
            }
            None => (binary, places.binary.clone(), owner.path.clone()),
        };
        let dwarf = (holder.has_dwarf())
            .then(|| Dwarf::load(holder, at, &real_path, places, storage))
            .flatten();

        let mut symbol_source = NameSource::SymbolTable;
        if !files.iter().any(|file| file.has_symbol_table()) {
            symbol_source = NameSource::DynamicSymbols;
            match mini::unpack(binary) {
                Ok(None) => {}
                Ok(Some(file)) => {
                    files.push(storage.keep(file));
                    symbol_source = NameSource::MiniDebugInfo;
                }
                Err(_) => storage.report(Problem::Damaged(owner.path.clone())),
            }
        }
        let files: Vec<_> = files.into_iter().filter_map(Binary::elf).collect();
        let symbols = SymbolTable::new(&files);
        if symbols.is_empty() {
            symbol_source = NameSource::Nothing;
        }
        Self {
            plt: Plt::new(binary, &files),
            symbols,
            dwarf,
            symbol_source,
            debug_file,
        }
    }

    fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let plt = self.plt.as_ref();
        if let Some(name) = plt.and_then(|plt| plt.name(address, &self.symbols)) {
            return vec![SourceFrame {
                symbol: Some(name.into()),
                ..SourceFrame::default()
            }];
        }
        let dwarf = self.dwarf.as_ref();
        let mut frames = dwarf.map_or(Vec::new(), |dwarf| dwarf.frames(address));
        frames.iter_mut().rev().skip(1).for_each(bare_rust::qualify);
        // A bare DWARF name lacks its namespace, or is an internal alias as in glibc.
        let outermost = frames.last().and_then(|frame| frame.symbol.as_deref());
        if !outermost.is_some_and(demangle::is_mangled)
            && let Some(symbol) = self.symbols.find(address)
        {
            let outermost = frames.pop().unwrap_or_default();
            frames.push(SourceFrame {
                symbol: Some(text(symbol.name)),
                ..outermost
            });
        }
        frames
    }
}
