//! The outside of an `.awaitscope` file: blocks that are compressed and checksummed one by one, so
//! that all before a cut or a damaged place can be read. `docs/captures.md` specifies it.

use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use awaitscope_proc::memory;

use crate::console::{self, cause};
use crate::output::OutputFile;

pub const MAGIC: &[u8; 8] = b"AWSCAPTR";
const VERSION: u32 = 1;
/// A reader refuses more, so that a small file cannot claim all memory.
pub const MAX_BLOCK_BYTES: usize = 256 << 20;
/// What waits in memory for room on the disk.
const MAX_UNWRITTEN_BYTES: usize = 256 << 20;
const COMPRESSION_LEVEL: i32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Named stacks and their samples.
    Profile = 1,
    /// What `record --events-only` saves.
    Events = 2,
}

/// Empty. A file without it was not finished.
const END: u32 = 0;

pub struct Writer {
    file: OutputFile,
    /// It goes on exactly where the file ends.
    unwritten: Vec<u8>,
    failure: Option<io::Error>,
    has_begun: bool,
    /// Later blocks depend on earlier ones, so after one is dropped all are.
    dropped_blocks: u64,
}

impl Writer {
    /// The file keeps its old content until the first block.
    pub fn new(file: OutputFile) -> Self {
        Self {
            file,
            unwritten: header(),
            failure: None,
            has_begun: false,
            dropped_blocks: 0,
        }
    }

    /// What the disk does not take is tried again with the next block.
    pub fn append(&mut self, kind: Kind, payload: &[u8]) {
        let is_full = self.unwritten.len() > MAX_UNWRITTEN_BYTES.min(memory::share(8));
        if self.dropped_blocks > 0 || is_full || payload.len() > MAX_BLOCK_BYTES {
            self.dropped_blocks += 1;
        } else {
            self.unwritten.extend(block(kind, payload));
        }
        let had_failed = self.failure.is_some();
        self.failure = self.write_out().err();
        if let Some(error) = self.failure.as_ref().filter(|_| !had_failed) {
            console::warn(format_args!(
                "cannot write {}: {}; make room, and the rest follows from memory",
                self.file.path().display(),
                cause(error)
            ));
        }
    }

    /// If the file cannot be completed, the error names a whole copy.
    pub fn finish(mut self) -> Result<PathBuf> {
        if self.dropped_blocks == 0 {
            self.unwritten.extend(end());
        }
        let path = self.file.path().to_owned();
        if let Err(error) = self.write_out() {
            let failure = format!("cannot write {}: {}", path.display(), cause(&error));
            let copy = self.file.write_elsewhere(&|to| {
                if self.has_begun {
                    self.file.copy_to(to)?;
                }
                to.write_all(&self.unwritten)
            });
            match copy {
                Ok(copy) => bail!(
                    "{failure}; it opens up to there, and all is saved as {}",
                    copy.display()
                ),
                Err(_) => bail!("{failure}; it opens up to there; make room for a whole one"),
            }
        }
        ensure!(
            self.dropped_blocks == 0,
            "{} lacks its last {} blocks, since the disk was full for too long; make room for a whole one",
            path.display(),
            self.dropped_blocks
        );
        Ok(path)
    }

    fn write_out(&mut self) -> io::Result<()> {
        if !self.has_begun {
            self.file.begin()?;
            self.has_begun = true;
        }
        while !self.unwritten.is_empty() {
            match self.file.write_some(&self.unwritten) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => drop(self.unwritten.drain(..written)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// A whole file at once.
pub fn write_all(
    kind: Kind,
    payloads: impl IntoIterator<Item = Vec<u8>>,
    to: &mut dyn Write,
) -> io::Result<()> {
    to.write_all(&header())?;
    (payloads.into_iter()).try_for_each(|payload| to.write_all(&block(kind, &payload)))?;
    to.write_all(&end())
}

pub fn header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

pub fn block(kind: Kind, payload: &[u8]) -> Vec<u8> {
    let mut packed = Vec::with_capacity(zstd_safe::compress_bound(payload.len()));
    zstd_safe::compress(&mut packed, payload, COMPRESSION_LEVEL).expect("the bound is room enough");
    framed(kind as u32, payload.len(), &packed)
}

pub fn end() -> Vec<u8> {
    framed(END, 0, &[])
}

fn framed(kind: u32, unpacked: usize, packed: &[u8]) -> Vec<u8> {
    let words = [kind, unpacked as u32, packed.len() as u32];
    let mut bytes = [words.map(u32::to_le_bytes).as_flattened(), packed].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Why a file ends early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    Unfinished,
    Corrupt,
    /// For the memory that this process may take.
    TooLarge,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unfinished => {
                "has no end, as after a kill or a full disk, or while it is recorded; all before is kept"
            }
            Self::Corrupt => "is damaged; all before that place is kept, so copy it again for the rest",
            Self::TooLarge => {
                let limit = memory::describe();
                return write!(f, "has too much for {limit}; raise that, or choose a part with --from, --to or --process");
            }
        })
    }
}

/// The blocks of a file. Those of unknown kinds are passed over.
#[derive(Clone)]
pub struct Blocks<'a> {
    /// `None` after the end or a damage.
    rest: Option<&'a [u8]>,
}

