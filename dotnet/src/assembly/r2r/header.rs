//! The list of an image's sections.

use crate::assembly::bytes::Reader;
use crate::assembly::pe::{Directory, Pe};
use crate::assembly::{AssemblyError, Bytes, cli_directory};

pub(super) const RUNTIME_FUNCTIONS: u32 = 102;
pub(super) const METHOD_ENTRY_POINTS: u32 = 103;
pub(super) const EXCEPTION_INFO: u32 = 104;
pub(super) const DEBUG_INFO: u32 = 105;
pub(super) const IMPORT_THUNKS: u32 = 106;
pub(super) const INSTANCE_ENTRY_POINTS: u32 = 109;
pub(super) const MANIFEST_METADATA: u32 = 112;
pub(super) const COMPONENT_ASSEMBLIES: u32 = 115;
pub(super) const HOT_COLD_MAP: u32 = 120;

const NATIVE_HEADER: usize = 64;
/// That of .NET 7. Before it, modules are numbered in another way.
const OLDEST_VERSION: u16 = 7;
const MOST_SECTIONS: u32 = 64;

#[derive(Clone, Debug)]
pub(super) struct Sections(Vec<(u32, Directory)>);

impl Sections {
    /// The major version and the sections. `None` if there is no precompiled code.
    pub(super) fn of_image(pe: &Pe) -> Result<Option<(u16, Self)>, AssemblyError> {
        // A composite image has no CLI header.
        let start = cli_directory(pe, NATIVE_HEADER).map(|directory| directory.start);
        let header = start
            .or_else(|| pe.export("RTR_HEADER"))
            .and_then(|start| pe.at(start));
        let Some(mut header) = header
            .and_then(|header| header.0.strip_prefix(b"RTR\0"))
            .map(Reader)
        else {
            return Ok(None);
        };
        match (header.u16(), header.u16(), Self::read(header)) {
            (Some(..OLDEST_VERSION), ..) => Err(AssemblyError::Unsupported(
                "code compiled for .NET 6 or older",
            )),
            (Some(version), _, Some(sections)) => Ok(Some((version, sections))),
            _ => Err(AssemblyError::Malformed("ReadyToRun headers")),
        }
    }

    pub(super) fn read(mut header: Reader<'_>) -> Option<Self> {
        let (_flags, count) = (header.u32()?, header.u32()?);
        let sections =
            (0..count.min(MOST_SECTIONS)).map(|_| header.u32().zip(Directory::read(&mut header)));
        sections.collect::<Option<_>>().map(Self)
    }

    pub(super) fn get(&self, kind: u32) -> Option<Directory> {
        Some(self.0.iter().find(|section| section.0 == kind)?.1)
    }

    pub(super) fn offset(&self, pe: &Pe, kind: u32) -> Option<usize> {
        Some(pe.offset_of(self.get(kind)?.start)? as usize)
    }

    /// Empty if there is no such section.
    pub(super) fn contents(&self, pe: &Pe, kind: u32) -> Bytes {
        let contents = self.get(kind).and_then(|section| pe.contents(section));
        contents.unwrap_or_else(Bytes::empty)
    }
}
