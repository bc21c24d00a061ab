//! The opened assemblies of one process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use awaitscope_stitch::Role;
use rustc_hash::FxHashMap;

use super::loaded::Loaded;
use super::search::Search;
use super::{Files, Frame, Position, Problem};
use crate::assembly::{
    Assembly, AssemblyError, Bytes, IlOffset, MethodToken, NativeCode, Owner, ReadyToRun,
};
use crate::code::{Code, Module, Origin};

/// A file with precompiled code.
struct Image {
    code: ReadyToRun,
    path: PathBuf,
    /// A composite image has none.
    own: Option<Arc<Loaded>>,
}

/// A path, and the id of the PDB that the assembly must name.
type Build = (PathBuf, Option<[u8; 16]>);

/// Names the managed code of one process. Each file is opened once, when it is first needed;
/// the frames are the caller's to cache.
pub struct Symbols<F> {
    search: Search<F>,
    assemblies: FxHashMap<Build, Option<Arc<Loaded>>>,
    images: FxHashMap<PathBuf, Option<Arc<Image>>>,
    expected: FxHashMap<PathBuf, [u8; 16]>,
}

impl<F: Files> Symbols<F> {
    /// Opens nothing yet.
    pub fn new(files: F) -> Self {
        Self {
            search: Search::new(files),
            assemblies: FxHashMap::default(),
            images: FxHashMap::default(),
            expected: FxHashMap::default(),
        }
    }

    /// Takes `bytes` for the file at `path`, which may have been deleted or replaced.
    #[must_use]
    pub fn with_file(mut self, path: &Path, bytes: Bytes) -> Self {
        self.search.given = Some((path.into(), bytes));
        self
    }

    /// Looks inside the process's main executable from now on, if that is a single-file bundle.
    #[must_use]
    pub fn with_executable(mut self, path: &Path) -> Self {
        self.search.open_bundle(path);
        self
    }

    /// Makes [`Symbols::mapped`] pass over a file at the module's path that is of another build,
    /// if it has not opened that path yet. Without this it trusts [`Files`].
    pub fn expect(&mut self, module: &Module) {
        if let Some(pdb) = &module.pdb {
            self.expected.insert(module.path.clone().into(), pdb.guid);
        }
    }

    /// The files that could not be used so far.
    pub fn problems(&self) -> &[Problem] {
        &self.search.problems
    }

    /// The file of `module`, if it is of the build that runs.
    pub fn assembly(&mut self, module: &Module) -> Option<Arc<Assembly>> {
        Some(self.module(module)?.assembly.clone())
    }

    /// Names `address` in code that events told of. For a return address, pass one less.
    pub fn code(&mut self, code: &Code, address: u64) -> Frame {
        let offset = code.il_offset(address).map(IlOffset);
        let mut frame = self.code_at(code, offset.into());
        if offset.is_none() && self.is_thunk(code) {
            frame.role = Role::Executor;
        }
        frame
    }

    /// With runtime async, a method has a second entry for the other way of calling it, under the
    /// same token. The one that takes part in a chain does not return a task.
    fn is_thunk(&mut self, code: &Code) -> bool {
        let returned = code
            .signature
            .trim_start_matches("instance ")
            .trim_start_matches("generic ");
        let returns_task = returned
            .trim_start_matches("value ")
            .starts_with("class System.Threading.Tasks.");
        let is_chained = returned.starts_with("required_modifier System.Threading.Tasks.");
        let module = code.module().filter(|_| returns_task || is_chained);
        module
            .and_then(|module| self.module(module))
            .is_some_and(|loaded| {
                loaded
                    .assembly
                    .metadata()
                    .is_runtime_async(MethodToken(code.token))
                    == returns_task
            })
    }

    /// Names a position in code that events told of, from their names if there is no assembly.
    pub fn code_at(&mut self, code: &Code, position: Position) -> Frame {
        code.module()
            .filter(|_| code.origin == Origin::Assembly)
            .and_then(|module| self.method(module, MethodToken(code.token), position))
            .unwrap_or_else(|| Frame::named(&code.type_name, &code.name))
    }

