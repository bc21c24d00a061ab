//! The command after `--`.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use anyhow::{Result, anyhow};
use awaitscope_ebpf::Pid;
use rustix::process::{Signal, pidfd_send_signal};

use crate::target::wait_readable;
use crate::{console, target};

/// How long a command gets to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(10);

pub struct Launched {
    child: Child,
    exit: OwnedFd,
}

/// The file that `program` will run, if it can be told.
pub fn find_program(program: &OsStr) -> Option<PathBuf> {
    let program = Path::new(program);
    if program.components().count() > 1 {
        return program.canonicalize().ok();
    }
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).find_map(|folder| folder.join(program).canonicalize().ok())
}

impl Launched {
    pub fn start(
        program: &OsStr,
        arguments: &[OsString],
        variable: Option<(&str, OsString)>,
    ) -> Result<Self> {
        let child = Command::new(program)
            .args(arguments)
            .envs(variable)
            .spawn()
            .map_err(|error| {
                let remedy = match error.kind() {
                    ErrorKind::NotFound => "give its full path, since sudo has a PATH of its own",
                    _ => "check that it is a program and may be executed",
                };
                anyhow!(
                    "cannot run {}: {}; {remedy}",
                    program.display(),
                    console::cause(&error)
                )
            })?;
        let exit = target::exit_handle(Pid(child.id()))?;
        Ok(Self { child, exit })
    }

    pub fn exit_handle(&self) -> Result<OwnedFd> {
        Ok(self.exit.try_clone()?)
    }

    /// Asks the command to end if it has not, and returns its status as a shell would.
    pub fn finish(mut self) -> ExitCode {
        let asked = !wait_readable(self.exit.as_fd(), Duration::ZERO)
            && pidfd_send_signal(&self.exit, Signal::TERM).is_ok();
        wait_readable(self.exit.as_fd(), GRACE);
        let Ok(Some(status)) = self.child.try_wait() else {
            let pid = self.child.id();
            console::warn(format_args!(
                "the command still runs after SIGTERM; end it with kill {pid}"
            ));
            return ExitCode::SUCCESS;
        };
        match status.signal() {
            Some(libc::SIGTERM) if asked => ExitCode::SUCCESS,
            Some(signal) => ExitCode::from(128 + signal as u8),
            None => ExitCode::from(status.code().unwrap_or(1) as u8),
        }
    }
}
