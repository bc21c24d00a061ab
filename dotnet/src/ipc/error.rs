//! What can go wrong on the socket, and what to do about it.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

/// Why a runtime cannot be asked. Each message is one line, to be shown after the process's name.
#[derive(Debug, thiserror::Error)]
pub enum IpcError {
    /// The process's environment forbids the socket.
    #[error("its diagnostics are switched off by {0}=0; restart it without that variable")]
    SwitchedOff(String),
    /// There is no socket, or none yet.
    #[error(
        "it has no diagnostics socket in {}; .NET opens one as it starts, if that folder is \
         writable and EnableDiagnostics is not 0 in runtimeconfig.json",
        .0.display()
    )]
    NoSocket(PathBuf),
    /// The runtime listens on a socket that has lost its name.
    #[error(
        "its diagnostics socket {} was deleted; restart it with a TMPDIR that nothing cleans",
        .0.display()
    )]
    Deleted(PathBuf),
    /// We may not look at the process or connect to it.
    #[error(
        "its diagnostics socket is not open to this user; run as its user, as root, or with \
         CAP_SYS_PTRACE and CAP_DAC_OVERRIDE"
    )]
    Denied,
    /// Something else listens under the socket's name.
    #[error("another process listens on its diagnostics socket; give it a TMPDIR of its own")]
    WrongPeer,
    /// No answer came in time.
    #[error(
        "its diagnostics socket was silent for {0:?}; continue it if it is stopped or frozen, and \
         end other tools that trace it"
    )]
    Hang(Duration),
    /// The watchdog has ended the connection.
    #[error(
        "awaitscope was stopped, so its watchdog ended the sessions, which would hold the app up"
    )]
    Interrupted,
    /// The process is gone.
    #[error("it has exited")]
    Exited,
    /// The process lives, but hung up.
    #[error("it closed its diagnostics socket without an answer, as it does when it exits")]
    Closed,
    /// The runtime does not know a command that has no substitute.
    #[error("its runtime is too old for {wanted}; that needs .NET {since} or later")]
    TooOld {
        /// What was asked for.
        wanted: &'static str,
        /// The first version that can do it.
        since: u32,
    },
    /// The runtime knows the command and failed.
    #[error("its runtime refused {command} with {code:#010x}: {}", explain(*.code))]
    Refused {
        /// The command's name.
        command: &'static str,
        /// An HRESULT.
        code: u32,
    },
    /// The hook was not sent, because loading it would fail.
    #[error("it cannot load the startup hook {}: {}", .0.display(), .1)]
    UnusableHook(PathBuf, &'static str),
    /// The answer is not of the protocol.
    #[error("its diagnostics socket sent {0}")]
    Malformed(&'static str),
    /// The request cannot be put into a message.
    #[error("the request cannot be sent: {0}")]
    Request(&'static str),
    /// Any other failure of a system call.
    #[error("its diagnostics socket failed: {0}")]
    Io(io::Error),
}

impl From<io::Error> for IpcError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        match error.kind() {
            PermissionDenied => Self::Denied,
            UnexpectedEof | BrokenPipe | ConnectionReset | ConnectionRefused => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

fn explain(code: u32) -> &'static str {
    match code {
        0x8013_1384 | 0x8013_1386 => "it could not decode the request",
        0x8013_1515 => "not supported",
        0x8013_135b | 0x8013_1371 => "it is still starting; try again",
        0x8007_0057 => "invalid argument",
        0x8007_0002 => "file not found; the path must be valid inside the process's own root",
        0x8000_4005 => "general failure, such as too many tracing sessions",
        _ => "the code is an HRESULT",
    }
}
