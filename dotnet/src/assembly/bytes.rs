//! Shared bytes, and a cursor over them.

use std::fs::File;
use std::io::Read;
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use memmap2::Mmap;

use super::AssemblyError;

/// Nothing larger is read or decompressed into memory.
const LARGEST_COPY: u64 = 256 << 20;

static WATCHER: OnceLock<fn(&Arc<Mmap>)> = OnceLock::new();

/// A file's contents or a part of them. Clones share the memory.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
}

impl Bytes {
    /// Bytes that are in memory already.
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self {
            range: 0..owner.as_ref().len(),
            owner: Arc::new(owner),
        }
    }

    /// Maps `file`. The result outlives the descriptor and the file's name.
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: every length is checked when it is used, so changed bytes give wrong names at
        // worst. The runtime maps the same files, and would not survive their being rewritten.
        let mapping = Arc::new(unsafe { Mmap::map(file) }?);
        WATCHER.get().inspect(|watch| watch(&mapping));
        Ok(Self {
            range: 0..mapping.len(),
            owner: mapping,
        })
    }

    /// Shows `watcher` each later mapping, so that it can let go of their pages. The first one stays.
    pub fn watch_mappings(watcher: fn(&Arc<Mmap>)) {
        WATCHER.get_or_init(|| watcher);
    }

    /// Copies `file`. For one that the target does not map, and that a build may cut short.
    pub fn read(file: &File) -> Result<Self, AssemblyError> {
        let size = file.metadata()?.len();
        if size > LARGEST_COPY {
            return Err(AssemblyError::TooLarge);
        }
        let mut bytes = Vec::new();
        file.take(size).read_to_end(&mut bytes)?;
        Ok(Self::new(bytes))
    }

    /// Decompresses a raw Deflate stream that claims to hold `size` bytes.
    pub(super) fn inflate(compressed: &[u8], size: u64) -> Result<Self, AssemblyError> {
        if size > LARGEST_COPY {
            return Err(AssemblyError::TooLarge);
        }
        let mut bytes = Vec::new();
        let mut decoder = flate2::bufread::DeflateDecoder::new(compressed).take(size);
        match decoder.read_to_end(&mut bytes) {
            Ok(read) if read as u64 == size => Ok(Self::new(bytes)),
            _ => Err(AssemblyError::Malformed("compressed data")),
        }
    }

    pub(super) fn part(&self, offset: usize, size: usize) -> Option<Self> {
        self.get(offset..)?.get(..size)?;
        let start = self.range.start + offset;
        Some(Self {
            owner: self.owner.clone(),
            range: start..start + size,
        })
    }

    pub(super) fn empty() -> Self {
        Self::new([])
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.range.len())
    }
}

/// The unread rest of a slice. Values are little endian; `None` means that they are not all there.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn at(bytes: &'a [u8], offset: usize) -> Option<Self> {
        bytes.get(offset..).map(Self)
    }

    pub(super) fn take(&mut self, size: usize) -> Option<&'a [u8]> {
        self.0.split_off(..size)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub(super) fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub(super) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub(super) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub(super) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// An integer of `size` bytes, at most 4.
    pub(super) fn sized(&mut self, size: usize) -> Option<u32> {
        let bytes = self.take(size)?.iter().rev();
        Some(bytes.fold(0, |value, &byte| value << 8 | u32::from(byte)))
    }

    /// Up to a NUL, which is passed too.
    pub(super) fn c_string(&mut self) -> Option<&'a str> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0).ok()?;
        self.take(text.count_bytes() + 1);
        text.to_str().ok()
    }

    /// ECMA-335 II.23.2.
    pub(super) fn compressed(&mut self) -> Option<u32> {
        Some(self.compressed_with_bits()?.0)
    }

    /// The same with a sign, which is rotated into the lowest bit.
    pub(super) fn compressed_signed(&mut self) -> Option<i32> {
        let (value, bits) = self.compressed_with_bits()?;
        Some((value >> 1) as i32 - (((value & 1) as i32) << (bits - 1)))
    }

    fn compressed_with_bits(&mut self) -> Option<(u32, u32)> {
        let first = self.u8()?;
        let (more, bits) = match first.leading_ones() {
            0 => (0, 7),
            1 => (1, 14),
            2 => (3, 29),
            _ => return None,
        };
        let rest = self.take(more)?.iter();
        let value = rest.fold(first.into(), |value: u32, &byte| {
            value << 8 | u32::from(byte)
        });
        Some((value & ((1 << bits) - 1), bits))
    }

    /// Bytes that follow their compressed length.
    pub(super) fn blob(&mut self) -> Option<&'a [u8]> {
        let size = self.compressed()?;
        self.take(size as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::Reader;

    #[test]
    fn compressed_integers_are_those_of_the_standard() {
        for (bytes, value) in [
            (&[0x7f][..], 0x7f),
            (&[0xae, 0x57], 0x2e57),
            (&[0xdf, 0xff, 0xff, 0xff], 0x1fff_ffff),
        ] {
            assert_eq!(Reader(bytes).compressed(), Some(value));
        }
        for (bytes, value) in [
            (&[0x06][..], 3),
            (&[0x7b], -3),
            (&[0x80, 0x01], -8192),
            (&[0xc0, 0, 0, 0x01], -268_435_456),
        ] {
            assert_eq!(Reader(bytes).compressed_signed(), Some(value));
        }
    }
}
