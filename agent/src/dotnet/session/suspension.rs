//! `--suspend`: runtimes connect to [the doorman](super::doorman) at their start, and wait until their
//! sessions run.
//!
//! It is not the default because the variable passes to all descendants, and a runtime that finds
//! nobody at the port waits for ever.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use awaitscope_dotnet::ipc::Listener;
use awaitscope_ebpf::Pid;
use tokio::io::AsyncReadExt;
use tokio::task::JoinHandle;

use super::{Sessions, doorman, helper, lookout};
use crate::{console, target};

const LONGEST_CLOSE: Duration = Duration::from_secs(5);

/// Tells the doorman, if there is one, which runtimes may go on.
#[derive(Default)]
pub struct Gate(OnceLock<UnixStream>);

impl Gate {
    /// The session of `pid` runs, or never will.
    pub fn open(&self, pid: Pid) {
        if let Some(mut doorman) = self.0.get() {
            // If this fails, the runtime only waits its full time.
            let _ = doorman.write(&pid.0.to_le_bytes());
        }
    }
}

/// The socket that runtimes connect to. Once this is dropped, none of them waits.
pub struct Port {
    value: OsString,
    doorman: Child,
    gate: Arc<Gate>,
    arrivals: JoinHandle<()>,
}

impl Port {
    pub fn open(sessions: Sessions) -> Result<Self> {
        let start = || {
            let (channel, other) = UnixStream::pair()?;
            let mut command = helper::command(helper::DOORMAN_NAME);
            io::Result::Ok((channel, command.stdin(OwnedFd::from(other)).spawn()?))
        };
        let (channel, doorman) = start().context(
            "cannot start a process for --suspend; raise the limits on processes and open files",
        )?;
        // Nothing follows it until the command runs.
        let mut value = Vec::new();
        let _ = BufReader::new(&channel).read_until(0, &mut value);
        (value.pop().filter(|&end| end == 0))
            .context("cannot make a socket for --suspend; set TMPDIR to a short, writable path")?;

        let (tokio, gate) = (sessions.tokio.clone(), sessions.gate.clone());
        let _inside = tokio.enter();
        channel.set_nonblocking(true)?;
        let mut waiting = tokio::net::UnixStream::from_std(channel.try_clone()?)?;
        gate.0.get_or_init(|| channel);
        let arrivals = tokio.spawn(async move {
            while let Ok(pid) = waiting.read_u32_le().await.map(Pid) {
                if lookout::is_descendant(pid) {
                    sessions.anticipate(pid);
                }
            }
        });
        Ok(Self {
            value: OsString::from_vec(value),
            doorman,
            gate,
            arrivals,
        })
    }

    pub fn variable(&self) -> (&'static str, OsString) {
        (Listener::VARIABLE, self.value.clone())
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.arrivals.abort();
        if let Some(channel) = self.gate.0.get() {
            let _ = channel.shutdown(Shutdown::Write);
        }
        let (doorman, heirs) = (self.doorman.id(), doorman::heirs(self.value.as_bytes()));
        if !heirs.is_empty() {
            let heirs = Vec::from_iter(heirs.iter().map(|it| it.0.to_string()));
            console::say(format_args!(
                "note: process {doorman} stays, so that .NET programs which inherit {} can start, \
                 until these have ended: {}",
                Listener::VARIABLE,
                heirs.join(" ")
            ));
        } else if let Ok(exit) = target::exit_handle(Pid(doorman)) {
            target::wait_readable(exit.as_fd(), LONGEST_CLOSE);
            let _ = self.doorman.try_wait();
        }
    }
}
