//! Opens files as a process sees them, in its container or chroot.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use awaitscope_dotnet::symbols::{self, Beside};
use awaitscope_ebpf::Pid;
use awaitscope_proc::Proc;
use awaitscope_symbolizer::Files;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2};

/// Finds a file without opening it: to open a device or a FIFO can block, or do something.
const FIND: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const INSIDE: ResolveFlags = ResolveFlags::IN_ROOT.union(ResolveFlags::NO_MAGICLINKS);

/// The inodes of a root folder and of its mount namespace.
type Identity = [(u64, u64); 2];

/// A process's root folder, by default the agent's. It stays usable after the process has ended.
#[derive(Debug, Default)]
pub struct Root {
    folder: Option<OwnedFd>,
    identity: Option<Identity>,
    /// For a recording: a file of the same name in one of these goes first.
    beside: Beside,
}

impl Root {
    /// The root of `pid`, or the agent's own if that cannot be reached.
    pub fn of(pid: Pid) -> Self {
        Self::default().moved(pid).unwrap_or_default()
    }

    /// Makes `root` that of `pid`, which can change it at any time, unless that has ended.
    /// Returns whether it is another now.
    pub fn follow(root: &mut Arc<Self>, pid: Pid) -> bool {
        let moved = root.moved(pid);
        moved.map(|moved| *root = Arc::new(moved)).is_some()
    }

    /// The mount namespace of `pid`, unless this root is the agent's. When its last process ends, all
    /// mounts below the root go, unless this is open. It keeps volumes busy, so close it soon.
    pub fn hold_mounts(&self, pid: Pid) -> Option<File> {
        self.folder.as_ref()?;
        Proc(pid.0).open("ns/mnt").ok()
    }

    /// The root of `pid`, if it is another. A descriptor for each process would run into the limit.
    fn moved(&self, pid: Pid) -> Option<Self> {
        static OWN: LazyLock<Option<Identity>> = LazyLock::new(|| identity(Proc::own()));
        let now = identity(Proc(pid.0))?;
        if Some(now) == self.identity.or(*OWN) {
            return None;
        }
        let folder = (Some(now) != *OWN).then(|| Proc(pid.0).find("root"));
        Some(Self {
            folder: folder.transpose().ok()?,
            identity: Some(now),
            beside: Beside::default(),
        })
    }

    /// The agent's own root, for a process whose files may have been copied into `folders`.
    pub fn beside(folders: Vec<PathBuf>) -> Self {
        Self {
            beside: Beside(folders),
            ..Self::default()
        }
    }

    /// The files that may be the one at `path`, the likeliest first.
    pub fn candidates(&self, path: &Path) -> Vec<File> {
        match self.beside.0[..] {
            [] => Vec::from_iter(self.open_inside(path)),
            _ => symbols::Files::open(&self.beside, path),
        }
    }

    /// A descriptor to find files by.
    pub fn find_folder(&self, path: &Path) -> Option<OwnedFd> {
        let flags = FIND | OFlags::DIRECTORY;
        match &self.folder {
            Some(root) => openat2(root, path, flags, Mode::empty(), INSIDE).ok(),
            None => open(path, flags, Mode::empty()).ok(),
        }
    }

    pub(super) fn open_inside(&self, path: &Path) -> Option<File> {
        let Some(root) = &self.folder else {
            return open_regular(path);
        };
        reopen(&openat2(root, path, FIND, Mode::empty(), INSIDE).ok()?)
    }
}

impl Files for Root {
    fn open(&self, path: &Path) -> Vec<File> {
        self.candidates(path)
    }
}

fn identity(process: Proc) -> Option<Identity> {
    let inode = |link| process.metadata(link).ok().map(|at| (at.dev(), at.ino()));
    Some([inode("root")?, inode("ns/mnt")?])
}

/// Opens what a link in `/proc/PID` leads to for reading, if that is a regular file.
pub fn open_link(pid: Pid, link: &str) -> Option<File> {
    reopen(&Proc(pid.0).find(link).ok()?)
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
