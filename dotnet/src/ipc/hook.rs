//! Checks a startup hook before it is sent: one that fails to load ends the process on .NET 9.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use awaitscope_proc::{Proc, Status};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat};

use super::IpcError;
use crate::assembly::{Assembly, Bytes};

const READ: u32 = 4;
const SEARCH: u32 = 1;

/// Whether a runtime of version `major` in that process can read, load and call the hook.
pub(super) fn check(pid: u32, path: &Path, major: Option<u32>) -> Result<(), IpcError> {
    let unusable = |why| IpcError::UnusableHook(path.into(), why);
    let hook = Bytes::read(&open(pid, path)?).and_then(Assembly::parse);
    let hook = hook.map_err(|_| unusable("it is not a .NET assembly"))?;
    let metadata = hook.metadata();
    let class = metadata.find_type("", "StartupHook");
    if class
        .and_then(|class| metadata.find_method(class, "Initialize"))
        .is_none()
    {
        return Err(unusable("it has no StartupHook.Initialize"));
    }
    let needed = metadata
        .references()
        .find(|(name, _)| *name == "System.Runtime");
    match needed.zip(major) {
        Some(((_, needed), major)) if needed > major => {
            Err(unusable("it is built for a newer runtime"))
        }
        _ => Ok(()),
    }
}

/// Fails where the process itself would, going by the mode bits.
fn open(pid: u32, path: &Path) -> Result<File, IpcError> {
    let unusable = |why| IpcError::UnusableHook(path.into(), why);
    let user = User::of(pid)?;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = Proc(pid).find("root")?;
    let find = |path: &Path, access| {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let (stat, found) = rustix::fs::openat2(&root, path, flags, Mode::empty(), resolve)
            .and_then(|found| Ok((rustix::fs::fstat(&found)?, found)))
            .map_err(|_| unusable("it is not there, as the process sees its files"))?;
        let allowed = user.may(access, &stat).then_some((stat, found));
        allowed.ok_or_else(|| unusable("the process's user may not read it"))
    };
    for folder in path.ancestors().skip(1) {
        find(folder, SEARCH)?;
    }
    let (stat, file) = find(path, READ)?;
    if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
        return Err(unusable("it is not a file"));
    }
    Ok(File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?)
}

struct User {
    id: Option<u32>,
    groups: Vec<u32>,
}

impl User {
    fn of(pid: u32) -> std::io::Result<Self> {
        let status = Status::from(Proc(pid).read("status")?);
        // The last of a process's four ids is the one for file access.
        let mut groups = status.numbers("Groups");
        groups.extend(status.numbers("Gid").pop());
        let id = status.numbers("Uid").pop();
        Ok(Self { id, groups })
    }

    /// Root gets no favour: in a container it often lacks the capability.
    fn may(&self, access: u32, stat: &Stat) -> bool {
        let shift = if self.id == Some(stat.st_uid) {
            6
        } else if self.groups.contains(&stat.st_gid) {
            3
        } else {
            0
        };
        (stat.st_mode >> shift) & access != 0
    }
}
