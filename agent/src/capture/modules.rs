//! The binaries that processes have mapped, each opened and compiled once.
//!
//! Its rules depend on a file alone. Its names depend on its path too, and on the debug files that a
//! process finds from there. So one file has a module for each path and [`Audience`].

use std::cell::OnceCell;
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use awaitscope_dotnet::assembly::Bytes;
use awaitscope_ebpf::{FileId, MappedFile, Pid, Pool, Rules, Table};
use awaitscope_symbolizer::unwind::UnwindTable;
use awaitscope_symbolizer::{Binary, FileOffset, resident};
use rustc_hash::FxHashMap;
use rustix::fs::fstatfs;

use super::precompiled::Precompiled;
use super::table_cache::TableCache;
use crate::naming::{Message, ModuleFile, ModuleId};
use crate::target::{self, Audience, Owner, Root};

/// A module that no process has mapped is kept for this many sweeps, for the next short process.
const SWEEPS_KEPT: u32 = 30;
/// Past this many such modules, only for one.
const MOST_UNUSED: usize = 64;
pub const VDSO: &str = "[vdso]";

enum Contents {
    Native(Arc<Binary>),
    Precompiled(Box<Precompiled>),
    Unknown,
    /// Its file could not be opened.
    Missing,
}

impl Contents {
    fn of(file: &File) -> Option<Self> {
        match Binary::map(file) {
            Ok(binary) => Some(Self::Native(binary.into())),
            Err(_) => {
                let bytes = Bytes::map(file).ok()?;
                let image = Precompiled::of_assembly(bytes.clone());
                resident::note(bytes.len());
                image.map(|image| Self::Precompiled(image.into()))
            }
        }
    }
}

/// What the modules of one file share.
struct Code {
    /// No other has it, before or after.
    serial: u64,
    contents: Contents,
    owner: Option<Owner>,
    table: OnceCell<Option<Table>>,
}

pub struct Module {
    pub id: ModuleId,
    code: Rc<Code>,
}

impl Code {
    fn is_current(&self) -> bool {
        !matches!(&self.contents, Contents::Native(binary) if !binary.is_current())
    }
}

impl Module {
    pub fn rules(&self) -> Rules<'_> {
        match (&self.code.contents, self.code.table.get()) {
            (Contents::Unknown | Contents::Missing, _) | (_, Some(None)) => Rules::None,
            (Contents::Native(_), Some(Some(table))) => Rules::Table(table),
            (Contents::Precompiled(_), Some(Some(table))) => Rules::Precompiled(table),
            (_, None) => Rules::NotReady,
        }
    }

    /// Afterwards the rules are ready.
    pub fn compile(&self, pool: &mut Pool) {
        self.code.table.get_or_init(|| match &self.code.contents {
            Contents::Native(binary) if binary.is_spoilt() => None,
            Contents::Native(binary) => {
                pool.add_table(&UnwindTable::compile_with(binary, &TableCache))
            }
            Contents::Precompiled(image) => pool.add_table(&image.unwind_table()),
            Contents::Unknown | Contents::Missing => None,
        });
    }

    /// Whether its file still has the content that it was read with.
    pub fn is_current(&self) -> bool {
        self.code.is_current()
    }

    /// Whether its file may have another content each time that it is mapped.
    pub fn is_in_flux(&self) -> bool {
        matches!(&self.code.contents, Contents::Native(binary) if binary.is_fresh() || !binary.is_current())
    }

    /// Whether it is a binary with code at the middle of `mapped`. A bundle has assemblies too, and
    /// a mapping's first and last pages can hold parts of its neighbours there.
    pub fn has_code_of(&self, mapped: &MappedFile) -> bool {
        let at = FileOffset(middle(mapped));
        matches!(&self.code.contents, Contents::Native(binary) if binary.address_of(at).is_some())
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.code.contents, Contents::Missing)
    }

    pub fn is_managed(&self) -> bool {
        matches!(self.code.contents, Contents::Precompiled(_))
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// Device, inode, size and time of change: a file can be rewritten in place. The last tells
    /// builds apart that agree in all those.
    File(u64, u64, u64, (i64, i64), u32),
    /// An assembly in a single-file app, by where it starts.
    Bundled(u64, u32),
    /// A file that is rebuilt from memory, by its path and the hash of its bytes.
    Rebuilt(Box<Path>, u64),
    /// The vDSO, or a file that cannot be opened.
    Name(Box<Path>),
}

