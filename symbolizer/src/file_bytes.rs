//! The bytes of a file that its owner may overwrite, as `cp` and some linkers do.
//!
//! Samples are named after they are taken, and a mapping would by then show the next build.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use memmap2::Mmap;
use rustix::fs::fstatfs;

use crate::resident;

/// A file that was written this lately may be written again. If it is small, it is copied.
const FRESH_SECONDS: u64 = 3600;
const LARGEST_COPY: usize = 1 << 20;
/// Of other files. It has the headers and the build id.
const COPIED_START: usize = 4096;
const FUSE: u32 = 0x6573_5546;

#[derive(Clone)]
pub(crate) struct FileBytes {
    /// It also keeps the inode's number from being used again.
    mapped: Arc<Mmap>,
    copy: Arc<[u8]>,
    pub is_fresh: bool,
    /// Differs between files, and after each write. `None` where a process makes up those facts.
    pub version: Option<String>,
}

impl FileBytes {
    pub fn of(file: &File) -> io::Result<Self> {
        // SAFETY: the parsers check every length when they use it, so changed bytes give wrong
        // names at worst, and `are_current` guards against that.
        let mapped = Arc::new(unsafe { Mmap::map(file) }?);
        resident::watch(&mapped);
        let at = file.metadata()?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let now = now.unwrap_or_default().as_secs().cast_signed();
        let is_fresh = at.ctime().abs_diff(now) < FRESH_SECONDS;
        let length = match mapped.len() {
            all @ ..=LARGEST_COPY if is_fresh => all,
            all => all.min(COPIED_START),
        };
        let is_told = fstatfs(file).map_or(true, |at| at.f_type as u32 == FUSE);
        // Device numbers are used again, and a user's own mount can have any inode and time. It
        // cannot have another user's files.
        let version = || {
            let (device, inode, length, user) = (at.dev(), at.ino(), at.len(), at.uid());
            let (seconds, rest) = (at.ctime(), at.ctime_nsec());
            format!("{device:x}-{inode:x}-{length:x}-{seconds:x}.{rest:x}-{user}")
        };
        Ok(Self {
            copy: mapped[..length].into(),
            mapped,
            version: (!is_told).then(version),
            is_fresh,
        })
    }

    pub fn is_copy(&self) -> bool {
        self.copy.len() == self.mapped.len()
    }

    /// Whether the file still is as it was.
    pub fn are_current(&self) -> bool {
        self.mapped.starts_with(&self.copy)
    }
}

impl AsRef<[u8]> for FileBytes {
    fn as_ref(&self) -> &[u8] {
        match self.is_copy() {
            true => &self.copy,
            false => &self.mapped,
        }
    }
}
