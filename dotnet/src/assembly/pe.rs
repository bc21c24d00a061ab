//! The PE container: sections and directories.

use object::LittleEndian;
use object::pe::{ImageDosHeader, ImageNtHeaders32, ImageNtHeaders64};
use object::read::pe::{ImageNtHeaders, optional_header_magic};

use super::bytes::Reader;
use super::{AssemblyError, Bytes};

pub(super) const EXPORTS: usize = 0;
pub(super) const DEBUG: usize = 6;
pub(super) const CLI_HEADER: usize = 14;

const PE32_PLUS: u16 = 0x20b;

/// An address relative to the start of a loaded image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rva(pub u32);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Directory {
    pub(super) start: Rva,
    pub(super) size: u32,
}

impl Directory {
    pub(super) fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            start: Rva(reader.u32()?),
            size: reader.u32()?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
struct Section {
    address: u32,
    offset: u32,
    size: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Pe {
    pub(super) bytes: Bytes,
    pub(super) machine: u16,
    sections: Vec<Section>,
    directories: Vec<Directory>,
}

impl Pe {
    pub(super) fn parse(bytes: Bytes) -> Result<Self, AssemblyError> {
        let parse = match optional_header_magic(&*bytes) {
            Ok(PE32_PLUS) => Self::parse_as::<ImageNtHeaders64>,
            _ => Self::parse_as::<ImageNtHeaders32>,
        };
        parse(&bytes).map_err(AssemblyError::NotPe)
    }

    fn parse_as<Headers: ImageNtHeaders>(bytes: &Bytes) -> object::Result<Self> {
        /// The limit of the PE specification.
        const MOST_SECTIONS: usize = 96;
        let data = &**bytes;
        let mut offset = ImageDosHeader::parse(data)?.nt_headers_offset().into();
        let (headers, directories) = Headers::parse(data, &mut offset)?;
        let sections = headers.sections(data, offset)?;
        let sections = sections.iter().take(MOST_SECTIONS).map(|section| {
            let (offset, size) = section.pe_file_range();
            Section {
                address: section.virtual_address.get(LittleEndian),
                offset,
                size,
            }
        });
        let directories = directories.iter().take(16).map(|directory| Directory {
            start: Rva(directory.virtual_address.get(LittleEndian)),
            size: directory.size.get(LittleEndian),
        });
        Ok(Self {
            bytes: bytes.clone(),
            machine: headers.file_header().machine.get(LittleEndian).0,
            sections: sections.collect(),
            directories: directories.collect(),
        })
    }

    pub(super) fn offset_of(&self, address: Rva) -> Option<u32> {
        self.sections.iter().find_map(|section| {
            let inside = address.0.checked_sub(section.address)?;
            section
                .offset
                .checked_add(inside)
                .filter(|_| inside < section.size)
        })
    }

    pub(super) fn address_of(&self, offset: u32) -> Option<Rva> {
        self.sections.iter().find_map(|section| {
            let inside = offset.checked_sub(section.offset)?;
            section
                .address
                .checked_add(inside)
                .filter(|_| inside < section.size)
                .map(Rva)
        })
    }

    /// From `address` to the end of the file.
    pub(super) fn at(&self, address: Rva) -> Option<Reader<'_>> {
        Reader::at(&self.bytes, self.offset_of(address)? as usize)
    }

    pub(super) fn contents(&self, directory: Directory) -> Option<Bytes> {
        let offset = self.offset_of(directory.start)?;
        self.bytes.part(offset as usize, directory.size as usize)
    }

    pub(super) fn directory(&self, number: usize) -> Option<Bytes> {
        self.contents(*self.directories.get(number)?)
    }

    /// The address of the export called `name`.
    pub(super) fn export(&self, name: &str) -> Option<Rva> {
        let (directory, address) = (self.directory(EXPORTS)?, self.directories[EXPORTS].start);
        let table = object::read::pe::ExportTable::parse(&directory, address.0).ok()?;
        let mut names = table.name_iter();
        let (_, index) =
            names.find(|(at, _)| table.name_from_pointer(*at) == Ok(name.as_bytes()))?;
        table.address_by_index(index).ok().map(Rva)
    }
}
