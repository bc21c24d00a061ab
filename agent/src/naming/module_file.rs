//! Names the code of one module. Its symbols and DWARF are loaded at its first sample.

use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use awaitscope_dotnet::assembly::Bytes;
use awaitscope_dotnet::symbols::Symbols;
use awaitscope_proc::files::Refusal;
use awaitscope_stitch::Role;
use awaitscope_symbolizer::{
    Binary, DebugSearch, FileOffset, FunctionName, SourceFrame, Symbolizer,
};
use rustc_hash::FxHashMap;

use super::{managed, unnamed};
use crate::profile::{Frame, Kind};
use crate::target::Root;

pub struct ModuleFile {
    path: PathBuf,
    shown_path: Arc<str>,
    binary: Option<Arc<Binary>>,
    /// The mapped file, if it has precompiled .NET code.
    managed: Option<Bytes>,
    root: Arc<Root>,
    /// Why there is no binary.
    refusal: Option<Refusal>,
}

impl ModuleFile {
    pub fn new(path: &Path, binary: Option<Arc<Binary>>, root: Arc<Root>) -> Self {
        let bytes = path.as_os_str().as_bytes();
        let path = bytes.strip_suffix(b" (deleted)").unwrap_or(bytes);
        let path = PathBuf::from(std::ffi::OsStr::from_bytes(path));
        Self {
            shown_path: path.to_string_lossy().into(),
            path,
            binary,
            managed: None,
            root,
            refusal: None,
        }
    }

    /// With why its own file was not opened, which matters only if no other was found.
    pub fn refused(self, refusal: Option<Refusal>) -> Self {
        let refusal = refusal.filter(|_| self.binary.is_none());
        Self { refusal, ..self }
    }

    /// An assembly, a composite image or a single-file app.
    pub fn managed(path: &Path, bytes: Bytes, root: Arc<Root>) -> Self {
        Self {
            managed: Some(bytes),
            ..Self::new(path, None, root)
        }
    }

    /// A recording does not say which files are .NET's.
    fn may_be_managed(&self, offset: FileOffset) -> bool {
        match &self.binary {
            Some(binary) => binary.address_of(offset).is_none(),
            None => self.managed.is_some() || self.path.extension() == Some("dll".as_ref()),
        }
    }

    fn symbols(&self) -> Symbols<Arc<Root>> {
        let symbols = Symbols::new(Arc::clone(&self.root));
        match self.managed.clone() {
            Some(bytes) => symbols.with_file(&self.path, bytes),
            None => symbols,
        }
        .with_executable(&self.path)
    }
}

pub struct ModuleNames {
    file: ModuleFile,
    search: DebugSearch,
    symbolizer: OnceCell<Symbolizer>,
    symbols: Option<Symbols<Arc<Root>>>,
    /// By symbol, with how many closures deep it is.
    demangled: FxHashMap<Arc<str>, (Arc<str>, u8)>,
}

impl ModuleNames {
    pub fn new(file: ModuleFile, search: DebugSearch) -> Self {
        Self {
            file,
            search,
            symbolizer: OnceCell::new(),
            symbols: None,
            demangled: FxHashMap::default(),
        }
    }

    /// The frame at `offset`, if that is precompiled .NET code.
    pub fn managed_frame(&mut self, offset: FileOffset) -> Option<(Frame, Role)> {
        if !self.file.may_be_managed(offset) {
            return None;
        }
        let symbols = self.symbols.get_or_insert_with(|| self.file.symbols());
        let found = symbols.mapped(&self.file.path, offset.0)?;
        Some(managed::shown(
            found,
            Some(Arc::clone(&self.file.shown_path)),
        ))
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let native = self
            .symbolizer
            .get()
            .into_iter()
            .flat_map(Symbolizer::problems);
        let native = native.map(|problem| format!("{}: {problem}", self.file.shown_path));
        let refusal = (self.file.refusal).map(|why| format!("{}: {why}", self.file.shown_path));
        (native.chain(refusal)).chain(self.symbols.iter().flat_map(managed::problems))
    }

    fn symbolizer(&self) -> Option<&Symbolizer> {
        let ModuleFile {
            path, binary, root, ..
        } = &self.file;
        let binary = binary.as_ref()?;
        Some(
            self.symbolizer.get_or_init(|| {
                Symbolizer::new(Arc::clone(binary), path, root.clone(), &self.search)
            }),
        )
    }

    pub fn cached_bytes(&self) -> usize {
        self.symbolizer.get().map_or(0, Symbolizer::cached_bytes)
    }

    pub fn drop_cache(&mut self) {
        self.symbolizer.get().inspect(|it| it.drop_cache());
        self.demangled = FxHashMap::default();
    }

    pub fn is_binary(&self) -> bool {
        self.file.binary.is_some()
    }

    /// Whether a symbol or debug info covers `offset`.
    pub fn has_name(&self, offset: FileOffset) -> bool {
        (self.symbolizer()).is_some_and(|names| !names.frames(offset).is_empty())
    }

    /// The native frames at `offset`, outermost first; at least one.
    pub fn frames(&mut self, offset: FileOffset, suspended: bool) -> Vec<Frame> {
        let symbolizer = self.symbolizer();
        let mut found = symbolizer
            .map(|names| names.frames(offset))
            .unwrap_or_default();
        found.reverse();
        // What was inlined at a function's first instruction has not been called yet.
        if found.is_empty()
            || suspended && symbolizer.is_some_and(|names| names.starts_function(offset))
        {
            found.resize_with(1, SourceFrame::default);
        }
        found
            .into_iter()
            .map(|source| self.frame(source, offset))
            .collect()
    }

    fn frame(&mut self, source: SourceFrame, offset: FileOffset) -> Frame {
        let name = source.symbol.map(|symbol| {
            self.demangled.entry(symbol).or_insert_with_key(|symbol| {
                let name = FunctionName::demangle(symbol);
                (name.text.into(), name.closures)
            })
        });
        let (name, closures) = (name.cloned().filter(|(name, _)| !name.is_empty()))
            .unwrap_or_else(|| (unnamed::label(&self.file.shown_path, offset).into(), 0));
        Frame {
            name,
            closures,
            kind: Kind::Native,
            module: Some(Arc::clone(&self.file.shown_path)),
            file: source.file,
            line: source.line,
        }
    }
}
