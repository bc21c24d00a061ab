//! A process that passes for .NET, and whose diagnostics socket the test plays.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use awaitscope_dotnet::async_profiler;
use awaitscope_dotnet::code::{PROVIDER, RUNDOWN_PROVIDER};
use awaitscope_dotnet::nettrace::{Event, EventKind};
use awaitscope_tests::Target;
use tempfile::TempDir;

use crate::Dice;
use crate::support::writer::{Writer, fields, utf16, varint};

const TASKS: &str = "System.Threading.Tasks.TplEventSource";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lie {
    // In place of an answer.
    NeverAccepts,
    FullBacklog,
    AnotherListens,
    Silent,
    HangsUp,
    Garbage,
    HugeString,
    DripsReply,
    KnowsNoCommand,
    // In a session. None of these is ever closed.
    GarbageStream,
    HugeBlock,
    DripsStream,
    /// Events of no meaning, as fast as they are read.
    Noise,
    /// The largest body, again and again.
    HugeBodies,
    /// Bodies of one byte in one page, again and again.
    CrowdedPage,
    /// Its own addresses are methods, and its core library is this test.
    FalseCode,
    // Each of these asks for more and more memory.
    Methods,
    Modules,
    Kinds,
    IlMaps,
    Threads,
    Records,
    Waiters,
}

pub struct Mock {
    process: Target,
    script: Arc<Script>,
    _folder: TempDir,
    _held: (UnixListener, Option<UnixStream>),
}

struct Script {
    lie: Lie,
    pid: u32,
    /// Until then its sessions are silent.
    has_begun: AtomicBool,
    is_over: AtomicBool,
}

impl Mock {
    pub fn start(lie: Lie) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [library, socket] = ["libcoreclr.so", "socket"].map(|it| folder.path().join(it));
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let any_library = maps
            .split_whitespace()
            .find(|it| it.contains("/libgcc_s.so"));
        fs::copy(any_library.unwrap(), &library).unwrap();
        let listener = UnixListener::bind(&socket).unwrap();

        let mut command = Command::new("sh");
        let work = if lie == Lie::FalseCode {
            "while :; do :; done"
        } else {
            "read -r _"
        };
        command.args(["-c", &format!("echo ready; {work}")]);
        command
            .env("LD_PRELOAD", library)
            .env("TMPDIR", folder.path());
        let (file, backlog) = (
            listener.as_raw_fd(),
            if lie == Lie::FullBacklog { 0 } else { 64 },
        );
        // A socket's peer is whoever last called `listen`.
        let listen = move || {
            // SAFETY: neither call touches memory.
            unsafe {
                libc::nice(10);
                if lie != Lie::AnotherListens {
                    libc::listen(file, backlog);
                }
            }
            Ok(())
        };
        // SAFETY: the closure only makes system calls.
        let mut process = Target::start(unsafe { command.pre_exec(listen) });
        assert_eq!(process.read_line(), "ready");
        let filler = (lie == Lie::FullBacklog).then(|| UnixStream::connect(&socket).unwrap());
        let pid = process.id();
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let start = stat
            .rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .nth(19)
            .unwrap();
        let name = format!("dotnet-diagnostic-{pid}-{start}-socket");
        fs::rename(socket, folder.path().join(name)).unwrap();

        let script = Arc::new(Script {
            lie,
            pid,
            has_begun: AtomicBool::new(false),
            is_over: AtomicBool::new(false),
        });
        if !matches!(lie, Lie::NeverAccepts | Lie::FullBacklog) {
            let (listener, script) = (listener.try_clone().unwrap(), script.clone());
            thread::spawn(move || {
                for stream in listener.incoming().map_while(Result::ok) {
                    let script = script.clone();
                    thread::spawn(move || script.serve(stream));
                }
            });
        }
        Self {
            process,
            script,
            _folder: folder,
            _held: (listener, filler),
        }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn begin(&self) {
        self.script.has_begun.store(true, Relaxed);
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.script.is_over.store(true, Relaxed);
        // SAFETY: it touches no memory. It ends the thread that accepts.
        unsafe { libc::shutdown(self._held.0.as_raw_fd(), libc::SHUT_RDWR) };
    }
}

