//! Tells whether a runtime is still starting. Its socket answers long before it can do a rundown,
//! and no command says which it is.

use std::time::{Duration, SystemTime};

use awaitscope_dotnet::ipc::Client;
use awaitscope_ebpf::Pid;
use awaitscope_proc::Proc;
use tokio::time::{Instant, sleep};

/// From its socket to its program. A single-file app maps no assembly, so only this tells.
const LONGEST_START: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(10);
const SUSPENSION: &str = "DOTNET_DefaultDiagnosticPortSuspend";

pub struct StartUp {
    pid: Pid,
    /// It waits until some tool tells it to go on.
    is_suspended: bool,
    left: Duration,
}

impl StartUp {
    /// `None` if it is over.
    pub fn of(pid: Pid, client: &Client) -> Option<Self> {
        if has_program(pid) {
            return None;
        }
        let environment = Proc(pid.0).environment().unwrap_or_default();
        let is_suspended = environment.get(SUSPENSION) == Some(b"1");
        let born = client.listening_since().filter(|_| !is_suspended);
        let age = born.and_then(|born| SystemTime::now().duration_since(born).ok());
        let left = LONGEST_START.checked_sub(age.unwrap_or_default())?;
        Some(Self {
            pid,
            is_suspended,
            left,
        })
    }

    /// Lets it go on if it is suspended, and waits for its end.
    pub async fn finish(self, client: &Client) {
        if self.is_suspended {
            // If this fails, so will the next command, which says why.
            let _ = client.resume().await;
        }
        let end = Instant::now() + self.left;
        while Instant::now() < end && !has_program(self.pid) {
            sleep(POLL).await;
        }
    }
}

/// Also true once the process has gone.
fn has_program(pid: Pid) -> bool {
    let maps = Proc(pid.0).read("maps").unwrap_or_default();
    let is_program = |line: &[u8]| line.ends_with(b".dll") && !line.ends_with(b".CoreLib.dll");
    maps.is_empty() || maps.split(|&it| it == b'\n').any(is_program)
}
