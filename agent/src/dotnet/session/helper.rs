//! The processes that look after runtimes when this one cannot. Each is this program under another name.

use std::ffi::CStr;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use awaitscope_dotnet::ipc::Watchdog;

use super::doorman;
use crate::console;

const WATCHDOG_NAME: &str = "awaitscope-watchdog";
pub(super) const DOORMAN_NAME: &str = "awaitscope-doorman";

/// Give it to each client that starts a session.
pub static WATCHDOG: Watchdog = Watchdog::new(|| command(WATCHDOG_NAME), complain);

pub(super) fn command(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    // Ctrl-Z, and a signal to our process group, must not reach it.
    command.arg0(name).process_group(0);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// `None` unless this process is one of them.
pub fn run_if_helper() -> Option<ExitCode> {
    let outcome = match std::env::args_os().next()?.to_str()? {
        WATCHDOG_NAME => {
            // A service manager sends this to both of us. The watchdog ends once its parent has.
            // SAFETY: it installs no handler.
            unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
            rename(c"scope-watchdog");
            Watchdog::serve()
        }
        DOORMAN_NAME => {
            rename(c"scope-doorman");
            doorman::serve()
        }
        _ => return None,
    };
    Some(outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

/// Not to a name that `pkill awaitscope` matches.
fn rename(name: &CStr) {
    // SAFETY: the call only reads the name, which ends in a zero.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

fn complain(error: &std::io::Error) {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        console::warn(format_args!(
            "cannot start the watchdog of .NET sessions: {}; raise the limits on processes and \
             open files, and until then do not kill or stop awaitscope",
            console::cause(error)
        ));
    });
}
