//! The binaries that processes have mapped, each opened and compiled once.

use std::cell::OnceCell;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use awaitscope_dotnet::assembly::Bytes;
use awaitscope_ebpf::{MappedFile, Pid, Pool, Rules, Table};
use awaitscope_symbolizer::unwind::UnwindTable;
use awaitscope_symbolizer::{Binary, FileOffset};
use rustc_hash::FxHashMap;

use super::precompiled::Precompiled;
use crate::naming::{Message, ModuleFile, ModuleId};
use crate::target::{self, Root};

/// A module that no process has mapped is kept for this many sweeps, for the next short process.
const SWEEPS_KEPT: u32 = 30;
const VDSO: &str = "[vdso]";

enum Contents {
    Native(Arc<Binary>),
    Precompiled(Box<Precompiled>),
    Unknown,
}

impl Contents {
    fn of(file: &File) -> Option<Self> {
        match Binary::map(file) {
            Ok(binary) => Some(Self::Native(binary.into())),
            Err(_) => Precompiled::of_assembly(Bytes::map(file).ok()?)
                .map(|image| Self::Precompiled(image.into())),
        }
    }
}

pub struct Module {
    pub id: ModuleId,
    contents: Contents,
    table: OnceCell<Option<Table>>,
}

impl Module {
    pub fn rules(&self) -> Rules<'_> {
        match (&self.contents, self.table.get()) {
            (Contents::Unknown, _) | (_, Some(None)) => Rules::None,
            (Contents::Native(_), Some(Some(table))) => Rules::Table(table),
            (Contents::Precompiled(_), Some(Some(table))) => Rules::Precompiled(table),
            (_, None) => Rules::NotReady,
        }
    }

    /// Afterwards the rules are ready.
    pub fn compile(&self, pool: &mut Pool) {
        self.table.get_or_init(|| match &self.contents {
            Contents::Native(binary) => pool.add_table(&UnwindTable::compile(binary)),
            Contents::Precompiled(image) => pool.add_table(&image.unwind_table()),
            Contents::Unknown => None,
        });
    }

    pub fn is_managed(&self) -> bool {
        matches!(self.contents, Contents::Precompiled(_))
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// Device, inode, size and time of change: a file can be rewritten in place.
    File(u64, u64, u64, (i64, i64)),
    /// An assembly in a single-file app, by where it starts.
    Bundled(ModuleId, u32),
    /// The vDSO, or a file that cannot be opened.
    Name(Box<Path>),
}

#[derive(Default)]
pub struct Modules {
    /// With the number of sweeps since it was last in use.
    known: FxHashMap<Key, (Rc<Module>, u32)>,
    next_id: u32,
    /// For the naming thread.
    pub news: Vec<Message>,
}

/// Whether `mapped` is code that was made at run time.
pub fn is_generated(mapped: &MappedFile) -> bool {
    mapped.file.inode == 0 && mapped.path != Path::new(VDSO) || crate::dotnet::is_code_heap(mapped)
}

impl Modules {
    /// The module behind a mapping of `pid`.
    pub fn open(&mut self, pid: Pid, root: &Arc<Root>, mapped: &MappedFile) -> Rc<Module> {
        let file = (mapped.file.inode != 0).then(|| root.open_mapped(pid, mapped));
        let file = file.flatten();
        let whole = self.add(file.as_ref(), &mapped.path, root);
        // A mapping's first and last pages can hold parts of its neighbours in a bundle.
        let length = mapped.addresses.end - mapped.addresses.start;
        let middle = mapped.offset.wrapping_add(length / 2);
        let bundled = match (&whole.contents, &file) {
            (Contents::Native(binary), Some(file))
                if binary.address_of(FileOffset(middle)).is_none() =>
            {
                Bytes::map(file)
                    .ok()
                    .and_then(|file| Precompiled::in_bundle(file, middle))
            }
            _ => None,
        };
        match bundled {
            Some(image) => {
                let key = Key::Bundled(whole.id, image.start);
                self.entry(key, &mapped.path, root, || {
                    Some(Contents::Precompiled(image.into()))
                })
            }
            None => whole,
        }
    }

    /// The module of `file`, which is at `path` in `root`.
    pub fn add(&mut self, file: Option<&File>, path: &Path, root: &Arc<Root>) -> Rc<Module> {
        let key = match file.and_then(|file| file.metadata().ok()) {
            Some(at) => Key::File(at.dev(), at.ino(), at.len(), (at.mtime(), at.mtime_nsec())),
            None => Key::Name(path.into()),
        };
        self.entry(key, path, root, || match file {
            Some(file) => Contents::of(file),
            None if path == Path::new(VDSO) => Some(Contents::Native(own_vdso()?.into())),
            None => None,
        })
    }

    fn entry(
        &mut self,
        key: Key,
        path: &Path,
        root: &Arc<Root>,
        read: impl FnOnce() -> Option<Contents>,
    ) -> Rc<Module> {
        let (module, idle) = self.known.entry(key).or_insert_with(|| {
            let module = Module {
                id: ModuleId(self.next_id),
                contents: read().unwrap_or(Contents::Unknown),
                table: OnceCell::new(),
            };
            self.next_id += 1;
            let root = Arc::clone(root);
            let file = match &module.contents {
                Contents::Native(binary) => ModuleFile::new(path, Some(Arc::clone(binary)), root),
                Contents::Precompiled(image) => ModuleFile::managed(path, image.file.clone(), root),
                Contents::Unknown => ModuleFile::new(path, None, root),
            };
            self.news.push(Message::Module(module.id, file));
            (Rc::new(module), 0)
        });
        *idle = 0;
        Rc::clone(module)
    }

    /// Drops the modules that have not been mapped for a while.
    pub fn sweep(&mut self, pool: &mut Pool) {
        let unused = self.known.extract_if(|_, (module, idle)| {
            *idle = if Rc::strong_count(module) > 1 {
                0
            } else {
                *idle + 1
            };
            *idle > SWEEPS_KEPT
        });
        for module in unused.filter_map(|(_, (module, _))| Rc::into_inner(module)) {
            self.news.push(Message::ModuleGone(module.id));
            if let Some(Some(table)) = module.table.into_inner() {
                pool.remove_table(table);
            }
        }
    }
}

/// The kernel maps the same one into every 64-bit process.
fn own_vdso() -> Option<Binary> {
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
