//! Finds a process's socket as that process sees it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};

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
    find(pid).map_err(|error| {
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
    match stat_field(pid, 3) {
        Ok(state) => matches!(&*state, "Z" | "X"),
        Err(error) => error.kind() != ErrorKind::PermissionDenied,
    }
}

fn find(pid: u32) -> Result<OwnedFd, IpcError> {
    let environment = fs::read(format!("/proc/{pid}/environ"))?;
    let variable = |name: &str| {
        environment
            .split(|&byte| byte == 0)
            .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    };
    let folder = variable("TMPDIR").filter(|folder| !folder.is_empty());
    let folder = as_path(folder.unwrap_or(b"/tmp"));

    let name = format!(
        "{PREFIX}{}-{}-socket",
        inner_pid(pid)?,
        stat_field(pid, 22)?
    );
    let usual = folder.join(name);
    let usual = usual.as_os_str().as_bytes();
    if let Some(socket) = open(pid, as_path(&usual[..usual.len().min(LONGEST_SOCKET_PATH)]))? {
        return Ok(socket);
    }
    // The name is another where the process has its own time namespace, sees no /proc of its
    // own, or has changed its environment.
    if let Some(path) = bound_path(pid) {
        return open(pid, &path)?.ok_or(IpcError::Deleted(path));
    }
    Err(
        match SWITCHES.iter().find(|name| variable(name) == Some(b"0")) {
            Some(name) => IpcError::SwitchedOff((*name).into()),
            None => IpcError::NoSocket(folder.into()),
        },
    )
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// No link in the target's file system can lead out of it.
fn open(pid: u32, path: &Path) -> io::Result<Option<OwnedFd>> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let (start, resolve) = if path.is_absolute() {
        ("root", ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS)
    } else {
        ("cwd", ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS)
    };
    let start = rustix::fs::open(format!("/proc/{pid}/{start}"), flags, Mode::empty())?;
    match rustix::fs::openat2(
        start,
        path,
        flags | OFlags::NOFOLLOW,
        Mode::empty(),
        resolve,
    ) {
        Ok(found) => {
            let kind = FileType::from_raw_mode(rustix::fs::fstat(&found)?.st_mode);
            Ok((kind == FileType::Socket).then_some(found))
        }
        Err(rustix::io::Errno::NOENT | rustix::io::Errno::NOTDIR) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

/// The path of the diagnostics socket among those that the process holds, from the kernel's table.
fn bound_path(pid: u32) -> Option<PathBuf> {
    const LISTENING: &str = "00010000";
    let table = BufReader::new(File::open(format!("/proc/{pid}/net/unix")).ok()?);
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
    fs::read_dir(format!("/proc/{pid}/fd"))
        .ok()?
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
        .find_map(|link| listeners.iter().position(|(socket, _)| *socket == link))
        .map(|index| listeners.swap_remove(index).1)
}

/// The id that the process knows itself by.
fn inner_pid(pid: u32) -> io::Result<u32> {
    let status = fs::read(format!("/proc/{pid}/status"))?;
    Ok(String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| {
            line.strip_prefix("NSpid:")?
                .rsplit('\t')
                .next()?
                .parse()
                .ok()
        })
        .unwrap_or(pid))
}

/// A field after the command's name, numbered as in proc_pid_stat(5).
fn stat_field(pid: u32, number: usize) -> io::Result<String> {
    let stat = fs::read(format!("/proc/{pid}/stat"))?;
    String::from_utf8_lossy(&stat)
        .rsplit_once(')')
        .and_then(|(_, rest)| rest.split_whitespace().nth(number - 3))
        .map(str::to_owned)
        .ok_or_else(|| ErrorKind::InvalidData.into())
}
