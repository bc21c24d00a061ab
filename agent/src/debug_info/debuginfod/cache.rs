//! The client cache: `ID/debuginfo`, which is empty if no server had the file.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown, lchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::console::{self, cause};
use crate::private;
use crate::unnamed_file::Draft;

const DEFAULT_MISS_SECONDS: u64 = 600;

pub struct Cache {
    folder: PathBuf,
    /// Holds `folder`, if the user has no cache.
    _temporary: Option<TempDir>,
    notes_misses: bool,
}

impl Cache {
    /// The user's, or else one that lasts for this run.
    pub fn open() -> Result<Self> {
        let usable = users_folder().filter(|folder| {
            let tried = open_folder(folder).and_then(|()| Draft::new_in(folder));
            let warn = |error: &io::Error| {
                console::warn(format_args!(
                    "downloads are not kept, because {} cannot be written: {}; set DEBUGINFOD_CACHE_PATH",
                    folder.display(),
                    cause(error)
                ));
            };
            tried.inspect_err(warn).is_ok()
        });
        let (folder, temporary) = match usable {
            Some(folder) => (folder, None),
            None => {
                let temporary = private::temporary_folder()
                    .context("there is no folder for downloads; set DEBUGINFOD_CACHE_PATH")?;
                (temporary.path().into(), Some(temporary))
            }
        };
        Ok(Self {
            folder,
            _temporary: temporary,
            notes_misses: true,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self, id: &str) -> PathBuf {
        self.folder.join(id).join("debuginfo")
    }

    /// A private file, which is removed unless it is kept.
    pub fn new_file(&self) -> io::Result<Draft> {
        let file = Draft::new_in(&self.folder)?;
        let (user, group) = owner(&self.folder);
        // Only root can, and only root needs to.
        let _ = fchown(&file.file, user, group);
        Ok(file)
    }

    pub fn keep(&self, file: Draft, id: &str) -> io::Result<()> {
        create_folder(&self.folder.join(id))?;
        file.keep(&self.path(id))?;
        Ok(())
    }

    pub fn missed_lately(&self, id: &str) -> bool {
        let setting = std::fs::read_to_string(self.folder.join("cache_miss_s"));
        let seconds = setting.ok().and_then(|text| text.trim().parse().ok());
        let age = || {
            let marker = self.path(id).metadata().ok().filter(|it| it.len() == 0)?;
            marker.modified().ok()?.elapsed().ok()
        };
        age().is_some_and(|age| age < Duration::from_secs(seconds.unwrap_or(DEFAULT_MISS_SECONDS)))
    }

    pub fn note_miss(&self, id: &str) {
        if self.notes_misses {
            // Without the marker, the next run just asks again.
            let _ = self.new_file().and_then(|empty| self.keep(empty, id));
        }
    }

    /// A server that has failed may have what the others lack.
    pub fn note_no_more_misses(&mut self) {
        self.notes_misses = false;
    }
}

fn users_folder() -> Option<PathBuf> {
    let variable = |name| {
        std::env::var_os(name)
            .filter(|it| !it.is_empty())
            .map(PathBuf::from)
    };
    let old = || Some(variable("HOME")?.join(".debuginfod_client_cache")).filter(|it| it.is_dir());
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let folder = (variable("DEBUGINFOD_CACHE_PATH").or_else(old))
        .or_else(|| Some(caches()?.join("debuginfod_client")));
    std::path::absolute(folder?).ok()
}

/// Under `sudo -E` the cache is in a user's home, and must stay usable by that user's gdb.
fn owner(folder: &Path) -> (Option<u32>, Option<u32>) {
    folder
        .metadata()
        .ok()
        .map(|it| (it.uid(), it.gid()))
        .unzip()
}

/// An entry is trusted for its id, so nobody else may be able to add one.
fn open_folder(folder: &Path) -> io::Result<()> {
    private::vet_folder(folder)?;
    create_folder(folder)?;
    match private::make_folder(folder)?.metadata().mode() & 0o002 {
        0 => Ok(()),
        _ => Err(io::Error::other("every user can write to it")),
    }
}

fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else {
        return Ok(());
    };
    create_folder(parent)?;
    match DirBuilder::new().mode(0o700).create(folder) {
        // Another client was faster.
        Err(_) if folder.is_dir() => return Ok(()),
        result => result?,
    }
    let (user, group) = owner(parent);
    // As in `new_file`.
    let _ = lchown(folder, user, group);
    Ok(())
}
