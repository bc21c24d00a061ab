//! What an assembly says of its PDB.

use super::bytes::Reader;
use super::pe::{DEBUG, Pe};
use super::{AssemblyError, Bytes, Pdb};

const ENTRY_SIZE: usize = 28;
const MOST_ENTRIES: usize = 16;
const CODE_VIEW: u32 = 2;
const EMBEDDED_PDB: u32 = 17;
/// In the place of a minor version.
const PORTABLE: u16 = 0x504d;

/// Ties a portable PDB to one build of an assembly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PdbId {
    /// As in the runtime's module events.
    pub guid: [u8; 16],
    /// A time or a hash.
    pub stamp: u32,
}

/// A PDB that an assembly names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PdbLink {
    /// Which build.
    pub id: PdbId,
    /// Where the compiler wrote it, in the notation of the machine that it ran on.
    pub path: String,
    /// A Windows PDB is not, and cannot be read.
    pub portable: bool,
}

struct Entry {
    kind: u32,
    stamp: u32,
    minor_version: u16,
    data: Bytes,
}

fn entries(pe: &Pe) -> Vec<Entry> {
    let directory = pe.directory(DEBUG).unwrap_or_else(Bytes::empty);
    let entries = directory
        .chunks_exact(ENTRY_SIZE)
        .take(MOST_ENTRIES)
        .filter_map(|entry| {
            let mut entry = Reader::at(entry, 4)?;
            let (stamp, _major, minor_version) = (entry.u32()?, entry.u16()?, entry.u16()?);
            let (kind, size, _address, offset) =
                (entry.u32()?, entry.u32()?, entry.u32()?, entry.u32()?);
            Some(Entry {
                kind,
                stamp,
                minor_version,
                data: pe.bytes.part(offset as usize, size as usize)?,
            })
        });
    entries.collect()
}

/// A ReadyToRun image can name one for its native code besides that of its IL.
pub(super) fn links(pe: &Pe) -> Vec<PdbLink> {
    let links = entries(pe)
        .into_iter()
        .filter(|entry| entry.kind == CODE_VIEW)
        .filter_map(|entry| {
            let mut record = Reader(entry.data.strip_prefix(b"RSDS")?);
            let (guid, _age) = (record.array()?, record.u32()?);
            Some(PdbLink {
                id: PdbId {
                    guid,
                    stamp: entry.stamp,
                },
                path: record.c_string()?.into(),
                portable: entry.minor_version == PORTABLE,
            })
        });
    links.collect()
}

pub(super) fn embedded_pdb(pe: &Pe) -> Option<Result<Pdb, AssemblyError>> {
    let entry = entries(pe)
        .into_iter()
        .find(|entry| entry.kind == EMBEDDED_PDB)?;
    let mut record = Reader(entry.data.strip_prefix(b"MPDB")?);
    let size = record.u32()?;
    Some(Bytes::inflate(record.0, size.into()).and_then(|bytes| Pdb::parse(&bytes)))
}