fn reply(outcome: u8, payload: &[u8]) -> Vec<u8> {
    let size = 20 + payload.len() as u16;
    [
        b"DOTNET_IPC_V1\0",
        &fields![size, 0xff_u8, outcome, 0u16][..],
        payload,
    ]
    .concat()
}

fn text(text: &str) -> Vec<u8> {
    [fields![text.len() as u32 + 1], utf16(text)].concat()
}

fn garbage(length: usize) -> Vec<u8> {
    let mut dice = Dice(7);
    Vec::from_iter((0..length).map(|_| dice.below(256) as u8))
}

fn drip(stream: &mut UnixStream, bytes: &[u8]) -> io::Result<()> {
    bytes.chunks(1).try_for_each(|byte| {
        thread::sleep(Duration::from_millis(200));
        stream.write_all(byte)
    })
}

impl Script {
    fn serve(&self, mut stream: UnixStream) -> io::Result<()> {
        let mut header = [0; 20];
        stream.read_exact(&mut header)?;
        let mut request = vec![0; usize::from(u16::from_le_bytes([header[14], header[15]])) - 20];
        stream.read_exact(&mut request)?;
        // Its process id is false in any case.
        let start = fields![1u32, 1u64, 0u128];
        let version = if self.lie == Lie::Records {
            "11.0.0"
        } else {
            "10.0.0"
        };
        let texts = ["mock", "Linux", "x64", "mock", version, "linux-x64"].map(text);
        let info = reply(0, &[start.clone(), texts.concat()].concat());
        match (self.lie, header[16], header[17]) {
            (Lie::HangsUp, ..) => return Ok(()),
            (Lie::Silent, ..) | (_, 2, 1) => {}
            (Lie::Garbage, ..) => stream.write_all(&garbage(1 << 20))?,
            (Lie::HugeString, ..) => {
                stream.write_all(&reply(0, &[start, fields![u32::MAX]].concat()))?
            }
            (Lie::DripsReply, ..) => drip(&mut stream, &info)?,
            (Lie::KnowsNoCommand, ..) => {
                stream.write_all(&reply(0xff, &fields![0x8013_1385_u32]))?
            }
            (_, 2, _) => {
                stream.write_all(&reply(0, &fields![1u64]))?;
                let name = utf16(TASKS);
                let is_of_tasks = request.windows(name.len()).any(|it| it == name);
                self.trace(&mut stream, is_of_tasks)?;
            }
            _ => stream.write_all(&info)?,
        }
        io::copy(&mut stream, &mut io::sink()).map(drop)
    }

    fn trace(&self, stream: &mut UnixStream, is_of_tasks: bool) -> io::Result<()> {
        while !self.has_begun.load(Relaxed) && !self.is_over.load(Relaxed) {
            thread::sleep(Duration::from_millis(10));
        }
        let mut events = Events(Writer::new(1));
        match self.lie {
            _ if is_of_tasks != (self.lie == Lie::Waiters) => return Ok(()),
            Lie::GarbageStream => {
                return stream.write_all(&[events.0.take(), garbage(1 << 20)].concat());
            }
            Lie::DripsStream => {
                events.put(1, "Noise", 1, &[0; 1000]);
                return drip(stream, &events.0.take());
            }
            Lie::HugeBlock => events.put(1, PROVIDER, 1, &vec![0; 15 << 20]),
            Lie::FalseCode => self.tell_of_false_code(&mut events),
            // These cost the test nothing, so they are floods on a busy machine too.
            Lie::Noise | Lie::HugeBodies | Lie::CrowdedPage => {
                let mut round = || {
                    (0..2000).for_each(|number| self.flood(&mut events, number));
                    events.0.take()
                };
                stream.write_all(&round())?;
                let again = round();
                while !self.is_over.load(Relaxed) {
                    stream.write_all(&again)?;
                }
            }
            _ => {
                for number in (1..).take_while(|_| !self.is_over.load(Relaxed)) {
                    self.flood(&mut events, number);
                    if events.0.len() > 60_000 {
                        stream.write_all(&events.0.take())?;
                    }
                }
            }
        }
        events.0.sequence_point(0);
        stream.write_all(&events.0.take())
    }