impl<'a> Blocks<'a> {
    /// The error follows the file's name.
    pub fn new(file: &'a [u8]) -> Result<Self> {
        let Some((version, rest)) = file.strip_prefix(MAGIC).and_then(word) else {
            bail!("is no capture, or is cut before its first block; record it again");
        };
        ensure!(
            version == VERSION,
            "is a capture of format {version}, and this awaitscope reads format {VERSION}; use the one that wrote it, or a later one"
        );
        Ok(Self { rest: Some(rest) })
    }

    fn read(&mut self, bytes: &'a [u8]) -> Result<Option<(Kind, Vec<u8>)>, Damage> {
        let parts = || {
            let (kind, rest) = word(bytes)?;
            let (unpacked, rest) = word(rest)?;
            let (length, rest) = word(rest)?;
            let (packed, tail) = rest.split_at_checked(length as usize)?;
            let summed = &bytes[..bytes.len() - tail.len()];
            Some((kind, unpacked as usize, packed, summed, word(tail)?))
        };
        let (kind, unpacked, packed, summed, (sum, rest)) = parts().ok_or(Damage::Unfinished)?;
        if crc32fast::hash(summed) != sum || unpacked > MAX_BLOCK_BYTES {
            return Err(Damage::Corrupt);
        }
        let known = [Kind::Profile, Kind::Events].into_iter();
        let Some(kind) = known.into_iter().find(|&it| it as u32 == kind) else {
            self.rest = (kind != END).then_some(rest);
            return Ok(None);
        };
        if unpacked > memory::share(32) {
            return Err(Damage::TooLarge);
        }
        let mut payload = Vec::with_capacity(unpacked);
        if zstd_safe::decompress(&mut payload, packed) != Ok(unpacked) {
            return Err(Damage::Corrupt);
        }
        self.rest = Some(rest);
        Ok(Some((kind, payload)))
    }
}

impl Iterator for Blocks<'_> {
    type Item = Result<(Kind, Vec<u8>), Damage>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let bytes = self.rest.take()?;
            if let Some(block) = self.read(bytes).transpose() {
                return Some(block);
            }
        }
    }
}

fn word(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (word, rest) = bytes.split_first_chunk()?;
    Some((u32::from_le_bytes(*word), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file() -> Vec<u8> {
        let mut file = Vec::new();
        write_all(Kind::Events, [vec![1; 500], vec![2; 9]], &mut file).unwrap();
        file
    }

    fn lengths(file: &[u8]) -> Vec<Result<usize, Damage>> {
        let blocks = Blocks::new(file).unwrap();
        blocks.map(|block| block.map(|it| it.1.len())).collect()
    }

    #[test]
    fn any_cut_or_changed_byte_is_noticed_and_spares_the_blocks_before() {
        let whole = file();
        assert_eq!(lengths(&whole), [Ok(500), Ok(9)]);
        let second = header().len() + block(Kind::Events, &[1; 500]).len();
        for at in header().len()..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 0x10;
            for read in [lengths(&whole[..at]), lengths(&changed)] {
                assert!(read.last().unwrap().is_err(), "{at}");
                assert_eq!(read[0] == Ok(500), at >= second, "{at}");
            }
        }
    }

    #[test]
    fn unknown_blocks_are_passed_over_and_unknown_versions_refused() {
        let mut file = file();
        file.splice(12..12, framed(77, 3, b"new"));
        assert_eq!(lengths(&file), [Ok(500), Ok(9)]);
        file[8] = 2;
        let error = Blocks::new(&file).err().unwrap().to_string();
        assert!(error.contains("format 2"), "{error}");
    }
}