/// A code's serial, its path, and who has it there.
type Naming = (u64, Box<[u8]>, Audience);

#[derive(Default)]
pub struct Modules {
    /// With the number of sweeps since it was last in use.
    known: FxHashMap<Naming, (Rc<Module>, u32)>,
    codes: FxHashMap<Key, Weak<Code>>,
    next_id: u32,
    next_serial: u64,
    /// With a secret key, so that no process can pass for another's file.
    hasher: RandomState,
    /// By the id that processes map them under. A code keeps its inode number from being reused.
    by_file: FxHashMap<FileId, (PathBuf, Weak<Code>)>,
}

impl Modules {
    /// The module of a file that has been opened for the likes of `root`, and has not changed since.
    pub fn opened_before(&self, mapped: &MappedFile, root: &Root) -> Option<Rc<Module>> {
        let code = self.code_behind(mapped)?;
        let (module, _) = self.known.get(&naming(&code, &mapped.path, root))?;
        Some(Rc::clone(module))
    }

    /// For a file that is out of reach, and has been opened for any process.
    pub fn stand_in(
        &mut self,
        mapped: &MappedFile,
        root: &Arc<Root>,
        outbox: &mut Vec<Message>,
    ) -> Option<Rc<Module>> {
        let code = self.code_behind(mapped)?;
        Some(self.module(code, &mapped.path, root, outbox))
    }

    fn code_behind(&self, mapped: &MappedFile) -> Option<Rc<Code>> {
        let (path, code) = self.by_file.get(&mapped.file)?;
        let code = code.upgrade().filter(|_| *path == mapped.path);
        code.filter(|code| code.is_current())
    }

    /// The module behind a mapping of `file`. A new one is announced in `outbox`.
    pub fn open(
        &mut self,
        file: &File,
        mapped: &MappedFile,
        root: &Arc<Root>,
        outbox: &mut Vec<Message>,
    ) -> Rc<Module> {
        let whole = self.add(Some(file), &mapped.path, root, outbox);
        if !matches!(whole.code.contents, Contents::Native(_)) {
            return whole;
        }
        // The subvolumes of a btrfs share a device, and each has its own inode numbers.
        if fstatfs(file).is_ok_and(|at| at.f_type != libc::BTRFS_SUPER_MAGIC) {
            let known = (mapped.path.clone(), Rc::downgrade(&whole.code));
            self.by_file.insert(mapped.file, known);
        }
        let bundle = (!whole.has_code_of(mapped)).then(|| Bytes::map(file));
        let bundled = bundle.and_then(|file| Precompiled::in_bundle(file.ok()?, middle(mapped)));
        match bundled {
            Some(image) => {
                let key = Key::Bundled(whole.code.serial, image.start);
                let read = || Some(Contents::Precompiled(image.into()));
                let code = self.code(key, whole.code.owner, read);
                self.module(code, &mapped.path, root, outbox)
            }
            None => whole,
        }
    }

    /// The module of `file`, which is at `path` in `root`.
    pub fn add(
        &mut self,
        file: Option<&File>,
        path: &Path,
        root: &Arc<Root>,
        outbox: &mut Vec<Message>,
    ) -> Rc<Module> {
        let at = file.and_then(|file| file.metadata().ok());
        let key = match &at {
            Some(at) => self.key(at),
            None => Key::Name(path.into()),
        };
        let code = self.code(key, at.as_ref().map(Owner::from), || match file {
            Some(file) => Contents::of(file),
            None if path == Path::new(VDSO) => Some(Contents::Native(own_vdso()?.into())),
            None => Some(Contents::Missing),
        });
        self.module(code, path, root, outbox)
    }

    /// The module of `bytes`, which are what a process has loaded of the file at `path`.
    pub fn add_rebuilt(
        &mut self,
        bytes: Vec<u8>,
        path: &Path,
        root: &Arc<Root>,
        outbox: &mut Vec<Message>,
    ) -> Rc<Module> {
        let key = Key::Rebuilt(path.into(), self.hasher.hash_one(&bytes));
        let read = || Some(Contents::Native(Binary::from_bytes(bytes).ok()?.into()));
        let code = self.code(key, None, read);
        self.module(code, path, root, outbox)
    }

