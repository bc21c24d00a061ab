//! A file that is opened before the recording and written after it.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};

use crate::console::cause;

/// In place of a path.
pub const STANDARD_OUTPUT: &str = "-";

/// What is in it stays until there is something to write; an unused new one is removed.
pub struct OutputFile {
    path: PathBuf,
    file: File,
    remove_at_drop: bool,
}

impl OutputFile {
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new(STANDARD_OUTPUT) {
            return Ok(Self {
                path: path.into(),
                file: io::stdout().as_fd().try_clone_to_owned()?.into(),
                remove_at_drop: false,
            });
        }
        // A profile shows the app's code, so it is private to its owner.
        let new = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path);
        let remove_at_drop = new.is_ok();
        let opened = match new {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                File::options().write(true).open(path)
            }
            new => new.inspect(give_to_sudo_user),
        };
        let file = opened.map_err(|error| {
            let remedy = match error.kind() {
                ErrorKind::NotFound => "create its folder, or choose another path",
                _ => "choose a path that this user can write",
            };
            anyhow!(
                "cannot write {}: {}; {remedy}",
                path.display(),
                cause(&error)
            )
        })?;
        Ok(Self {
            path: path.into(),
            file,
            remove_at_drop,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Empties it for what is written piece by piece. It stays from now on.
    pub fn begin(&mut self) -> io::Result<()> {
        self.remove_at_drop = false;
        replace_content(&self.file, &|_| Ok(()))
    }

    pub fn write_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    /// Writes what `fill` gives. If that fails, it goes to a temporary file that the error names.
    pub fn write(mut self, fill: impl Fn(&mut dyn Write) -> io::Result<()>) -> Result<PathBuf> {
        if self.path == Path::new(STANDARD_OUTPUT) {
            // The shell may append to a file, and a reader may stop early.
            return match append(&self.file, &fill) {
                Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                    bail!("cannot print: {}; give -o a file", cause(&error))
                }
                _ => Ok("to standard output".into()),
            };
        }
        let Err(error) = replace_content(&self.file, &fill) else {
            self.remove_at_drop = false;
            return Ok(self.path.clone());
        };
        let failure = format!("cannot write {}: {}", self.path.display(), cause(&error));
        match self.write_elsewhere(&fill) {
            Ok(path) => bail!("{failure}; it is saved as {} instead", path.display()),
            Err(_) => bail!("{failure}; make room, or choose another path"),
        }
    }

    /// To a new file in the temporary folder.
    pub fn write_elsewhere(
        &self,
        fill: &dyn Fn(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let spare = tempfile::Builder::new()
            .prefix("awaitscope-")
            .suffix(&format!("-{name}"))
            .tempfile()?;
        replace_content(spare.as_file(), fill)?;
        give_to_sudo_user(spare.as_file());
        Ok(spare.keep()?.1)
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if self.remove_at_drop {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

fn replace_content(file: &File, fill: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    if file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    append(file, fill)
}

fn append(file: &File, fill: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut buffered = BufWriter::new(file);
    fill(&mut buffered)?;
    buffered.flush()
}

/// Whoever typed `sudo` wants to open the result without it.
fn give_to_sudo_user(file: &File) {
    let id = |variable| std::env::var(variable).ok()?.parse().ok();
    if let Some(user) = id("SUDO_UID") {
        // If it fails, the file is still there for root.
        let _ = fchown(file, Some(user), id("SUDO_GID"));
    }
}
