//! A file that is opened before the recording and written after it.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use awaitscope_proc::files::Found;
use rustix::fs::{AtFlags, Mode, OFlags, openat, statat, unlinkat};
use rustix::io::Errno;

use crate::console::cause;
use crate::{private, unnamed_file};

/// In place of a path.
pub const STANDARD_OUTPUT: &str = "-";

/// What is in it stays until there is something to write; an unused new one is removed.
pub struct OutputFile {
    path: PathBuf,
    file: File,
    /// The folder that a new file is removed from at the drop.
    new_in: Option<Found>,
    /// Or the one in which it gets its name, once it has content.
    unnamed_in: Option<Found>,
    /// It is a regular file that was there before, and is made private when it is written.
    is_old: bool,
}

impl OutputFile {
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new(STANDARD_OUTPUT) {
            return Ok(Self {
                path: path.into(),
                file: io::stdout().as_fd().try_clone_to_owned()?.into(),
                new_in: None,
                unnamed_in: None,
                is_old: false,
            });
        }
        Self::create(path).map_err(|error| {
            let remedy = match (error.kind(), error.raw_os_error()) {
                (ErrorKind::NotFound, _) => "create its folder, or choose another path",
                (ErrorKind::PermissionDenied, None) => "remove that, or choose another path",
                _ => "choose a path that this user can write",
            };
            anyhow!(
                "cannot write {}: {}; {remedy}",
                path.display(),
                cause(&error)
            )
        })
    }

    fn create(path: &Path) -> io::Result<Self> {
        let (folder, name) = split(path);
        let folder = private::find_folder(folder)?;
        let is_free = matches!(
            statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW),
            Err(Errno::NOENT)
        );
        if is_free
            && !name.is_empty()
            && let Ok(file) = unnamed_file::create(&folder.path())
        {
            make_private(&file);
            return Ok(Self {
                path: path.into(),
                file,
                new_in: None,
                unnamed_in: Some(folder),
                is_old: false,
            });
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = match openat(&folder, name, flags, Mode::RUSR | Mode::WUSR) {
            Err(Errno::EXIST) => return Self::take_over(path, &folder),
            new => File::from(new?),
        };
        make_private(&file);
        Ok(Self {
            path: path.into(),
            file,
            new_in: Some(folder),
            unnamed_in: None,
            is_old: false,
        })
    }

    /// Opens what is at `path` already, unless another user may have put it there.
    fn take_over(path: &Path, folder: &Found) -> io::Result<Self> {
        let found = private::find(path)?;
        let mut links = found.link_owners().iter().skip(folder.link_owners().len());
        if let Some(&user) = links.find(|&&user| !private::is_trusted(user)) {
            return Err(private::planted("it is a link, and that", user));
        }
        let (at, around) = (found.metadata(), folder.metadata());
        // Whoever started the agent has opened what a descriptor leads to.
        let is_old = at.is_file() && !found.is_descriptor();
        let is_pipe = at.file_type().is_fifo() && !found.is_descriptor();
        if (is_old || is_pipe) && !private::is_trusted(at.uid()) {
            return Err(private::planted("it", at.uid()));
        }
        let is_shared = around.mode() & 0o002 != 0 || !private::is_trusted(around.uid());
        if is_old && at.nlink() > 1 && is_shared {
            let why = "it is a hard link in a folder that other users can write";
            return Err(io::Error::new(ErrorKind::PermissionDenied, why));
        }
        Ok(Self {
            path: path.into(),
            file: reopen(&found, path)?,
            new_in: None,
            unnamed_in: None,
            is_old,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Empties it for what is written piece by piece. It stays from now on.
    pub fn begin(&mut self) -> io::Result<()> {
        self.new_in = None;
        self.replace(&|_| Ok(()))
    }

    fn replace(&self, fill: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        if self.is_old {
            make_private(&self.file);
        }
        replace_content(&self.file, fill)
    }

    /// Copies what has been written, if it is a regular file. Its path may lead elsewhere by now.
    pub fn copy_to(&self, to: &mut dyn Write) -> io::Result<()> {
        if self.file.metadata()?.is_file() {
            let same = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            io::copy(&mut File::open(same)?, to)?;
        }
        Ok(())
    }

    pub fn write_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        if let Err(error) = self.give_name() {
            // The caller tries these bytes again.
            self.file.set_len(0)?;
            self.file.rewind()?;
            return Err(error);
        }
        Ok(written)
    }

    /// If something else has taken the name meanwhile, it gets the next that is free.
    fn give_name(&mut self) -> io::Result<()> {
        let Some(folder) = &self.unnamed_in else {
            return Ok(());
        };
        let numbered = |number: u32| {
            let mut name = self.path.file_stem().unwrap_or_default().to_owned();
            name.push(format!("-{number}"));
            name.extend(
                self.path
                    .extension()
                    .into_iter()
                    .flat_map(|it| [OsStr::new("."), it]),
            );
            self.path.with_file_name(name)
        };
        let mut path = self.path.clone();
        for next in 2.. {
            match unnamed_file::name(&self.file, &folder.path().join(split(&path).1)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => path = numbered(next),
                Err(error) => return Err(error),
                Ok(()) => break,
            }
        }
        (self.path, self.unnamed_in) = (path, None);
        Ok(())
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
        let Err(error) = self.replace(&fill).and_then(|()| self.give_name()) else {
            self.new_in = None;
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
        make_private(spare.as_file());
        Ok(spare.keep()?.1)
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if let Some(folder) = &self.new_in {
            let _ = unlinkat(folder, split(&self.path).1, AtFlags::empty());
        }
    }
}

fn reopen(found: &Found, path: &Path) -> io::Result<File> {
    let open = |path: &Path| File::options().write(true).open(path);
    match open(&found.path()) {
        // There is no /proc, which a report of captures does not need.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let (file, inode) = (open(path)?, |at: &Metadata| (at.dev(), at.ino()));
            let is_same = inode(&file.metadata()?) == inode(found.metadata());
            is_same.then_some(file).ok_or(error)
        }
        opened => opened,
    }
}

/// The folder and the last name as they were typed: `a/` names no file.
fn split(path: &Path) -> (&Path, &OsStr) {
    let bytes = path.as_os_str().as_bytes();
    let slash = bytes.iter().rposition(|&byte| byte == b'/');
    let (folder, name) = slash.map_or((&b"."[..], bytes), |at| bytes.split_at(at + 1));
    (OsStr::from_bytes(folder).as_ref(), OsStr::from_bytes(name))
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
fn make_private(file: &File) {
    private::close_file(file);
    if let Some((user, group)) = private::sudo_user() {
        // If it fails, the file is still there for root.
        let _ = fchown(file, Some(user), group);
    }
}
