//! The bytes of DWARF sections, unpacked within bounds.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use awaitscope_proc::memory;
use gimli::{EndianSlice, LittleEndian, SectionId};
use object::read::elf::ElfSection64;
use object::{CompressedData, CompressionFormat, Endianness, Object, ObjectSection};
use typed_arena::Arena;

use super::unpack::{SectionCache, Unpacked};
use crate::binary::Elf;
use crate::{Binary, Problem};

pub(crate) type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// These are large and say nothing of functions or lines.
const UNUSED: [SectionId; 6] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];
/// For all the files of one binary.
const MOST_UNPACKED: u64 = 4 << 30;
/// Real DWARF unpacks to under ten times its file's size; a section of zeros, to thousands of times.
const MOST_GROWTH: u64 = 64;

/// Keeps what a binary's tables borrow, and what went wrong in reading it.
#[derive(Default)]
pub(crate) struct Storage {
    files: Arena<Binary>,
    unpacked: Arena<Unpacked>,
    cache: Option<Arc<dyn SectionCache>>,
    unpacked_size: Cell<u64>,
    /// The part of that for which there was no cache.
    size_in_memory: Cell<u64>,
    pub problems: RefCell<Vec<Problem>>,
}

impl Storage {
    pub fn new(cache: Option<Arc<dyn SectionCache>>) -> Self {
        Self {
            cache,
            ..Self::default()
        }
    }

    pub fn keep(&self, file: Binary) -> &Binary {
        self.files.alloc(file)
    }

    /// Only the first problem of each kind is kept: one moved folder loses thousands of `.dwo` files.
    pub fn report(&self, problem: Problem) {
        let mut problems = self.problems.borrow_mut();
        let kind = std::mem::discriminant(&problem);
        if !problems
            .iter()
            .map(std::mem::discriminant)
            .any(|it| it == kind)
        {
            problems.push(problem);
        }
    }
}

/// The sections of one file.
pub(crate) struct Sections<'a, 'f> {
    file: &'a Binary,
    elf: Elf<'a>,
    path: &'f Path,
    storage: &'a Storage,
    /// How much more of it may be unpacked.
    allowance: Cell<u64>,
}

impl<'a, 'f> Sections<'a, 'f> {
    pub fn new(file: &'a Binary, path: &'f Path, storage: &'a Storage) -> Option<Self> {
        Some(Self {
            allowance: Cell::new((file.bytes().len() as u64).saturating_mul(MOST_GROWTH)),
            elf: file.elf()?,
            file,
            path,
            storage,
        })
    }

    /// The DWARF of a binary, a debug file or a supplement.
    pub fn dwarf(&self) -> gimli::Dwarf<Reader<'a>> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| {
            Ok::<_, Infallible>(self.named((!UNUSED.contains(&id)).then(|| id.name())))
        });
        dwarf
    }

    /// A section of a `.dwo` or `.dwp` file. None is left out: a package's index points into all.
    pub fn split(&self, id: SectionId) -> Reader<'a> {
        self.named(id.dwo_name())
    }

    /// Each `.debug_info.dwo`: GCC gives every type unit one of its own.
    pub fn split_infos(&self) -> impl Iterator<Item = Reader<'a>> {
        let names = [Ok(".debug_info.dwo"), Ok(".zdebug_info.dwo")];
        (self.elf.sections())
            .filter(move |section| names.contains(&section.name()))
            .map(|section| self.read(&section))
    }

    fn named(&self, name: Option<&str>) -> Reader<'a> {
        let section = name.and_then(|name| self.elf.section_by_name(name));
        section.map_or(Reader::new(&[], LittleEndian), |section| {
            self.read(&section)
        })
    }

    fn read(&self, section: &ElfSection64<'a, '_, Endianness>) -> Reader<'a> {
        let bytes = self.unpack(section).unwrap_or_else(|| {
            self.storage.report(Problem::Damaged(self.path.into()));
            &[]
        });
        Reader::new(bytes, LittleEndian)
    }

    fn unpack(&self, section: &ElfSection64<'a, '_, Endianness>) -> Option<&'a [u8]> {
        let packed = section.compressed_data().ok()?;
        if packed.format == CompressionFormat::None {
            return Some(packed.data);
        }
        // The decoders stop at the size that the header claims.
        let size = packed.uncompressed_size;
        let total = self.storage.unpacked_size.get().saturating_add(size);
        let left = self.allowance.get().checked_sub(size);
        self.allowance.set(left.filter(|_| total <= MOST_UNPACKED)?);
        self.storage.unpacked_size.set(total);
        let key = (self.file.version()).map(|file| format!("{file}-{}", section.index().0));
        let cache = self.storage.cache.as_deref().zip(key);
        let unpacked = Unpacked::in_file(packed, cache).or_else(|| self.in_memory(packed))?;
        Some(self.storage.unpacked.alloc(unpacked).bytes())
    }

    fn in_memory(&self, packed: CompressedData<'_>) -> Option<Unpacked> {
        let total = self.storage.size_in_memory.get() + packed.uncompressed_size;
        if total > memory::share(4) as u64 {
            self.storage.report(Problem::TooLarge(self.path.into()));
            return Some(Unpacked::InMemory(Vec::new()));
        }
        self.storage.size_in_memory.set(total);
        Some(Unpacked::InMemory(packed.decompress().ok()?.into_owned()))
    }
}
