//! Opens files as a process sees them, in its container or chroot.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use awaitscope_dotnet::symbols::{self, Beside};
use awaitscope_ebpf::{MappedFile, Pid};
use awaitscope_symbolizer::Files;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2};

/// Finds a file without opening it: to open a device or a FIFO can block, or do something.
const FIND: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A process's root folder. It stays usable after the process has ended.
#[derive(Debug)]
pub struct Root {
    folder: Option<OwnedFd>,
    /// For a recording: a file of the same name in one of these goes first.
    beside: Beside,
}

impl Root {
    /// The root of `pid`, or the agent's own if that cannot be reached.
    pub fn of(pid: Pid) -> Self {
        let path = format!("/proc/{pid}/root");
        let identity = |path: &str| std::fs::metadata(path).ok().map(|at| (at.dev(), at.ino()));
        let mounts = format!("/proc/{pid}/ns/mnt");
        // Most processes share ours, and a descriptor for each would run into the limit.
        let shared =
            identity(&path) == identity("/") && identity(&mounts) == identity("/proc/self/ns/mnt");
        Self {
            folder: (!shared)
                .then(|| open(path, FIND, Mode::empty()).ok())
                .flatten(),
            beside: Beside::default(),
        }
    }

    /// The agent's own root, for a process whose files may have been copied into `folders`.
    pub fn beside(folders: Vec<PathBuf>) -> Self {
        Self {
            folder: None,
            beside: Beside(folders),
        }
    }

    /// The files that may be the one at `path`, the likeliest first.
    pub fn candidates(&self, path: &Path) -> Vec<File> {
        match self.beside.0[..] {
            [] => Vec::from_iter(self.open_inside(path)),
            _ => symbols::Files::open(&self.beside, path),
        }
    }

    /// The very file that `pid` has mapped, even if it has been deleted or replaced since.
    pub fn open_mapped(&self, pid: Pid, mapped: &MappedFile) -> Option<File> {
        let range = &mapped.addresses;
        let link = format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end);
        // Devices are not compared: btrfs and overlays report another one than they map.
        let same = |file: &File| {
            file.metadata()
                .is_ok_and(|at| at.ino() == mapped.file.inode)
        };
        (open_regular(link.as_ref()).filter(same))
            .or_else(|| self.open_inside(&mapped.path).filter(same))
            .or_else(|| open_regular(&mapped.path).filter(same))
    }

    fn open_inside(&self, path: &Path) -> Option<File> {
        let Some(root) = &self.folder else {
            return open_regular(path);
        };
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        reopen(&openat2(root, path, FIND, Mode::empty(), inside).ok()?)
    }
}

impl Files for Root {
    fn open(&self, path: &Path) -> Vec<File> {
        self.candidates(path)
    }
}

/// Opens `path` for reading if it is a regular file.
pub fn open_regular(path: &Path) -> Option<File> {
    reopen(&open(path, FIND, Mode::empty()).ok()?)
}

fn reopen(found: &OwnedFd) -> Option<File> {
    let regular = FileType::from_raw_mode(fstat(found).ok()?.st_mode) == FileType::RegularFile;
    regular.then(|| File::open(format!("/proc/self/fd/{}", found.as_raw_fd())).ok())?
}

/// The same file again, whatever has happened to its path.
pub fn reopen_for_writing(file: &File) -> Option<File> {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    File::options().read(true).write(true).open(path).ok()
}

impl symbols::Files for Root {
    fn open(&self, path: &Path) -> Vec<File> {
        self.candidates(path)
    }
}