    /// Names a position in a method of `module`.
    pub fn method(
        &mut self,
        module: &Module,
        method: MethodToken,
        position: Position,
    ) -> Option<Frame> {
        let loaded = self.module(module)?;
        self.frame(&loaded, method, position)
    }

    /// Names precompiled code by the file that it is mapped from and the offset in that file.
    /// The file is an assembly, a composite image or the bundle.
    pub fn mapped(&mut self, path: &Path, offset: u64) -> Option<Frame> {
        self.mapped_at(path, offset, None)
    }

    /// As [`Symbols::mapped`], for the await with `state` in the method whose code is at `offset`.
    pub fn mapped_await(&mut self, path: &Path, offset: u64, state: i32) -> Option<Frame> {
        self.mapped_at(path, offset, Some(Position::Await(state)))
    }

    fn mapped_at(&mut self, path: &Path, offset: u64, position: Option<Position>) -> Option<Frame> {
        let (image, offset) = match &self.search.bundle {
            Some((executable, bundle)) if executable == path => {
                let file = bundle.file_at(offset)?;
                let (path, offset) = (path.with_file_name(&file.path), offset - file.offset);
                (self.image(&path)?, offset)
            }
            _ => (self.image(path)?, offset),
        };
        let NativeCode::Method(method) = image.code.find(image.code.address_of(offset)?)? else {
            return Some(Frame::named("ReadyToRun", "ImportThunk"));
        };
        let position = position.unwrap_or(method.il_offset.into());
        match method.owner {
            Owner::Method(token) => self.frame(image.own.as_ref()?, token, position),
            Owner::Foreign(name, token) => {
                let loaded = self.foreign(&image.path, name)?;
                self.frame(&loaded, token, position)
            }
            Owner::Named(type_name, name) => Some(Frame::named(&type_name, name)),
        }
    }

    fn frame(&mut self, loaded: &Loaded, method: MethodToken, position: Position) -> Option<Frame> {
        if position != Position::Anywhere {
            loaded.pdb.get_or_init(|| self.search.pdb(loaded));
        }
        loaded.frame(method, position)
    }

    fn module(&mut self, module: &Module) -> Option<Arc<Loaded>> {
        if module.dynamic {
            return None;
        }
        // An assembly that was loaded from memory has only its name.
        let path = match &module.path {
            name if name.contains('/') || name.ends_with(".dll") => name.into(),
            name => format!("{name}.dll").into(),
        };
        self.load((path, module.pdb.as_ref().map(|pdb| pdb.guid)))
    }

    fn load(&mut self, build: Build) -> Option<Arc<Loaded>> {
        let entry = self.assemblies.entry(build);
        entry
            .or_insert_with_key(|(path, guid)| self.search.assembly(path, *guid))
            .clone()
    }

    /// An assembly that was compiled together with the image, and so lies beside it.
    fn foreign(&mut self, image: &Path, name: &str) -> Option<Arc<Loaded>> {
        let path = image.with_file_name(format!("{name}.dll"));
        let guid = self.expected.get(&path).copied();
        self.load((Some(path).filter(|_| !name.contains('/'))?, guid))
    }

    fn image(&mut self, path: &Path) -> Option<Arc<Image>> {
        let open = |bytes, path: &Path| Image::open(bytes, path, self.expected.get(path).copied());
        let entry = self.images.entry(path.into());
        entry
            .or_insert_with(|| self.search.required(path, open).flatten())
            .clone()
    }
}

impl Image {
    fn open(
        bytes: Bytes,
        path: &Path,
        guid: Option<[u8; 16]>,
    ) -> Result<Option<Arc<Self>>, AssemblyError> {
        let own = match Loaded::new(bytes.clone(), path, guid) {
            Err(AssemblyError::NotManaged) => None,
            own => Some(own?),
        };
        let path = path.into();
        Ok(ReadyToRun::parse(bytes)?.map(|code| Arc::new(Self { code, path, own })))
    }
}
