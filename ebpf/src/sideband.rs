//! The kernel's notices of new code and new processes. `perf_event_open(2)` gives their layout.

use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use perf_event_open_sys::bindings as perf;
use zerocopy::FromBytes;

use crate::Pid;

/// A file's device and inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    /// Major and minor number.
    pub device: (u32, u32),
    /// 0 for memory that has no file.
    pub inode: u64,
}

/// Executable memory and what is behind it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedFile {
    /// Where it is.
    pub addresses: Range<u64>,
    /// Where its first byte is in the file.
    pub offset: u64,
    /// The file.
    pub file: FileId,
    /// The file's path as the process sees it, or a name such as `[vdso]`.
    pub path: PathBuf,
}

/// What happened to a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// It has new executable memory.
    Mapped(MappedFile),
    /// It runs another program, of this name.
    Executed(String),
    /// It has just been made, by this process.
    Forked(Pid),
}

/// A change to a process, which need not be a watched one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// By the clock of [`now`](crate::now).
    pub time: u64,
    /// The process.
    pub process: Pid,
    /// What happened.
    pub change: Change,
}

#[repr(C)]
#[derive(FromBytes)]
struct Mmap2 {
    address: u64,
    length: u64,
    offset: u64,
    major: u32,
    minor: u32,
    inode: u64,
    _generation_protection_and_flags: [u64; 2],
}

/// The notice in a record of type `kind`, if it holds one.
pub(crate) fn parse(kind: u32, flags: u16, time: u64, body: &[u8]) -> Option<Notice> {
    let ([process, second], body) = <[u32; 2]>::read_from_prefix(body).ok()?;
    let text = |bytes| CStr::from_bytes_until_nul(bytes).ok().map(CStr::to_bytes);
    let change = match kind {
        perf::PERF_RECORD_MMAP2 => {
            let (mapped, path) = Mmap2::read_from_prefix(body).ok()?;
            Change::Mapped(MappedFile {
                addresses: mapped.address..mapped.address.checked_add(mapped.length)?,
                offset: mapped.offset,
                file: FileId {
                    device: (mapped.major, mapped.minor),
                    inode: mapped.inode,
                },
                path: OsStr::from_bytes(text(path)?).into(),
            })
        }
        perf::PERF_RECORD_COMM if u32::from(flags) & perf::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Change::Executed(String::from_utf8_lossy(text(body)?).into_owned())
        }
        // A new thread has the process id of its parent.
        perf::PERF_RECORD_FORK if process != second => Change::Forked(Pid(second)),
        _ => return None,
    };
    Some(Notice {
        time,
        process: Pid(process),
        change,
    })
}
