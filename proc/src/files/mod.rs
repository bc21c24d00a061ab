//! The one door for paths that another process has a say in.
//!
//! **Strategy.** [`find`] goes along a path with `O_PATH` descriptors, which open nothing, and holds
//! each folder against the process's [`Rights`]. Only then is the file opened, through its
//! descriptor, so no rename can put another in its place. This needs no capability to change ids.
//! A path that leads nowhere, as most do in a search, costs one system call.
//!
//! **Gaps.** Only modes, POSIX ACLs and capabilities are judged: no security module, and no file
//! server's own rules.

mod acl;
mod found;
mod rights;
mod walk;

use std::fs::File;
use std::path::Path;
use std::{fmt, io};

use rustix::io::Errno;

pub use self::found::Found;
pub use self::rights::{Access, Rights};
pub use self::walk::{Start, find};

/// Why a file that is there is not opened. Its text ends with the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// This user may not use it, or search a folder on the way.
    Closed(u32),
    /// A link of this user's leads there, and it is closed to that user.
    Link(u32),
    /// A FIFO, a device, a socket, or a file that the kernel makes up.
    Special,
    /// To open it would wait for the holder of a lease.
    Leased,
    /// The kernel refuses this process itself.
    Unreadable,
    /// There are too many folders and links on the way.
    Winding,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed(user) => write!(
                f,
                "it is closed to user {user}, whose program names it; let that user read it"
            ),
            Self::Link(user) => write!(
                f,
                "it is closed to user {user}, whose link leads to it; let that user read it"
            ),
            Self::Special => f.write_str("it is no regular file; put one in its place"),
            Self::Leased => f.write_str("a process holds a lease on it; end that process"),
            Self::Unreadable => f.write_str(
                "it is closed to awaitscope; run that with sudo, or grant it CAP_DAC_READ_SEARCH",
            ),
            Self::Winding => write!(
                f,
                "its path has over {} folders and links; shorten it",
                walk::MOST_STEPS
            ),
        }
    }
}

impl std::error::Error for Refusal {}

/// The regular file at `path`, if `rights` may read it. `None` if there is no file.
pub fn open(start: Start<'_>, path: &Path, rights: &Rights) -> Result<Option<File>, Refusal> {
    match find(start, path, rights) {
        Ok(found) if found.metadata().is_dir() => Ok(None),
        Ok(found) => found.permits(Access::Read).and_then(|()| found.read()),
        Err(error) if is(&error, Errno::LOOP) => Err(Refusal::Winding),
        Err(_) => Ok(None),
    }
}

/// The regular file at a path that this process's user has named, or that is in such a folder.
pub fn open_named(path: &Path) -> Option<File> {
    open(Start::Named, path, Rights::own()).ok()?
}

fn is(error: &io::Error, errno: Errno) -> bool {
    error.raw_os_error() == Some(errno.raw_os_error())
}
