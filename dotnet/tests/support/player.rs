//! A diagnostics socket that answers as .NET 11 and plays a recording.
//!
//! It knows ProcessInfo3, CollectTracing 2 to 5, StopTracing and ResumeRuntime. The first session
//! that names the async profiler and the runtime's provider gets the recording's very bytes, with
//! its rundown at the stop. Any other gets the events of the providers that it names, and the
//! rundown if it asks. Only one session gets the async profiler's events. Times stay as recorded.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use awaitscope_dotnet::nettrace::{Item, Reader};
use awaitscope_dotnet::{async_profiler, code};

use super::recording::for_each_event;
use super::writer::{Writer, fields, utf16};

const UNKNOWN_COMMAND: u32 = 0x8013_1385;

pub struct Player {
    path: PathBuf,
    shared: Arc<Shared>,
}

struct Shared {
    nettrace: Vec<u8>,
    closed: AtomicBool,
    played: AtomicBool,
    /// By session id. Dropping one stops its session.
    sessions: Mutex<Vec<Option<mpsc::Sender<()>>>>,
}

impl Player {
    /// Listens at `path` until it is dropped.
    pub fn start(path: &Path, nettrace: Vec<u8>) -> Self {
        let listener = UnixListener::bind(path).unwrap();
        let shared = Arc::new(Shared {
            nettrace,
            closed: false.into(),
            played: false.into(),
            sessions: Mutex::default(),
        });
        let server = shared.clone();
        thread::spawn(move || {
            let connections = listener.incoming().map_while(Result::ok);
            for stream in connections.take_while(|_| !server.closed.load(SeqCst)) {
                let server = server.clone();
                thread::spawn(move || server.answer(stream));
            }
        });
        let path = path.to_owned();
        Self { path, shared }
    }

    /// How many sessions have been started and not stopped.
    pub fn open_sessions(&self) -> usize {
        let sessions = self.shared.sessions.lock().unwrap();
        sessions.iter().flatten().count()
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        self.shared.sessions.lock().unwrap().clear();
        // Wakes the listener.
        let _ = UnixStream::connect(&self.path);
        let _ = std::fs::remove_file(&self.path);
    }
}

impl Shared {
    fn answer(&self, mut stream: UnixStream) -> io::Result<()> {
        let mut header = [0; 20];
        stream.read_exact(&mut header)?;
        let size = usize::from(u16::from_le_bytes([header[14], header[15]]));
        let mut payload = vec![0; size - header.len()];
        stream.read_exact(&mut payload)?;
        match [header[16], header[17]] {
            [4, 8] => reply(&mut stream, 0, &process_info()),
            [4, 1] => reply(&mut stream, 0, &[0; 4]),
            [2, 1] => {
                let id = u64::from_le_bytes(payload[..].try_into().unwrap());
                self.sessions.lock().unwrap()[id as usize - 1] = None;
                reply(&mut stream, 0, &payload)
            }
            [2, 3 | 4] => self.trace(stream, &payload, payload[8] != 0),
            [2, 5] => self.trace(stream, &payload, payload[8..16] != [0; 8]),
            [2, 6] => self.trace(stream, &payload, payload[12..20] != [0; 8]),
            _ => reply(&mut stream, 0xff, &fields![UNKNOWN_COMMAND]),
        }
    }

    fn trace(&self, mut stream: UnixStream, request: &[u8], rundown: bool) -> io::Result<()> {
        let names = |provider: &str| {
            let name = utf16(provider);
            request.windows(name.len()).any(|window| window == name)
        };
        let records = names(async_profiler::PROVIDER) && !self.played.swap(true, SeqCst);
        let methods = names(code::PROVIDER);
        let nettrace = if records && methods {
            self.nettrace.clone()
        } else {
            let mut writer = Writer::new(std::process::id());
            for_each_event(&self.nettrace, |event| match &*event.kind.provider {
                async_profiler::PROVIDER if !records => {}
                code::PROVIDER if !methods => {}
                code::RUNDOWN_PROVIDER if !rundown => {}
                _ => writer.event(&event),
            });
            writer.end()
        };
        let (stop, stopped) = mpsc::channel();
        let id = {
            let mut sessions = self.sessions.lock().unwrap();
            sessions.push(Some(stop));
            sessions.len() as u64
        };
        reply(&mut stream, 0, &fields![id])?;
        let (running, stopping) = nettrace.split_at(before_rundown(&nettrace));
        stream.write_all(running)?;
        let _ = stopped.recv();
        stream.write_all(stopping)
    }
}

/// How many bytes give no event of the rundown, and not the end mark.
fn before_rundown(nettrace: &[u8]) -> usize {
    let (mut reader, mut offset, mut reached) = (Reader::default(), 0, false);
    for chunk in nettrace[..nettrace.len() - 1].chunks(64) {
        let pushed = reader.push(chunk, |item| {
            reached |=
                matches!(item, Item::Event(it) if it.kind.provider == code::RUNDOWN_PROVIDER);
        });
        if reached || pushed.is_err() {
            break;
        }
        offset += chunk.len();
    }
    offset
}

fn process_info() -> Vec<u8> {
    let mut info = fields![0u32, u64::from(std::process::id()), 0u128];
    for text in [
        "dotnet /app/App.dll",
        "Linux",
        "x64",
        "App",
        "11.0.0",
        "linux-x64",
    ] {
        info.extend(fields![text.len() as u32 + 1]);
        info.extend(utf16(text));
    }
    info
}

fn reply(stream: &mut UnixStream, status: u8, payload: &[u8]) -> io::Result<()> {
    let header = fields![20 + payload.len() as u16, 0xffu8, status, 0u16];
    stream.write_all(&[b"DOTNET_IPC_V1\0", &header[..], payload].concat())
}
