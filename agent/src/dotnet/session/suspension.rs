//! `--suspend`: runtimes connect to us at their start, and wait until their sessions run.
//!
//! It is not the default because it cannot be made safe. The variable passes to all descendants,
//! and a runtime that finds nobody at the port waits for ever.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use awaitscope_dotnet::ipc::{Listener, Suspended};
use awaitscope_ebpf::Pid;
use awaitscope_proc::Proc;
use rustc_hash::FxHashSet;
use tempfile::TempDir;
use tokio::sync::{oneshot, watch};

use super::{Sessions, lookout};
use crate::console;

/// A runtime whose session does not begin goes on after this.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_CLOSE: Duration = Duration::from_secs(15);

/// Tells which runtimes may go on.
#[derive(Default)]
pub struct Gate {
    used: AtomicBool,
    opened: watch::Sender<FxHashSet<Pid>>,
}

impl Gate {
    fn is_used(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }

    /// The session of `pid` runs, or never will.
    pub fn open(&self, pid: Pid) {
        if self.is_used() {
            self.opened.send_if_modified(|pids| pids.insert(pid));
        }
    }

    async fn pass(self: Arc<Self>, runtime: Suspended) {
        let pid = Pid(runtime.pid());
        let mut opened = self.opened.subscribe();
        let open = async { drop(opened.wait_for(|pids| pids.contains(&pid)).await) };
        let _ = tokio::time::timeout(LONGEST_WAIT, open).await;
        self.opened.send_if_modified(|pids| pids.remove(&pid));
        // The listener tries again by itself, and the session reports a runtime that hangs.
        let _ = runtime.resume().await;
    }
}

/// The socket that runtimes connect to. Dropping it resumes all that have.
pub struct Port {
    variable: (&'static str, OsString),
    folder: TempDir,
    close: Option<oneshot::Sender<()>>,
    closed: mpsc::Receiver<()>,
}

impl Port {
    pub fn open(sessions: Sessions) -> Result<Self> {
        let tokio = sessions.tokio.clone();
        let _inside = tokio.enter();
        let bind = || {
            let folder = crate::private::temporary_folder()?;
            let path = folder.path().join("port");
            let listener = Listener::bind(&path)?;
            // The command may change its user. Whoever connects is only told to go on.
            fs::set_permissions(&path, Permissions::from_mode(0o666))?;
            fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
            std::io::Result::Ok((folder, listener))
        };
        let (folder, mut listener) = bind()
            .context("cannot make a socket for --suspend; set TMPDIR to a short, writable path")?;
        sessions.gate.used.store(true, Ordering::Relaxed);
        let variable = listener.variable();
        let (close, mut closing) = oneshot::channel();
        let (serving, closed) = mpsc::channel();
        tokio.spawn(async move {
            loop {
                tokio::select! {
                    Some(runtime) = listener.accept() => {
                        let pid = Pid(runtime.pid());
                        if lookout::is_descendant(pid) {
                            sessions.anticipate(pid);
                        }
                        tokio::spawn(sessions.gate.clone().pass(runtime));
                    }
                    _ = &mut closing => break,
                }
            }
            listener.close().await;
            drop(serving);
        });
        Ok(Self {
            variable,
            folder,
            close: Some(close),
            closed,
        })
    }

    pub fn variable(&self) -> (&'static str, OsString) {
        self.variable.clone()
    }

    /// The processes that have our port in their environment.
    fn heirs(&self) -> Vec<String> {
        let (name, value) = &self.variable;
        let has_port = |process: &Proc| {
            let environment = process.environment().unwrap_or_default();
            environment.get(name) == Some(value.as_bytes())
        };
        let heirs = Proc::all().filter(has_port);
        heirs.map(|Proc(id)| id.to_string()).collect()
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        drop(self.close.take());
        let _ = self.closed.recv_timeout(LONGEST_CLOSE);
        let heirs = self.heirs();
        if !heirs.is_empty() {
            // Whoever made a folder of this name next would command their runtimes.
            self.folder.disable_cleanup(true);
            console::warn(format_args!(
                "a .NET program that inherits {} from the command will now wait for ever at its \
                 start; end these processes, then remove {}: {}",
                self.variable.0,
                self.folder.path().display(),
                heirs.join(" ")
            ));
        }
    }
}
