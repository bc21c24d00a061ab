//! The folder of the history. Only files with the daemon's own kind of name are read or removed.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use crate::daemon::claim::{Claim, Purpose};
use crate::private;

const EXTENSION: &str = ".awaitscope";
const HISTORY: Purpose = ("history", "history.directory");

pub struct Folder(Claim);

/// A capture that an earlier daemon has left.
pub struct Found {
    pub path: PathBuf,
    pub start: SystemTime,
    pub end: SystemTime,
    pub bytes: u64,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        Claim::take(path, HISTORY).map(Self)
    }

    pub fn check(path: &Path) -> Result<()> {
        Claim::check(path, HISTORY)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The oldest first.
    pub fn list(&self) -> Vec<Found> {
        let owner = self.path().metadata().ok().map(|it| it.uid());
        let is_ours = |user| private::is_trusted(user) || Some(user) == owner;
        let found = |entry: std::fs::DirEntry| {
            let name = entry.file_name();
            let (day, time) = name.to_str()?.strip_suffix(EXTENSION)?.split_once('T')?;
            let start =
                humantime::parse_rfc3339(&format!("{day}T{}", time.replace('-', ":"))).ok()?;
            let metadata = entry.metadata().ok();
            let metadata = metadata.filter(|it| it.is_file() && is_ours(it.uid()))?;
            Some(Found {
                path: entry.path(),
                start,
                end: metadata.modified().ok()?.max(start),
                bytes: metadata.len(),
            })
        };
        let entries = std::fs::read_dir(self.path())
            .into_iter()
            .flatten()
            .flatten();
        let mut all = Vec::from_iter(entries.filter_map(found));
        all.sort_by_key(|it| it.start);
        all
    }

    pub fn create(&self, start: SystemTime) -> io::Result<Growing> {
        let start = start.max(SystemTime::UNIX_EPOCH);
        let name = humantime::format_rfc3339_micros(start).to_string();
        let name = name.replace(':', "-") + EXTENSION;
        let path = self.path().join(&name);
        // Someone may have cleared the history by removing the folder.
        let folder = private::make_folder(self.path())?;
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(folder.path().join(name))?;
        private::close_file(&file);
        Ok(Growing {
            path,
            file,
            written: 0,
        })
    }
}

/// A file that follows a capture in memory.
pub struct Growing {
    pub path: PathBuf,
    file: File,
    written: usize,
}

impl Growing {
    /// Its time of change is the capture's end.
    pub fn catch_up(&mut self, whole: &[u8], end: SystemTime) -> io::Result<()> {
        self.file
            .write_all_at(&whole[self.written..], self.written as u64)?;
        self.written = whole.len();
        self.file.set_modified(end)
    }
}
