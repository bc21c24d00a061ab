//! Names the managed code of one process.

use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use awaitscope_dotnet::assembly::MethodToken;
use awaitscope_dotnet::async_profiler;
use awaitscope_dotnet::code::{Code, Module};
use awaitscope_dotnet::symbols::{self, Position, Symbols};
use awaitscope_stitch::{Cause, Role};
use awaitscope_symbolizer::FileOffset;
use rustc_hash::FxHashMap;

use super::ModuleId;
use crate::profile::{Frame, Kind};
use crate::target::Root;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeId(pub u32);

/// A place in managed code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Managed {
    /// An address in code that events told of.
    Code(Arc<Code>, u64),
    /// The same, where it is mapped from a file.
    Precompiled(Arc<Code>, ModuleId, FileOffset),
    /// An async method, at the await with this state.
    Method(LoadedModule, MethodToken, Option<u32>),
    /// From the async profiler's records. It has code.
    Recorded(async_profiler::Frame),
}

/// Equal only to itself: a module's id can be used again.
#[derive(Clone, Debug)]
pub struct LoadedModule(pub Arc<Module>);

impl PartialEq for LoadedModule {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for LoadedModule {}

impl Hash for LoadedModule {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.id.hash(state);
    }
}

pub struct RuntimeNames {
    symbols: Symbols<Arc<Root>>,
    /// By the number in `Place::Managed`.
    pub places: Vec<Managed>,
    causes: FxHashMap<u32, Cause>,
}

impl RuntimeNames {
    pub fn new(root: Arc<Root>, executable: Option<PathBuf>) -> Self {
        let symbols = executable.iter().fold(Symbols::new(root), |symbols, path| {
            symbols.with_executable(path)
        });
        Self {
            symbols,
            places: Vec::new(),
            causes: FxHashMap::default(),
        }
    }

    /// `mapped` names precompiled code by its file, which alone has its lines.
    pub fn frame(
        &mut self,
        place: u32,
        mapped: impl FnOnce(ModuleId, FileOffset) -> Option<(Frame, Role)>,
    ) -> (Frame, Role) {
        let symbols = &mut self.symbols;
        let (found, module) = match &self.places[place as usize] {
            Managed::Code(code, address) => (Some(symbols.code(code, *address)), code.module()),
            Managed::Precompiled(code, file, offset) => {
                let module = code.module();
                let is_that_build = module.is_none_or(|module| symbols.assembly(module).is_some());
                if let Some(named) = is_that_build.then(|| mapped(*file, *offset)).flatten() {
                    return named;
                }
                (Some(symbols.code_at(code, Position::Anywhere)), module)
            }
            Managed::Method(LoadedModule(module), token, state) => {
                let position =
                    state.map_or(Position::Anywhere, |state| Position::Await(state as i32));
                (symbols.method(module, *token, position), Some(module))
            }
            Managed::Recorded(frame) => (
                frame.name(symbols),
                frame.code.as_ref().and_then(|code| code.module()),
            ),
        };
        match found {
            Some(found) => shown(found, module.map(|module| module.path.as_str().into())),
            None => (Frame::bare("[unknown method]", Kind::Marker), Role::App),
        }
    }

    /// What a task that is suspended at `place` waits on.
    pub fn cause(&mut self, place: u32) -> Cause {
        *self
            .causes
            .entry(place)
            .or_insert_with(|| match &self.places[place as usize] {
                Managed::Recorded(frame) => frame.cause(&mut self.symbols).unwrap_or_default(),
                _ => Cause::Unknown,
            })
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        problems(&self.symbols)
    }
}

pub fn shown(found: symbols::Frame, module: Option<Arc<str>>) -> (Frame, Role) {
    let symbols::Frame { name, role, source } = found;
    let frame = Frame {
        module,
        file: source.as_ref().map(|source| source.file.as_str().into()),
        line: source.map(|source| source.line),
        ..Frame::bare(name, Kind::Managed)
    };
    (frame, role)
}

/// An absent file is none: assemblies can be loaded from memory, and events name their code.
pub fn problems(symbols: &Symbols<Arc<Root>>) -> impl Iterator<Item = String> {
    let problems = symbols.problems().iter();
    problems
        .filter(|problem| problem.error.is_some())
        .map(ToString::to_string)
}
