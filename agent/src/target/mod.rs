//! Reads a process through `/proc`.

mod mapped;
mod maps;
mod memory;
mod root;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use awaitscope_ebpf::Pid;
use awaitscope_proc::Proc;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, pidfd_open};

pub use mapped::{find_link, links_to, mapping_link};
pub use maps::{regions, regions_in};
pub use memory::{may_be_huge_pages, original_of, rebuild_file};
pub use root::{Audience, Owner, Root, is_of_system};

use crate::console::cause;

/// With the `/proc` of another PID namespace, every id would stand for a stranger.
pub fn check_proc() -> Result<()> {
    ensure!(
        Proc::ids_are_ours(),
        "/proc is missing, or belongs to another PID namespace than awaitscope's; mount one of its own, as with unshare --mount-proc or nsenter --mount"
    );
    Ok(())
}

/// A descriptor that becomes readable when the process ends.
pub fn exit_handle(pid: Pid) -> Result<OwnedFd> {
    if let Some(process) = status_field(pid, "Tgid").filter(|tgid| *tgid != pid.to_string()) {
        bail!("{pid} is a thread of process {process}; use -p {process}");
    }
    pid_handle(pid).map_err(|error| unreadable(pid, &error.into()))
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

pub fn without_user_code(pid: Pid) -> anyhow::Error {
    anyhow!("process {pid} runs no user code: it has ended, or is a kernel thread; choose another")
}

/// Whether all its threads are past their last instruction, reaped or not.
pub fn has_exited(pid: Pid) -> bool {
    match pid_handle(pid) {
        Ok(handle) => wait_readable(handle.as_fd(), Duration::ZERO),
        // The last two say that the id is a thread's by now.
        Err(error) => matches!(error, Errno::SRCH | Errno::INVAL | Errno::NOENT),
    }
}

pub fn wait_readable(file: BorrowedFd<'_>, most: Duration) -> bool {
    let mut files = [PollFd::from_borrowed_fd(file, PollFlags::IN)];
    poll(&mut files, Timespec::try_from(most).ok().as_ref()) == Ok(1)
}

pub fn name(pid: Pid) -> String {
    Proc(pid.0).name().unwrap_or_default()
}

/// Whether it is gone, or has let go of its memory on its way out.
pub fn has_ended(pid: Pid) -> bool {
    Proc(pid.0).has_ended()
}

pub fn parent(pid: Pid) -> Option<Pid> {
    Proc(pid.0).parent().map(|Proc(id)| Pid(id))
}

fn status_field(pid: Pid, field: &str) -> Option<String> {
    Proc(pid.0).status().ok()?.field(field).map(Into::into)
}

fn pid_handle(pid: Pid) -> Result<OwnedFd, Errno> {
    let raw = i32::try_from(pid.0).ok();
    let pid = raw.and_then(rustix::process::Pid::from_raw);
    pidfd_open(pid.ok_or(Errno::SRCH)?, PidfdFlags::empty())
}
