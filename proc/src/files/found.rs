//! A file that has been found and not opened: to open one can block, or do something.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use rustix::fs::{OFlags, fstatfs};

use super::{Access, Refusal, Rights};

pub(super) const PROC: u32 = 0x9fa0;
const TMPFS: u32 = 0x0102_1994;
/// Their files count as regular, but to read one can wait for ever, use up its content, or act.
const MADE_UP: [u32; 21] = [
    PROC,
    0x6265_6572, // sysfs
    0x6462_6720, // debugfs
    0x7472_6163, // tracefs
    0x7363_6673, // securityfs
    0x0027_e0eb, // cgroup
    0x6367_7270, // cgroup2
    0xcafe_4a11, // bpf
    0x6265_6570, // configfs
    0xde5e_81e4, // efivarfs
    0x6165_676c, // pstore
    0xf97c_ff8c, // selinuxfs
    0x4341_5d53, // smackfs
    0x5a3c_69f0, // apparmorfs
    0x4249_4e4d, // binfmt_misc
    0x6573_5543, // fusectl
    0x6e73_6673, // nsfs
    0x1980_0202, // mqueue
    0x0765_5821, // resctrl
    0xabba_1974, // xenfs
    0x0904_1934, // anonymous inodes
];

/// An `O_PATH` descriptor, and what was met on the way to it.
#[derive(Debug)]
pub struct Found {
    handle: File,
    metadata: Metadata,
    pub(super) way: Way,
}

#[derive(Debug, Default)]
pub(super) struct Way {
    pub link_owners: Vec<u32>,
    /// Who must be allowed what comes next, each with the refusal for when it is not.
    pub judges: Vec<(Rights, Refusal)>,
    pub refusal: Option<Refusal>,
    pub ends_in_descriptor: bool,
}

impl Way {
    pub fn judge(&self, file: &Found, access: Access) -> Option<Refusal> {
        let objects = |(rights, _): &&(Rights, Refusal)| !rights.allow(file, access);
        (self.refusal).or_else(|| Some(self.judges.iter().find(objects)?.1))
    }
}

impl Found {
    /// What a descriptor leads to, such as one from [`Proc::find`](crate::Proc::find).
    pub fn new(handle: OwnedFd) -> io::Result<Self> {
        let handle = File::from(handle);
        Ok(Self {
            metadata: handle.metadata()?,
            handle,
            way: Way::default(),
        })
    }

    /// As it was when it was found.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Leads to this very file, whatever becomes of its name.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    /// The owner of each symbolic link on the way, but for the kernel's own in `/proc`.
    pub fn link_owners(&self) -> &[u32] {
        &self.way.link_owners
    }

    /// Whether its path ends in a link of `/proc`, as `/dev/stdout` does.
    pub fn is_descriptor(&self) -> bool {
        self.way.ends_in_descriptor
    }

    /// The magic number of its file system.
    pub fn file_system(&self) -> Option<u32> {
        Some(fstatfs(&self.handle).ok()?.f_type as u32)
    }

    /// Whether the rights that it was found with reach it, and allow `access`.
    pub fn permits(&self, access: Access) -> Result<(), Refusal> {
        self.way.judge(self, access).map_or(Ok(()), Err)
    }

    /// Opens it if it is a regular file, whatever [`permits`](Self::permits) says.
    pub fn read(&self) -> Result<Option<File>, Refusal> {
        if !self.metadata.is_file() {
            return Err(Refusal::Special);
        }
        match self.file_system() {
            Some(kind) if MADE_UP.contains(&kind) => return Err(Refusal::Special),
            Some(_) => {}
            None => return Ok(None),
        }
        match self.reopen(false) {
            Ok(file) => Ok(Some(file)),
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock => Err(Refusal::Leased),
                ErrorKind::PermissionDenied => Err(Refusal::Unreadable),
                _ => Ok(None),
            },
        }
    }

    /// Opens it for writing too, if it is a file in memory that has no name, as a memfd is. Where
    /// a process has a root of its own, any file can have a memfd's path.
    pub fn share_memory(&self) -> io::Result<File> {
        let at = &self.metadata;
        match at.is_file() && at.nlink() == 0 && self.file_system() == Some(TMPFS) {
            true => self.reopen(true),
            false => Err(io::Error::other("it is no memfd")),
        }
    }

    fn reopen(&self, writes: bool) -> io::Result<File> {
        // Or the file's owner could hold this up with a lease.
        let flags = OFlags::NONBLOCK.bits().cast_signed();
        let mut options = File::options();
        options.read(true).write(writes).custom_flags(flags);
        options.open(self.path())
    }
}

impl AsFd for Found {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

impl From<Found> for OwnedFd {
    fn from(found: Found) -> Self {
        found.handle.into()
    }
}
