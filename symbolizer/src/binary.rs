//! An ELF file and its address layout.

use std::fmt::Write;
use std::fs::File;
use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSegment};

use crate::file_bytes::FileBytes;
use crate::search::supplement;

pub(crate) type Elf<'a> = ElfFile64<'a, Endianness>;

/// `e_shoff`, and `e_shnum` with `e_shstrndx`.
pub(crate) const SECTION_FIELDS: [Range<usize>; 2] = [0x28..0x30, 0x3c..0x40];

/// Linkers make one to three. Each address is looked for in all.
const MOST_CODE_SEGMENTS: usize = 64;

/// A position in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// Why a file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum BinaryError {
    /// The system refused to map it.
    #[error("it cannot be mapped: {0}")]
    Map(#[from] std::io::Error),
    /// It is something else.
    #[error("it is not a 64-bit ELF file: {0}")]
    Format(#[from] object::Error),
}

#[derive(Debug)]
struct Segment {
    address: u64,
    offset: u64,
    length: u64,
}

/// A 64-bit ELF file.
pub struct Binary {
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
    file: Option<FileBytes>,
    code: Vec<Segment>,
    build_id: Option<String>,
}

impl Binary {
    /// Maps `file`. The result outlives the descriptor and the file's name.
    pub fn map(file: &File) -> Result<Self, BinaryError> {
        let bytes = FileBytes::of(file)?;
        let is_elf = bytes.as_ref().starts_with(&object::elf::ELFMAG);
        let binary = match Self::from_bytes(bytes.clone()) {
            Err(BinaryError::Format(_)) if is_elf => Self::map_without_sections(file),
            result => result,
        }?;
        let file = Some(bytes);
        Ok(Self { file, ..binary })
    }

    /// The loader reads no section header, so a program runs with damaged ones too.
    fn map_without_sections(file: &File) -> Result<Self, BinaryError> {
        // SAFETY: as in `FileBytes::of`. The writes go to a private copy of the first page.
        let mut bytes = unsafe { memmap2::MmapOptions::new().map_copy(file) }?;
        for field in SECTION_FIELDS {
            bytes.get_mut(field).unwrap_or_default().fill(0);
        }
        Self::from_bytes(bytes.make_read_only()?)
    }

    /// An ELF image that is already in memory, such as the vDSO.
    pub fn from_bytes(
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Self, BinaryError> {
        let elf = Elf::parse(bytes.as_ref())?;
        let executable = elf
            .segments()
            .filter(|segment| segment.permissions().executable());
        let code = executable.map(|segment| Segment {
            address: segment.address(),
            offset: segment.file_range().0,
            length: segment.file_range().1,
        });
        Ok(Self {
            file: None,
            code: code.take(MOST_CODE_SEGMENTS).collect(),
            build_id: elf.build_id().ok().flatten().map(hexadecimal),
            bytes: Box::new(bytes),
        })
    }

    /// Whether its file has not been overwritten since it was mapped.
    pub fn is_current(&self) -> bool {
        self.file.as_ref().is_none_or(FileBytes::are_current)
    }

    /// Whether its file was new, and so may soon be written again.
    pub fn is_fresh(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.is_fresh)
    }

    /// Whether it shows another build than it was opened with. It then has no addresses.
    pub fn is_spoilt(&self) -> bool {
        (self.file.as_ref()).is_some_and(|file| !file.is_copy() && !file.are_current())
    }

    /// The GNU build id, in hexadecimal.
    pub fn build_id(&self) -> Option<&str> {
        self.build_id.as_deref()
    }

    /// The id that it is looked up by as a debug file: its build id, or a supplement's checksum.
    pub fn debug_id(&self) -> Option<String> {
        (self.build_id.clone()).or_else(|| supplement::own_id(&self.elf()?))
    }

    /// Whether it has DWARF or a full symbol table.
    pub fn has_debug_info(&self) -> bool {
        // A supplement may have only strings.
        let has_strings = |elf: Elf<'_>| elf.section_by_name(".debug_str").is_some();
        self.has_dwarf() || self.has_symbol_table() || self.elf().is_some_and(has_strings)
    }

    /// Where the file starts to run, if it can.
    pub fn entry_point(&self) -> Option<FileOffset> {
        let entry = self.elf()?.entry();
        self.offset_of(entry).filter(|_| entry != 0)
    }

    /// The link-time address of the code at `offset`.
    pub fn address_of(&self, FileOffset(offset): FileOffset) -> Option<u64> {
        if self.is_spoilt() {
            return None;
        }
        self.code.iter().find_map(|segment| {
            let within = offset
                .checked_sub(segment.offset)
                .filter(|&within| within < segment.length)?;
            segment.address.checked_add(within)
        })
    }

    /// Where the code with link-time address `address` is in the file.
    pub fn offset_of(&self, address: u64) -> Option<FileOffset> {
        self.code.iter().find_map(|segment| {
            let within = address
                .checked_sub(segment.address)
                .filter(|&within| within < segment.length)?;
            segment.offset.checked_add(within).map(FileOffset)
        })
    }

    /// Tells its file from all others, and from what that held before. A build id can be forged.
    pub(crate) fn version(&self) -> Option<&str> {
        self.file.as_ref()?.version.as_deref()
    }

    /// All that [`offset_of`](Self::offset_of) depends on.
    pub(crate) fn code_layout(&self) -> &impl std::fmt::Debug {
        &self.code
    }

    pub(crate) fn has_dwarf(&self) -> bool {
        self.elf().is_some_and(|elf| elf.has_debug_symbols())
    }

    pub(crate) fn has_symbol_table(&self) -> bool {
        self.elf().is_some_and(|elf| elf.symbol_table().is_some())
    }

    /// A debug file has none, though it can keep the program headers that say so.
    pub(crate) fn has_code(&self) -> bool {
        let is_hollow = |elf: Elf<'_>| {
            let text = elf.section_by_name(".text");
            text.is_some_and(|text| text.file_range().is_none())
        };
        !self.code.is_empty() && !self.elf().is_some_and(is_hollow)
    }

    /// The file from the code with link-time address `address` on.
    pub(crate) fn code_at(&self, address: u64) -> Option<&[u8]> {
        self.bytes().get(self.offset_of(address)?.0 as usize..)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    /// `None` only if the file has changed since it was opened.
    pub(crate) fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(self.bytes()).ok()
    }
}

pub(crate) fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
