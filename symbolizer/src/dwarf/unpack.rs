//! Compressed sections. A large one is unpacked into a file, whose pages need not stay in memory
//! and which the next run finds ready.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use memmap2::Mmap;
use object::{CompressedData, CompressionFormat};

use crate::resident;

const LARGEST_IN_MEMORY: u64 = 64 << 10;
const PIECE: usize = 256 << 10;

/// Keeps unpacked sections in files.
pub trait SectionCache: Send + Sync {
    /// The file of this `name`, which has `length` bytes. If there is none yet, `fill` writes it.
    fn file(
        &self,
        name: &str,
        length: u64,
        fill: &mut dyn FnMut(&mut File) -> io::Result<()>,
    ) -> io::Result<File>;
}

pub(super) enum Unpacked {
    InMemory(Vec<u8>),
    InFile(Arc<Mmap>),
}

impl Unpacked {
    /// `cache` comes with the section's name there.
    pub fn in_file(
        packed: CompressedData<'_>,
        cache: Option<(&dyn SectionCache, String)>,
    ) -> Option<Self> {
        let length = packed.uncompressed_size;
        let cache = cache.filter(|_| length > LARGEST_IN_MEMORY);
        let mapped = cache.and_then(|(cache, name)| {
            let file = cache.file(&name, length, &mut |file| unpack(packed, file));
            // SAFETY: as in `FileBytes::of`, and a cache does not write to its finished files.
            unsafe { Mmap::map(&file.ok()?) }.ok().map(Arc::new)
        });
        mapped.inspect(resident::watch).map(Self::InFile)
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::InMemory(bytes) => bytes,
            Self::InFile(bytes) => bytes,
        }
    }
}

fn unpack(packed: CompressedData<'_>, file: &mut File) -> io::Result<()> {
    let (mut left, mut piece) = (packed.uncompressed_size, vec![0; PIECE]);
    let mut copy = |from: &mut dyn Read| {
        while let length @ 1.. = from.read(&mut piece)? {
            left = (left.checked_sub(length as u64)).ok_or(io::ErrorKind::InvalidData)?;
            file.write_all(&piece[..length])?;
            resident::note(length);
        }
        io::Result::Ok(())
    };
    let mut rest = packed.data;
    if packed.format == CompressionFormat::Zlib {
        copy(&mut flate2::bufread::ZlibDecoder::new(rest))?;
    } else {
        // A linker that packs on several threads writes a frame for each part.
        while !rest.is_empty() {
            let frame = ruzstd::decoding::StreamingDecoder::new(&mut rest);
            copy(&mut frame.map_err(io::Error::other)?)?;
        }
    }
    match left {
        0 => Ok(()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
