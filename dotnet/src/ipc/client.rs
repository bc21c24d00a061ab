//! Sends commands to one runtime.

use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, timeout_at};

use super::connection::{Connection, Stage};
use super::watchdog::Subject;
use super::wire::{self, Command, Fields, Request};
use super::{IpcError, ProcessInfo, Session, Ticket, Tracing, Watchdog, hook, locate};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the next connection comes from.
#[derive(Debug)]
pub(super) enum Endpoint {
    /// An `O_PATH` descriptor of the runtime's socket.
    Socket(OwnedFd),
    /// The runtime connects to us, again after each command.
    Reverse(Mutex<mpsc::Receiver<UnixStream>>),
}

/// A way to one runtime. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    endpoint: Arc<Endpoint>,
    pid: Option<u32>,
    timeout: Duration,
    watchdog: Option<&'static Watchdog>,
}

impl Client {
    /// Finds the socket of the process that we know as `pid`. Nothing is sent yet.
    ///
    /// A runtime that has only just started gives [`IpcError::NoSocket`]; try again.
    pub async fn attach(pid: u32) -> Result<Self, IpcError> {
        let socket = on_target_files(move || locate::socket_of(pid)).await?;
        Ok(Self::new(Endpoint::Socket(socket), Some(pid)))
    }

    /// The socket at `path`, whoever listens there.
    pub fn at(path: &Path) -> Result<Self, IpcError> {
        Ok(Self::new(Endpoint::Socket(locate::socket_at(path)?), None))
    }

    pub(super) fn new(endpoint: Endpoint, pid: Option<u32>) -> Self {
        Self {
            endpoint: Arc::new(endpoint),
            pid,
            timeout: DEFAULT_TIMEOUT,
            watchdog: None,
        }
    }

    /// How long a runtime may be silent when it owes an answer; 10 seconds by default.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Has `watchdog` end its connections if this process is killed or stopped. Not those of a
    /// runtime that connects to us.
    #[must_use]
    pub fn with_watchdog(mut self, watchdog: &'static Watchdog) -> Self {
        self.watchdog = Some(watchdog);
        self
    }

    /// If this process is killed while the ticket lives, the watchdog removes the startup hook `name`
    /// from `folder`, once the runtime is done with it. The file need not exist yet.
    pub fn entrust_hook(&self, folder: BorrowedFd<'_>, name: &str) -> Option<Ticket> {
        self.entrust(&Subject::Hook(name.into()), folder)
    }

    fn entrust(&self, subject: &Subject, file: BorrowedFd<'_>) -> Option<Ticket> {
        let Endpoint::Socket(socket) = &*self.endpoint else {
            return None;
        };
        (self.watchdog?).entrust(subject, self.pid, file, socket.as_fd())
    }

    /// The process id as we see it. Unknown for [`Client::at`].
    pub fn pid(&self) -> Option<u32> {
        self.pid
    }