    fn key(&self, at: &Metadata) -> Key {
        let changed = (at.mtime(), at.mtime_nsec());
        let mut keys = (0..).map(|build| Key::File(at.dev(), at.ino(), at.len(), changed, build));
        let known = |key: &Key| self.codes.get(key)?.upgrade();
        let fits = |key: &Key| known(key).is_none_or(|it| it.is_current());
        keys.find(fits).expect("few keys are taken")
    }

    fn code(
        &mut self,
        key: Key,
        owner: Option<Owner>,
        read: impl FnOnce() -> Option<Contents>,
    ) -> Rc<Code> {
        let known = self.codes.entry(key).or_default();
        known.upgrade().unwrap_or_else(|| {
            self.next_serial += 1;
            let code = Rc::new(Code {
                serial: self.next_serial,
                contents: read().unwrap_or(Contents::Unknown),
                owner,
                table: OnceCell::new(),
            });
            *known = Rc::downgrade(&code);
            code
        })
    }

    fn module(
        &mut self,
        code: Rc<Code>,
        path: &Path,
        root: &Arc<Root>,
        outbox: &mut Vec<Message>,
    ) -> Rc<Module> {
        let root = (code.owner).map_or_else(|| Arc::clone(root), |it| root.for_paths_of(it));
        let known = self.known.entry(naming(&code, path, &root));
        let (module, idle) = known.or_insert_with(|| {
            let id = ModuleId(self.next_id);
            self.next_id += 1;
            let file = match &code.contents {
                Contents::Native(binary) => ModuleFile::new(path, Some(Arc::clone(binary)), root),
                Contents::Precompiled(image) => ModuleFile::managed(path, image.file.clone(), root),
                Contents::Unknown | Contents::Missing => ModuleFile::new(path, None, root),
            };
            outbox.push(Message::Module(id, file));
            (Rc::new(Module { id, code }), 0)
        });
        *idle = 0;
        Rc::clone(module)
    }

    /// Drops the modules that have not been mapped for a while.
    pub fn sweep(&mut self, pool: &mut Pool, outbox: &mut Vec<Message>) {
        let modules = self.known.values();
        let unused = modules.filter(|(module, _)| Rc::strong_count(module) == 1);
        let kept = if unused.count() > MOST_UNUSED {
            1
        } else {
            SWEEPS_KEPT
        };
        let unused = self.known.extract_if(|_, (module, idle)| {
            *idle = if Rc::strong_count(module) > 1 {
                0
            } else {
                *idle + 1
            };
            *idle > kept
        });
        for module in unused.filter_map(|(_, (module, _))| Rc::into_inner(module)) {
            outbox.push(Message::ModuleGone(module.id));
            let last = Rc::into_inner(module.code);
            if let Some(table) = last.and_then(|code| code.table.into_inner()?) {
                pool.remove_table(table);
            }
        }
        self.codes.retain(|_, code| code.strong_count() > 0);
        self.by_file.retain(|_, (_, code)| code.strong_count() > 0);
    }
}

fn naming(code: &Code, path: &Path, root: &Root) -> Naming {
    let bytes = path.as_os_str().as_bytes();
    let shown = bytes.strip_suffix(b" (deleted)").unwrap_or(bytes);
    (code.serial, shown.into(), root.audience(path))
}

fn middle(mapped: &MappedFile) -> u64 {
    let length = mapped.addresses.end - mapped.addresses.start;
    mapped.offset.wrapping_add(length / 2)
}

/// The kernel maps the same one into every 64-bit process.
pub fn own_vdso() -> Option<Binary> {
    let regions = target::regions(Pid(std::process::id())).ok()?;
    let mut mapped = regions.into_iter().map(|region| region.mapped);
    let range = mapped
        .find(|mapped| mapped.path == Path::new(VDSO))?
        .addresses;
    let length = (range.end - range.start) as usize;
    // SAFETY: the kernel says that this range of our own memory is the vDSO, which is readable,
    // constant and never unmapped.
    let bytes = unsafe { std::slice::from_raw_parts(range.start as *const u8, length) };
    Binary::from_bytes(bytes).ok()
}
