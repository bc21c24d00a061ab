//! One download, within limits. The request blocks a thread of its own, which can be left behind.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use ureq::typestate::WithoutBody;
use ureq::{Agent, RequestBuilder};

use super::interrupts::Interrupts;
use super::settings::{Headers, Limits};
use crate::console::{self, cause};
use crate::https;

/// A server must send this much within each timeout, so that a trickle cannot hold the profile up.
const PROGRESS: u64 = 100 << 10;
const TIMEOUT_AFTER_INTERRUPT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(50);
const CHUNK: usize = 64 << 10;
const ELF_MAGIC: &[u8] = b"\x7fELF";

static HTTP: LazyLock<Agent> =
    LazyLock::new(|| https::client(https::system_roots(), None).build().into());

pub enum Failure {
    /// The server does not have the file.
    Missing,
    /// With the variable that sets the limit.
    OverLimit(&'static str),
    /// With what the server did.
    Server(String),
    Cache(io::Error),
    Interrupted,
}

const TOO_LARGE: Failure = Failure::OverLimit("DEBUGINFOD_MAXSIZE");

impl Failure {
    pub fn wrong_file() -> Self {
        Self::Server("it sent something else than the debug file of that build".into())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Cache(error)
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::StatusCode(404) => Self::Missing,
            // debuginfod's answer to `X-DEBUGINFOD-MAXSIZE`.
            ureq::Error::StatusCode(406) => TOO_LARGE,
            ureq::Error::StatusCode(code) => {
                Self::Server(format!("it answered with status {code}"))
            }
            ureq::Error::Io(error) => Self::Server(cause(&error)),
            other => Self::Server(other.to_string()),
        }
    }
}

/// An empty one is the end.
type Chunk = Result<Vec<u8>, Failure>;

pub struct Downloader {
    limits: Limits,
    headers: Headers,
    interrupts: Interrupts,
    /// When the user first showed impatience.
    interrupted: Option<Instant>,
}

impl Downloader {
    pub fn new(limits: Limits, headers: Headers, interrupts: Interrupts) -> Self {
        Self {
            limits,
            headers,
            interrupts,
            interrupted: None,
        }
    }

    /// Writes the ELF file at `url` to `file`.
    pub fn get(&mut self, url: String, file: &mut File) -> Result<(), Failure> {
        let mut request = HTTP.get(url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let size = self.limits.size;
        if size < u64::MAX {
            request = request.header("X-DEBUGINFOD-MAXSIZE", size);
        }
        self.interrupts.start_waiting();
        let (sender, chunks) = sync_channel(16);
        std::thread::Builder::new()
            .name("debuginfod".into())
            .spawn(move || {
                let end = read_body(request, size, &sender).map(|()| Vec::new());
                // Nobody listens after a timeout.
                let _ = sender.send(end);
            })
            .map_err(|error| Failure::Server(format!("no thread can start: {}", cause(&error))))?;
        let result = self.save(&chunks, file);
        self.interrupts.stop_waiting();
        result
    }

    fn save(&mut self, chunks: &Receiver<Chunk>, file: &mut File) -> Result<(), Failure> {
        let started = Instant::now();
        let (mut size, mut progressed) = (0, started);
        loop {
            match chunks.recv_timeout(POLL) {
                Ok(Ok(chunk)) if chunk.is_empty() => return Ok(()),
                Ok(chunk) => {
                    let (chunk, before) = (chunk?, size);
                    size += chunk.len() as u64;
                    if size > self.limits.size {
                        return Err(TOO_LARGE);
                    }
                    if size / PROGRESS > before / PROGRESS {
                        progressed = Instant::now();
                    }
                    file.write_all(&chunk)?;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Failure::wrong_file()),
            }
            self.check_interrupts(progressed)?;
            let is_overdue = started.elapsed() > self.limits.time;
            if progressed.elapsed() > self.limits.timeout || is_overdue && size < PROGRESS {
                let seconds = progressed.elapsed().as_secs();
                return Err(Failure::Server(format!(
                    "it sent next to nothing for {seconds} s"
                )));
            }
            if is_overdue {
                return Err(Failure::OverLimit("DEBUGINFOD_MAXTIME"));
            }
        }
    }

    fn check_interrupts(&mut self, progressed: Instant) -> Result<(), Failure> {
        match self.interrupts.count() {
            0 => Ok(()),
            1 => {
                let interrupted = *self.interrupted.get_or_insert_with(|| {
                    console::say("Still fetching debug info. Ctrl-C again goes on without it.");
                    Instant::now()
                });
                let is_silent = interrupted.max(progressed).elapsed() > TIMEOUT_AFTER_INTERRUPT;
                if is_silent {
                    Err(Failure::Interrupted)
                } else {
                    Ok(())
                }
            }
            _ => Err(Failure::Interrupted),
        }
    }
}

fn read_body(
    request: RequestBuilder<WithoutBody>,
    largest: u64,
    chunks: &SyncSender<Chunk>,
) -> Result<(), Failure> {
    let body = request.call()?.into_body();
    if body.content_length().is_some_and(|size| size > largest) {
        return Err(TOO_LARGE);
    }
    let mut body = body.into_reader();
    let mut chunk = vec![0; ELF_MAGIC.len()];
    body.read_exact(&mut chunk).map_err(ureq::Error::from)?;
    if chunk != ELF_MAGIC {
        return Err(Failure::wrong_file());
    }
    while !chunk.is_empty() && chunks.send(Ok(chunk)).is_ok() {
        chunk = vec![0; CHUNK];
        let length = body.read(&mut chunk).map_err(ureq::Error::from)?;
        chunk.truncate(length);
    }
    Ok(())
}
