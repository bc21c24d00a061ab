//! Runtimes that connect to us, and wait until they are resumed.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use super::client::Endpoint;
use super::wire::Fields;
use super::{Client, IpcError, locate};

const GREETING: &[u8; 8] = b"ADVR_V1\0";
const GREETING_SIZE: usize = 34;
/// No runtime waits longer for us, whatever becomes of its [`Suspended`].
const LONGEST_SUSPENSION: Duration = Duration::from_secs(10);
const RESUME_ATTEMPTS: usize = 3;

/// The process id as we see it, and the cookie, which changes with `exec`.
type Identity = (u32, [u8; 16]);
type Outcome = oneshot::Sender<Result<(), IpcError>>;

/// A socket that runtimes connect to before they run any managed code.
///
/// Child processes inherit the variable, so any number may come. Each is resumed, whether or not
/// it is accepted. Dropping the listener does not end that: only [`Listener::close`] or the end
/// of the tokio runtime does.
#[derive(Debug)]
pub struct Listener {
    path: PathBuf,
    arrivals: mpsc::UnboundedReceiver<Suspended>,
    close: oneshot::Sender<()>,
    server: JoinHandle<()>,
}

/// A runtime that waits at its start. It goes on when this is dropped, or after 10 seconds.
#[derive(Debug)]
pub struct Suspended {
    client: Client,
    pid: u32,
    release: oneshot::Sender<Outcome>,
}

impl Suspended {
    /// The process id as we see it.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// A clone stays usable after the resume, until the listener is closed.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Lets the runtime go on, and waits until it has heard so.
    pub async fn resume(self) -> Result<(), IpcError> {
        let (sender, outcome) = oneshot::channel();
        let _ = self.release.send(sender);
        match outcome.await {
            Ok(result) => result,
            // Its time had run out. A second resume tells whether the first one worked.
            Err(_) => self.client.resume().await,
        }
    }
}

impl Listener {
    /// What names the ports in a runtime's environment.
    pub const VARIABLE: &str = "DOTNET_DiagnosticPorts";

    /// Creates the socket at `path`, which the runtimes must be able to reach and write to.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        if path
            .as_os_str()
            .as_bytes()
            .iter()
            .any(|byte| b",;".contains(byte))
        {
            let message = format!(
                "{} cannot name a path with a comma or a semicolon",
                Self::VARIABLE
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let (announce, arrivals) = mpsc::unbounded_channel();
        let (close, closed) = oneshot::channel();
        let server = Server {
            socket: UnixListener::bind(&path)?,
            path: path.clone(),
            announce,
            known: FxHashMap::default(),
            resumes: JoinSet::new(),
            idle: JoinSet::new(),
        };
        Ok(Self {
            path,
            arrivals,
            close,
            server: tokio::spawn(server.run(closed)),
        })
    }

    /// The name and value to put into a command's environment. Ports that our own environment
    /// names are kept.
    pub fn variable(&self) -> (&'static str, OsString) {
        let mut value = std::env::var_os(Self::VARIABLE).unwrap_or_default();
        if !value.is_empty() {
            value.push(";");
        }
        value.push(&self.path);
        (Self::VARIABLE, value)
    }

    /// The next runtime. Safe to cancel.
    pub async fn accept(&mut self) -> Option<Suspended> {
        self.arrivals.recv().await
    }

    /// Resumes all that have connected and were not accepted, then removes the socket.
    /// Stop their sessions first.
    pub async fn close(self) {
        drop(self.arrivals);
        let _ = self.close.send(());
        let _ = self.server.await;
    }
}

struct Server {
    socket: UnixListener,
    path: PathBuf,
    announce: mpsc::UnboundedSender<Suspended>,
    known: FxHashMap<Identity, mpsc::Sender<UnixStream>>,
    resumes: JoinSet<()>,
    idle: JoinSet<()>,
}

impl Server {
    async fn run(mut self, mut closed: oneshot::Receiver<()>) {
        let mut greetings = JoinSet::new();
        // Once told, whether to close. A listener that is only dropped says no.
        let mut closing = None;
        loop {
            let done = closing == Some(true) && greetings.is_empty() && self.resumes.is_empty();
            tokio::select! {
                biased;
                Some(greeted) = greetings.join_next() => {
                    if let Ok(Ok(Some((identity, stream)))) = greeted {
                        self.route(identity, stream);
                    }
                }
                Some(_) = self.resumes.join_next() => {}
                Some(_) = self.idle.join_next() => {}
                signal = &mut closed, if closing.is_none() => closing = Some(signal.is_ok()),
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, _)) => drop(greetings.spawn(timeout(LONGEST_SUSPENSION, greet(stream)))),
                    // Out of descriptors, most likely. The connection stays in the queue.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
                // Gives tokio a turn to notice connections that are in the queue already.
                () = tokio::time::sleep(Duration::from_millis(1)), if done => return,
            }
        }
    }

    fn route(&mut self, identity: Identity, stream: UnixStream) {
        if !self.known.contains_key(&identity) {
            self.known.retain(|(pid, _), _| !locate::has_exited(*pid));
            let connections = self.admit(identity.0);
            self.known.insert(identity, connections);
        }
        if let Err(unwanted) = self.known[&identity].try_send(stream) {
            // A runtime whose connection is closed comes back at once, so hold it until it exits.
            let mut stream = unwanted.into_inner();
            self.idle.spawn(async move { drop(stream.read_u8().await) });
        }
    }

    fn admit(&mut self, pid: u32) -> mpsc::Sender<UnixStream> {
        let (sender, connections) = mpsc::channel(4);
        let client = Client::new(Endpoint::Reverse(Mutex::new(connections)), Some(pid));
        let (release, released) = oneshot::channel();
        self.resumes.spawn(resume_when(released, client.clone()));
        let _ = self.announce.send(Suspended {
            client,
            pid,
            release,
        });
        sender
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

async fn greet(mut stream: UnixStream) -> Option<(Identity, UnixStream)> {
    let mut greeting = [0; GREETING_SIZE];
    stream.read_exact(&mut greeting).await.ok()?;
    let cookie = Fields(greeting.strip_prefix(GREETING)?).bytes().ok()?;
    // The greeting has a process id too, but of the runtime's own namespace.
    let pid = stream.peer_cred().ok()?.pid()?.unsigned_abs();
    Some(((pid, cookie), stream))
}

async fn resume_when(released: oneshot::Receiver<Outcome>, client: Client) {
    let outcome = timeout(LONGEST_SUSPENSION, released).await;
    let mut result = Ok(());
    for _ in 0..RESUME_ATTEMPTS {
        result = client.resume().await;
        if matches!(result, Ok(()) | Err(IpcError::Exited)) {
            break;
        }
    }
    if let Ok(Ok(outcome)) = outcome {
        let _ = outcome.send(result);
    }
}