    fn flood(&self, events: &mut Events, number: u64) {
        match self.lie {
            Lie::HugeBodies => events.method(1, 1 << 32, 16 << 20, "Huge"),
            Lie::CrowdedPage => events.method(number, (1 << 32) + number, 1, "Tiny"),
            Lie::Methods => events.method(number, number << 12, 64, &"語".repeat(4000)),
            Lie::Modules => events.module(number, &"語".repeat(4000)),
            Lie::Kinds => {
                // Not through the writer's list of kinds, which is searched.
                events.0.define(number as u32, &kind(&"語".repeat(330), 1));
            }
            Lie::IlMaps => {
                events.method(number, number << 12, 64, "Mapped");
                let map = [fields![number, 0u64, 0u8, 6000u16], vec![1; 48_000]];
                events.put(1, PROVIDER, 190, &map.concat());
            }
            Lie::Threads => events.put(number, "Noise", 1, &[]),
            Lie::Records => {
                // A reset, then a context with 255 frames that begins inside each one before it.
                let stack = [vec![0, 0, 255], varint(number), vec![2; 255]].concat();
                let resume = [fields![7u8, 0u8, stack.len() as u16], stack].concat();
                let records = [vec![20, 0], resume.repeat(100)].concat();
                let (size, time) = (37 + records.len() as u32, monotonic());
                let head = fields![size, 1u8, size, 1u32, number, 101u32, time, time];
                events.put(1, async_profiler::PROVIDER, 1, &[head, records].concat());
            }
            Lie::Waiters => {
                // A new task awaits task 1, from a new stack.
                let waiter = number as u32 + 1;
                let payload = fields![0u32, 0u32, 1u32, 2u32, waiter];
                let stack = Arc::from(vec![number; 1000]);
                events.0.event(&Event {
                    stack: Some(&stack),
                    // It is never due.
                    time: u64::MAX / 2,
                    ..event(1, &kind(TASKS, 10), &payload)
                });
            }
            _ => events.put(1, "Noise", 1, &[]),
        }
    }

    fn tell_of_false_code(&self, events: &mut Events) {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.pid)).unwrap();
        for line in maps.lines().filter(|it| it.contains(" r-xp ")) {
            let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
            let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
            events.method(start, start, (end - start) as u32, "MoveNext");
        }
        events.method(0, u64::MAX - 8, 64, "AtTheEnd");
        events.put(1, PROVIDER, 143, &garbage(30));
        events.module(1, std::env::current_exe().unwrap().to_str().unwrap());
        events.module(2, "/nowhere/System.Private.CoreLib.dll");
        events.put(1, RUNDOWN_PROVIDER, 146, &[]);
    }
}

fn monotonic() -> u64 {
    // SAFETY: all zeros is a valid time, which the call only writes.
    let time = unsafe {
        let mut time = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time);
        time
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn kind(provider: &str, id: u32) -> EventKind {
    EventKind {
        provider: provider.into(),
        id,
        version: 1,
        name: String::new(),
    }
}

fn event<'a>(thread: u64, kind: &'a EventKind, payload: &'a [u8]) -> Event<'a> {
    Event {
        kind,
        thread,
        time: monotonic(),
        sorted: true,
        stack: None,
        payload,
    }
}

struct Events(Writer);

impl Events {
    fn put(&mut self, thread: u64, provider: &str, id: u32, payload: &[u8]) {
        self.0.event(&event(thread, &kind(provider, id), payload));
    }

    fn method(&mut self, id: u64, start: u64, size: u32, name: &str) {
        let head = fields![id, 1u64, start, size, 0x0600_0001_u32, 8u32];
        let payload = [head, utf16("False"), utf16(name), utf16("void ()")];
        self.put(1, PROVIDER, 143, &payload.concat());
    }

    fn module(&mut self, id: u64, path: &str) {
        let payload = [fields![id, 0u64, 0u32, 0u32], utf16(path), utf16("")];
        self.put(1, PROVIDER, 152, &payload.concat());
    }
}
