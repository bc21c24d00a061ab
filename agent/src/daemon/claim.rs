//! A private folder that one daemon has to itself. Two would remove each other's files.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use rustix::fs::{Access, AtFlags, CWD, FlockOperation, access, accessat, flock};
use rustix::io::Errno;

use crate::console::cause;
use crate::private;

/// What is kept there, and the setting that names the folder.
pub type Purpose = (&'static str, &'static str);

pub struct Claim {
    path: PathBuf,
    _lock: File,
}

impl Claim {
    pub fn take(path: &Path, purpose @ (what, setting): Purpose) -> Result<Self> {
        let open = || {
            let folder = private::make_folder(path)?;
            private::close_if_ours(&folder);
            accessat(CWD, folder.path(), Access::WRITE_OK, AtFlags::EACCESS)?;
            File::open(folder.path())
        };
        let lock = open().map_err(|error| unusable(path, purpose, &error))?;
        ensure!(
            flock(&lock, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK),
            "another daemon keeps its {what} in {}; stop it, or give this one another {setting}",
            path.display()
        );
        Ok(Self {
            path: path.into(),
            _lock: lock,
        })
    }

    /// Whether it could be taken, as far as that shows without making it.
    pub fn check(path: &Path, purpose: Purpose) -> Result<()> {
        private::vet_folder(path).map_err(|error| unusable(path, purpose, &error))?;
        let existing = path.ancestors().find(|it| it.exists());
        let existing = existing.unwrap_or(Path::new("."));
        let usable = access(existing.join("."), Access::WRITE_OK);
        usable.map_err(|error| unusable(path, purpose, &error.into()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn unusable(path: &Path, (what, setting): Purpose, error: &io::Error) -> anyhow::Error {
    anyhow!(
        "cannot keep the {what} in {}: {}; set {setting} to a folder that this user can write, or to off",
        path.display(),
        cause(error)
    )
}
