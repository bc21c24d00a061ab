//! Reads a process through `/proc`.

mod maps;
mod root;

use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Result, anyhow, bail};
use awaitscope_ebpf::Pid;
use rustix::io::Errno;
use rustix::process::{PidfdFlags, pidfd_open, test_kill_process};

pub use maps::regions;
pub use root::{Root, open_regular, reopen_for_writing};

use crate::console::cause;

/// A descriptor that becomes readable when the process ends.
pub fn exit_handle(pid: Pid) -> Result<OwnedFd> {
    if let Some(process) = status_field(pid, "Tgid").filter(|tgid| *tgid != pid.to_string()) {
        bail!("{pid} is a thread of process {process}; use -p {process}");
    }
    let opened = system_pid(pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()));
    opened.map_err(|error| unreadable(pid, &error.into()))
}

/// Why a process cannot be recorded, for an error from reading it.
pub fn unreadable(pid: Pid, error: &io::Error) -> anyhow::Error {
    match error.raw_os_error() {
        Some(libc::ESRCH | libc::ENOENT) => anyhow!(
            "there is no process {pid}; look up the PID with pgrep or ps, in the PID namespace that awaitscope runs in"
        ),
        Some(libc::EPERM | libc::EACCES) => anyhow!(
            "not permitted to read process {pid}; run awaitscope with sudo, or grant it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
        ),
        _ => anyhow!(
            "cannot read process {pid}: {}; check that /proc is mounted",
            cause(error)
        ),
    }
}

/// A process that has ended but is not yet reaped still exists.
pub fn exists(pid: Pid) -> bool {
    system_pid(pid).and_then(test_kill_process) != Err(Errno::SRCH)
}

pub fn name(pid: Pid) -> String {
    status_field(pid, "Name").unwrap_or_default()
}

/// Whether it is gone, or has let go of its memory on its way out.
pub fn has_ended(pid: Pid) -> bool {
    status_field(pid, "VmSize").is_none()
}

pub fn parent(pid: Pid) -> Option<Pid> {
    status_field(pid, "PPid")?.parse().ok().map(Pid)
}

fn status_field(pid: Pid, field: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let mut lines = status.lines();
    lines.find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(":\t")?.to_owned()))
}

fn system_pid(pid: Pid) -> Result<rustix::process::Pid, Errno> {
    let raw = i32::try_from(pid.0).ok();
    raw.and_then(rustix::process::Pid::from_raw)
        .ok_or(Errno::SRCH)
}
