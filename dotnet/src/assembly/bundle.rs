//! Single-file apps: an executable with the app's files appended to it.

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment};

use super::bytes::Reader;
use super::{AssemblyError, Bytes};

/// In the host's data, after the offset of the manifest. It is the SHA-256 of ".net core bundle\n".
const MARK: [u8; 32] = [
    0x8b, 0x12, 0x02, 0xb9, 0x6a, 0x61, 0x20, 0x38, 0x72, 0x7b, 0x93, 0x02, 0x14, 0xd7, 0xa0, 0x32,
    0x13, 0xf5, 0xb9, 0xe6, 0xef, 0xae, 0x33, 0x18, 0xee, 0x3b, 0x2d, 0xce, 0x24, 0xb3, 0x6a, 0xae,
];
const MOST_FILES: u32 = 1 << 16;

/// A file in a [`Bundle`].
#[derive(Clone, Debug)]
pub struct BundledFile {
    /// Relative to the executable's folder.
    pub path: String,
    /// Where it starts in the executable.
    pub offset: u64,
    /// The runtime unpacks such a file into anonymous memory, and maps any other from the bundle.
    pub compressed: bool,
    size: u64,
    stored: Bytes,
}

impl BundledFile {
    /// Decompresses them if need be.
    pub fn contents(&self) -> Result<Bytes, AssemblyError> {
        if self.compressed {
            Bytes::inflate(&self.stored, self.size)
        } else {
            Ok(self.stored.clone())
        }
    }
}

/// The files in a single-file app.
#[derive(Clone, Debug)]
pub struct Bundle {
    files: Vec<BundledFile>,
}

impl Bundle {
    /// `None` for any executable that is not a bundle.
    pub fn parse(executable: &Bytes) -> Result<Option<Self>, AssemblyError> {
        let Some(manifest) = manifest_offset(executable).filter(|&offset| offset != 0) else {
            return Ok(None);
        };
        let files = read_manifest(executable, manifest);
        let files = files.ok_or(AssemblyError::Malformed("bundle manifest"))?;
        Ok(Some(Self { files }))
    }

    /// Assemblies, PDBs, settings and whatever else was packed.
    pub fn files(&self) -> &[BundledFile] {
        &self.files
    }

    /// The file that can be mapped from `offset` in the executable.
    pub fn file_at(&self, offset: u64) -> Option<&BundledFile> {
        let mut mappable = self.files.iter().filter(|file| !file.compressed);
        mappable.find(|file| {
            offset
                .checked_sub(file.offset)
                .is_some_and(|inside| inside < file.size)
        })
    }
}

fn manifest_offset(executable: &[u8]) -> Option<u64> {
    let elf = ElfFile64::<Endianness>::parse(executable).ok()?;
    let writable = elf
        .segments()
        .filter(|segment| segment.permissions().writable());
    writable.take(4).find_map(|segment| {
        let mut places = segment.data().ok()?.windows(8 + MARK.len());
        Reader(places.find(|place| place[8] == MARK[0] && place[8..] == MARK)?).u64()
    })
}

fn read_manifest(executable: &Bytes, offset: u64) -> Option<Vec<BundledFile>> {
    let mut manifest = Reader::at(executable, offset.try_into().ok()?)?;
    let (version, _minor, count) = (manifest.u32()?, manifest.u32()?, manifest.u32()?);
    let _id = read_string(&mut manifest)?;
    if version >= 2 {
        // Where the two settings files are, and flags.
        manifest.take(40)?;
    }
    let files = (0..(count <= MOST_FILES).then_some(count)?).map(|_| {
        let (offset, size) = (manifest.u64()?, manifest.u64()?);
        let compressed_size = if version >= 6 { manifest.u64()? } else { 0 };
        let _kind = manifest.u8()?;
        let compressed = compressed_size != 0;
        let stored_size = if compressed { compressed_size } else { size };
        Some(BundledFile {
            path: read_string(&mut manifest)?.into(),
            offset,
            compressed,
            size,
            stored: executable.part(offset.try_into().ok()?, stored_size.try_into().ok()?)?,
        })
    });
    files.collect()
}

/// The length is in groups of 7 bits, and the host itself allows two of them.
fn read_string<'a>(reader: &mut Reader<'a>) -> Option<&'a str> {
    let mut size = usize::from(reader.u8()?);
    if size >= 0x80 {
        size = size & 0x7f | usize::from(reader.u8()?) << 7;
    }
    str::from_utf8(reader.take(size)?).ok()
}
