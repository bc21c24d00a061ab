//! The private, bounded folders in which the agent keeps work for its next run.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::process::{Resource, geteuid, getrlimit};

use crate::private;
use crate::unnamed_file::Draft;

pub struct CacheFolder {
    pub path: PathBuf,
    /// Past this, the files that were used longest ago are deleted.
    pub most_bytes: u64,
}

/// No change to its path can redirect it.
pub struct OpenFolder {
    held: File,
    most_bytes: u64,
}

impl CacheFolder {
    /// It is made when it is first opened.
    pub fn of_user(name: &str, most_bytes: u64) -> Option<Self> {
        let path = place()?.join(name);
        Some(Self { path, most_bytes })
    }

    /// Whoever can write to it could choose the frames in a profile.
    pub fn open(&self) -> io::Result<OpenFolder> {
        // Its files are deleted to make room, so it must not stand for another folder.
        if self.path.is_symlink() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let folder = private::make_folder(&self.path)?;
        let (held, most_bytes) = (File::open(folder.path())?, self.most_bytes);
        let at = held.metadata()?;
        match at.uid() == geteuid().as_raw() && at.mode() & 0o077 == 0 {
            true => Ok(OpenFolder { held, most_bytes }),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

impl OpenFolder {
    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.held.as_raw_fd()).into()
    }

    /// It counts as used.
    pub fn find(&self, name: &str) -> Option<File> {
        let file = File::open(self.path().join(name)).ok()?;
        // On a read-only disk nothing is deleted either.
        let _ = file.set_modified(SystemTime::now());
        Some(file)
    }

    /// Has `fill` write a file of `length` bytes, and keeps that if it is not too large.
    pub fn add(
        &self,
        name: &str,
        length: u64,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<File> {
        self.make_room(length)?;
        let mut draft = Draft::new_in(&self.path())?;
        private::close_file(&draft.file);
        fill(&mut draft.file)?;
        if length > self.most_bytes {
            return Ok(draft.file);
        }
        draft.keep(&self.path().join(name))
    }

    fn make_room(&self, length: u64) -> io::Result<()> {
        let files = self.path().read_dir()?.filter_map(|entry| {
            let (path, at) = entry.and_then(|it| Ok((it.path(), it.metadata()?))).ok()?;
            Some((at.modified().ok()?, at.len(), path))
        });
        let mut files = Vec::from_iter(files);
        files.sort_unstable();
        let kept = if length > self.most_bytes { 0 } else { length };
        let mut bytes = kept + files.iter().map(|(_, length, _)| length).sum::<u64>();
        for (_, length, path) in files {
            if bytes > self.most_bytes && std::fs::remove_file(path).is_ok() {
                bytes -= length;
            }
        }
        // The disk may be the app's too.
        let disk = rustix::fs::fstatvfs(&self.held)?;
        let share = disk.f_bavail.saturating_mul(disk.f_frsize) / 10;
        // To write past this limit would be answered with a deadly signal.
        let limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        match length <= share.min(limit) {
            true => Ok(()),
            false => Err(io::ErrorKind::StorageFull.into()),
        }
    }
}

fn place() -> Option<PathBuf> {
    if let Some(chosen) = std::env::var_os("AWAITSCOPE_CACHE_DIR") {
        // It fails for an empty path.
        return std::path::absolute(chosen).ok();
    }
    let variable =
        |name| Some(PathBuf::from(std::env::var_os(name)?)).filter(|it| it.is_absolute());
    variable("CACHE_DIRECTORY").or_else(|| {
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let own = caches?.join("awaitscope");
        // Under `sudo -E`, root must leave nothing of its own in a user's home.
        let owner = own.ancestors().find_map(|it| it.metadata().ok())?.uid();
        (owner == geteuid().as_raw()).then_some(own)
    })
}