    /// When the runtime made its socket. Unknown for one that connected to us.
    pub fn listening_since(&self) -> Option<SystemTime> {
        let Endpoint::Socket(socket) = &*self.endpoint else {
            return None;
        };
        let socket = std::fs::File::from(socket.try_clone().ok()?);
        socket.metadata().ok()?.modified().ok()
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// As much as the runtime's version tells.
    pub async fn process_info(&self) -> Result<ProcessInfo, IpcError> {
        let ask = async |command| {
            let (payload, _) = self.send(&Request::new(command)).await?;
            ProcessInfo::parse(&payload, command)
        };
        for command in [Command::ProcessInfo3, Command::ProcessInfo2] {
            match ask(command).await {
                Err(IpcError::TooOld { .. }) => {}
                result => return result,
            }
        }
        ask(Command::ProcessInfo).await
    }

    /// Starts a session. [`Session::gave_up`] tells where it differs from what was asked for.
    pub async fn trace(&self, mut tracing: Tracing) -> Result<Session, IpcError> {
        let mut gave_up = Vec::new();
        loop {
            match self.send(&tracing.request()?).await {
                Ok((payload, mut events)) => {
                    let id = Fields(&payload).u64()?;
                    events.began(id);
                    return Ok(Session::new(self.clone(), id, events, gave_up));
                }
                Err(IpcError::TooOld { .. }) => gave_up.push(tracing.step_back()?),
                Err(error) => return Err(error),
            }
        }
    }

    /// Lets a runtime that is suspended at its start go on. Harmless for one that runs.
    pub async fn resume(&self) -> Result<(), IpcError> {
        self.run(&Request::new(Command::ResumeRuntime)).await
    }

    /// Loads the assembly at `path`, as the target sees it, and calls its `StartupHook.Initialize`:
    /// at once in a running process, before `Main` in one that is still starting, though the reply
    /// comes at once. It can never be unloaded.
    ///
    /// A hook that throws or fails to load **ends the process**. Where the process id is known, a
    /// file that the process cannot read, that is no hook or that is built for a newer runtime is
    /// therefore refused here.
    pub async fn apply_startup_hook(&self, path: &Path) -> Result<(), IpcError> {
        let text = path
            .to_str()
            .filter(|text| path.is_absolute() && !text.contains(':'));
        let text = text.ok_or(IpcError::Request(
            "a hook's path must be absolute UTF-8 with no colon",
        ))?;
        if let Some(pid) = self.pid {
            let (path, major) = (path.to_owned(), self.process_info().await?.major_version());
            let checked = on_target_files(move || hook::check(pid, &path, major)).await;
            checked.map_err(|error| self.blame_exit(error))?;
        }
        self.run(Request::new(Command::ApplyStartupHook).string(text))
            .await
    }

    async fn run(&self, request: &Request) -> Result<(), IpcError> {
        wire::check_result(&self.send(request).await?.0, request.command)
    }

    /// The reply's payload and the connection.
    async fn send(&self, request: &Request) -> Result<(Vec<u8>, Connection), IpcError> {
        let (deadline, hang) = (Instant::now() + self.timeout, || {
            IpcError::Hang(self.timeout)
        });
        let posted = timeout_at(deadline, self.post(request)).await;
        let posted = posted.unwrap_or_else(|_| Err(hang()));
        let mut connection = posted.map_err(|error| self.blame_exit(error))?;
        let reply = timeout_at(deadline, connection.reply(request)).await;
        match reply.unwrap_or_else(|_| Err(hang())) {
            Ok(payload) => Ok((payload, connection)),
            Err(_) if connection.is_revoked() => Err(IpcError::Interrupted),
            Err(error) => Err(self.blame_exit(error)),
        }
    }

    /// The connection that the reply will come on. There is no limit on the time.
    pub(super) async fn post(&self, request: &Request) -> Result<Connection, IpcError> {
        let message = request.encode()?;
        let (subject, stage) = match request.command.opens_session() {
            true => (Subject::Trace, Stage::Opening),
            false => (Subject::Command, Stage::Command),
        };
        let (stream, ticket) = self.connect(&subject).await?;
        let mut connection = Connection::new(stream, self.clone(), stage, ticket);
        match connection.stream.write_all(&message).await {
            Ok(()) => Ok(connection),
            Err(_) if connection.is_revoked() => Err(IpcError::Interrupted),
            Err(error) => Err(error.into()),
        }
    }

    /// Sends `request` from a destructor, and does not wait for the reply.
    pub(super) fn send_and_forget(&self, request: Request) {
        match &*self.endpoint {
            // This works even while tokio shuts down. If it fails, there is nobody to tell.
            Endpoint::Socket(socket) => {
                let dialed = new_stream().and_then(|stream| self.dial(stream, socket));
                if let (Ok(mut stream), Ok(message)) = (dialed, request.encode()) {
                    let _ = stream.write_all(&message);
                }
            }
            Endpoint::Reverse(_) => {
                if let Ok(tokio) = tokio::runtime::Handle::try_current() {
                    let client = self.clone();
                    tokio.spawn(async move { client.send(&request).await.map(drop) });
                }
            }
        }
    }

    /// An exit shows first as a hang-up or as silence.
    pub(super) fn blame_exit(&self, error: IpcError) -> IpcError {
        match error {
            IpcError::Closed | IpcError::Hang(_) | IpcError::Io(_)
                if self.pid.is_some_and(locate::has_exited) =>
            {
                IpcError::Exited
            }
            error => error,
        }
    }

    async fn connect(&self, subject: &Subject) -> Result<(UnixStream, Option<Ticket>), IpcError> {
        match &*self.endpoint {
            Endpoint::Socket(socket) => loop {
                let stream = new_stream()?;
                let ticket = self.entrust(subject, stream.as_fd());
                match self.dial(stream, socket) {
                    // The listener's queue is full, and nothing signals when it has room.
                    Err(IpcError::Io(error)) if error.kind() == ErrorKind::WouldBlock => {
                        tokio::time::sleep(Duration::from_millis(20)).await;
                    }
                    stream => return Ok((UnixStream::from_std(stream?)?, ticket)),
                }
            },
            Endpoint::Reverse(connections) => {
                let mut connections = connections.lock().await;
                if self.pid.is_some_and(locate::has_exited) {
                    return Err(IpcError::Exited);
                }
                Ok((connections.recv().await.ok_or(IpcError::Closed)?, None))
            }
        }
    }

    /// Connects without blocking, and only to the process itself.
    fn dial(
        &self,
        stream: OwnedFd,
        socket: &OwnedFd,
    ) -> Result<std::os::unix::net::UnixStream, IpcError> {
        let connect = || -> std::io::Result<_> {
            let address = SocketAddrUnix::new(format!("/proc/self/fd/{}", socket.as_raw_fd()))?;
            Ok(rustix::net::connect(&stream, &address)?)
        };
        connect()?;
        if let Some(pid) = self.pid {
            let peer = rustix::net::sockopt::socket_peercred(&stream);
            if !peer.is_ok_and(|peer| peer.pid.as_raw_pid().unsigned_abs() == pid) {
                return Err(IpcError::WrongPeer);
            }
        }
        Ok(stream.into())
    }
}

fn new_stream() -> Result<OwnedFd, IpcError> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let stream = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None);
    Ok(stream.map_err(std::io::Error::from)?)
}

/// The target's file system can be one that blocks.
async fn on_target_files<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, IpcError> + Send + 'static,
) -> Result<T, IpcError> {
    tokio::time::timeout(DEFAULT_TIMEOUT, tokio::task::spawn_blocking(work))
        .await
        .map_err(|_| IpcError::Hang(DEFAULT_TIMEOUT))?
        .map_err(|error| IpcError::Io(error.into()))?
}
