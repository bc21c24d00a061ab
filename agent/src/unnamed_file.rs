//! Files that get their name only once they are worth keeping, so that a killed agent leaves none.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};
use tempfile::{NamedTempFile, TempPath};

/// A private one. Some file systems, such as NFS, have none.
pub fn create(folder: &Path) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let file = File::from(open(folder, flags, Mode::RUSR | Mode::WUSR)?);
    // Without `/proc`, it could not be named.
    fs::symlink_metadata(link(&file))?;
    Ok(file)
}

/// It fails if anything is at `path`.
pub fn name(file: &File, path: &Path) -> io::Result<()> {
    Ok(linkat(CWD, link(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

fn link(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// An entry of a cache, while it is written. It goes unless it is kept.
pub struct Draft {
    pub file: File,
    /// Where a file must have a name.
    temporary: Option<TempPath>,
}

impl Draft {
    pub fn new_in(folder: &Path) -> io::Result<Self> {
        let (file, temporary) = match create(folder) {
            Ok(file) => (file, None),
            Err(_) => {
                let (file, path) = NamedTempFile::new_in(folder)?.into_parts();
                (file, Some(path))
            }
        };
        Ok(Self { file, temporary })
    }

    /// Replaces what is at `path`.
    pub fn keep(self, path: &Path) -> io::Result<File> {
        if let Some(temporary) = self.temporary {
            temporary.persist(path)?;
            return Ok(self.file);
        }
        // If it stays, naming fails.
        let _ = fs::remove_file(path);
        match name(&self.file, path) {
            // Another agent has kept its own just now.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_file() => {}
            named => named?,
        }
        Ok(self.file)
    }
}
