//! Finds a process's socket as that process sees it.

use std::ffi::OsStr;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use awaitscope_proc::Proc;
use awaitscope_proc::files::{self, Access, Found, Rights, Start};
use rustix::fs::{Mode, OFlags};

use super::IpcError;

const PREFIX: &str = "dotnet-diagnostic-";
/// The runtime cuts a longer path off.
const LONGEST_SOCKET_PATH: usize = 107;
const SWITCHES: [&str; 4] = [
    "DOTNET_EnableDiagnostics",
    "DOTNET_EnableDiagnostics_IPC",
    "COMPlus_EnableDiagnostics",
    "COMPlus_EnableDiagnostics_IPC",
];

/// An `O_PATH` descriptor of the socket. Connecting through it works however long the path is
/// from here, and whatever becomes of the name.
pub(super) fn socket_of(pid: u32) -> Result<OwnedFd, IpcError> {
    find(Proc(pid)).map_err(|error| {
        if has_exited(pid) {
            IpcError::Exited
        } else {
            error
        }
    })
}

/// The same for a path of our own.
pub(super) fn socket_at(path: &Path) -> Result<OwnedFd, IpcError> {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .map_err(|errno| io::Error::from(errno).into())
}

pub(super) fn has_exited(pid: u32) -> bool {
    Proc(pid).has_ended()
}

fn find(process: Proc) -> Result<OwnedFd, IpcError> {
    let environment = process.environment()?;
    let folder = environment
        .get("TMPDIR")
        .filter(|folder| !folder.is_empty());
    let folder = as_path(folder.unwrap_or(b"/tmp"));

    // The last is the id that the process knows itself by.
    let id = process.status()?.numbers("NSpid").pop();
    let (id, start) = (id.unwrap_or(process.0), process.start_ticks()?);
    let name = format!("{PREFIX}{id}-{start}-socket");
    let usual = folder.join(name);
    let usual = usual.as_os_str().as_bytes();
    if let Some(socket) = open(
        process,
        as_path(&usual[..usual.len().min(LONGEST_SOCKET_PATH)]),
    )? {
        return Ok(socket);
    }
    // The name is another where the process has its own time namespace, sees no /proc of its
    // own, or has changed its environment.
    if let Some(path) = bound_path(process) {
        return open(process, &path)?.ok_or(IpcError::Deleted(path));
    }
    Err(
        match SWITCHES
            .iter()
            .find(|name| environment.get(name) == Some(b"0"))
        {
            Some(name) => IpcError::SwitchedOff((*name).into()),
            None => IpcError::NoSocket(folder.into()),
        },
    )
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The socket at `path`, if it can be the process's own. To connect is an act in itself, so the
/// check of the peer would come too late.
fn open(process: Proc, path: &Path) -> Result<Option<OwnedFd>, IpcError> {
    let start = process.find(if path.is_absolute() { "root" } else { "cwd" })?;
    let rights = Rights::of(process)?;
    let found = match files::find(Start::Inside(Some(start.as_fd())), path, &rights) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
        found => found?,
    };
    if !found.metadata().file_type().is_socket() {
        return Ok(None);
    }
    let is_its_users =
        found.metadata().uid() == rights.user() && found.permits(Access::Write).is_ok();
    match is_its_users || was_bound_earlier(process, path, &found) {
        true => Ok(Some(found.into())),
        false => Err(IpcError::WrongPeer),
    }
}

/// For a process that has changed its user since. With a user namespace it could have mounted
/// another's socket there.
fn was_bound_earlier(process: Proc, path: &Path, found: &Found) -> bool {
    let namespace = |process: Proc| process.link("ns/user").ok();
    found.link_owners().is_empty()
        && found.metadata().nlink() == 1
        && namespace(process) == namespace(Proc::own())
        && bound_path(process).is_some_and(|bound| bound == path)
}

/// The path of the diagnostics socket among those that the process holds, from the kernel's table.
fn bound_path(process: Proc) -> Option<PathBuf> {
    const LISTENING: &str = "00010000";
    let table = BufReader::new(process.open("net/unix").ok()?);
    let mut listeners = Vec::new();
    for line in table.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        // Address, references, protocol, flags, type, state, inode; the path may have spaces.
        let mut rest = &*line;
        let columns = [(); 7].map(|()| {
            let column;
            (column, rest) = rest.trim_start().split_once(' ').unwrap_or_default();
            column
        });
        if columns[3] == LISTENING && rest.contains(PREFIX) {
            listeners.push((
                PathBuf::from(format!("socket:[{}]", columns[6])),
                rest.into(),
            ));
        }
    }
    if listeners.is_empty() {
        return None;
    }
    (process.descriptors().ok()?.iter())
        .find_map(|(_, link)| listeners.iter().position(|(socket, _)| socket == link))
        .map(|index| listeners.swap_remove(index).1)
}
