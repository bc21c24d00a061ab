//! The capture thread's end of a session. Nothing here blocks.

use std::fmt::Display;
use std::sync::Mutex;

use awaitscope_dotnet::async_profiler::bridge::Bridge;
use awaitscope_dotnet::async_profiler::{Joiner, Stream};
use awaitscope_dotnet::ipc::GaveUp;
use awaitscope_dotnet::task_events::TaskWaits;
use awaitscope_dotnet::{nettrace, task_events};
use awaitscope_ebpf::{Pid, now};
use awaitscope_proc::{ClockOffset, Proc};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::{mpsc, watch};

use super::bridge_reader::BridgeReader;
use crate::stats::DotnetCounts;
use crate::{console, target};

pub const FIRST_VERSION_WITH_RECORDS: u32 = 11;
/// Of up to 64 KB each. Beyond that the runtime keeps the events, then drops and counts them.
const MOST_UNREAD_NEWS: usize = 256;

/// Which of a runtime's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Events,
    Rundown,
    /// In place of a bridge that has failed.
    Records,
    Tasks(task_events::Session),
}

pub enum News {
    Version(u32),
    Bytes(Source, Vec<u8>),
    /// With whether a [`News::Failure`] has said why.
    End(Source, bool),
    Bridge(Bridge),
    /// The task library sends its events since then.
    TasksBegan(u64),
    /// The rundown has been sent, and the bridge leased.
    Prepared,
    GaveUp(Vec<GaveUp>),
    Warning(String),
    /// Something is missing from the profile for it.
    Failure(String),
    Exited,
}

/// What the capture thread wants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    pub stop: bool,
    /// The runtime has started: it has loaded more than its core library.
    pub has_program: bool,
    /// The runtime holds records that only a flush brings out.
    pub has_records: bool,
    /// Whenever this changes, the runtime's threads must reset.
    pub last_loss: Option<u64>,
}

/// The tokio thread's end.
pub struct Line {
    pub news: mpsc::Sender<News>,
    pub orders: watch::Receiver<Orders>,
}

/// All that one runtime sends. Dropping it stops its sessions.
pub struct Session {
    /// Taken at the start: the process may be gone when it is needed.
    name: String,
    news: mpsc::Receiver<News>,
    orders: watch::Sender<Orders>,
    /// Each is `None` once it has ended.
    events: Option<Stream>,
    rundown: Option<Stream>,
    records: Option<Stream>,
    pub tasks: TaskWaits,
    tasks_failed: bool,
    clock: ClockOffset,
    bridge: Option<BridgeReader>,
    major: Option<u32>,
    has_buffers: bool,
    prepared: bool,
    failed: bool,
    ended: bool,
}

impl Session {
    pub(super) fn new(pid: Pid) -> (Self, Line) {
        let (sender, news) = mpsc::channel(MOST_UNREAD_NEWS);
        let (orders, receiver) = watch::channel(Orders::default());
        let session = Self {
            name: format!("{} ({pid})", target::name(pid)),
            news,
            orders,
            events: Some(Stream::default()),
            rundown: Some(Stream::default()),
            records: Some(Stream::default()),
            tasks: TaskWaits::default(),
            tasks_failed: false,
            clock: Proc(pid.0).clock_offset(),
            bridge: None,
            major: None,
            has_buffers: false,
            prepared: false,
            failed: false,
            ended: false,
        };
        let line = Line {
            news: sender,
            orders: receiver,
        };
        (session, line)
    }

    /// The runtime's major version, once it has answered.
    pub fn major(&self) -> Option<u32> {
        self.major
    }

    /// Whether the runtime has the async profiler.
    pub fn has_records(&self) -> bool {
        self.has_buffers || self.major >= Some(FIRST_VERSION_WITH_RECORDS)
    }

    /// Whether it is worth waiting for the list of the code that was there, and for the bridge.
    pub fn expects_rundown(&self) -> bool {
        !self.prepared && !self.failed && !self.ended
    }

    /// Asks for the last events. Go on polling until it [has ended](Self::has_ended).
    pub fn stop(&mut self) {
        self.tasks.cease(self.clock.to_process(now()));
        self.orders.send_modify(|orders| orders.stop = true);
    }

    /// Whether nothing more will come. After a stop, every wait for that is bounded.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Counts it as failed, unless it has ended.
    pub fn give_up(&mut self) {
        if !self.ended {
            self.fail("it has not sent its last events in time");
        }
    }

    /// Whether it has ended for a failure, so that another might do better.
    pub fn has_broken(&self) -> bool {
        self.ended && self.failed
    }

    /// Gives `joiner` all that has come.
    pub fn poll<T>(&mut self, joiner: &mut Joiner<T>) {
        self.poll_through(joiner, |_, _| true);
    }

    /// The same, for the bytes that `passes`.
    pub fn poll_through<T>(
        &mut self,
        joiner: &mut Joiner<T>,
        mut passes: impl FnMut(Source, &[u8]) -> bool,
    ) {
        if self.ended {
            return;
        }
        for _ in 0..MOST_UNREAD_NEWS {
            match self.news.try_recv() {
                Ok(News::Bytes(source, bytes)) if !passes(source, &bytes) => {}
                Ok(news) => self.take(news, joiner),
                Err(end) => {
                    self.ended = end == TryRecvError::Disconnected;
                    break;
                }
            }
        }
        if let Some(bridge) = &mut self.bridge
            && let Err(error) = bridge.poll(joiner)
        {
            self.bridge = None;
            self.fail(error);
        }
        if self.ended {
            self.bridge = None;
        }
        self.has_buffers = joiner.stats().buffers > 0;
        let wanted = Orders {
            stop: self.orders.borrow().stop,
            has_program: joiner.code().modules().nth(1).is_some(),
            has_records: self.has_records(),
            last_loss: joiner.last_loss(),
        };
        (self.orders).send_if_modified(|orders| std::mem::replace(orders, wanted) != wanted);
    }

    /// What was lost on the way to `joiner`.
    pub fn counts<T>(&self, joiner: &Joiner<T>) -> DotnetCounts {
        DotnetCounts {
            sessions_failed: self.failed.into(),
            ..DotnetCounts::of(joiner)
        }
    }

    fn take<T>(&mut self, news: News, joiner: &mut Joiner<T>) {
        match news {
            News::Version(major) => self.major = Some(major),
            News::TasksBegan(time) => self.tasks.begin(self.clock.to_process(time)),
            News::Bytes(Source::Tasks(session), bytes) => {
                let now = self.clock.to_process(now());
                if let Err(error) = self.tasks.push(session, &bytes, now)
                    && !std::mem::replace(&mut self.tasks_failed, true)
                {
                    self.fail(error);
                }
            }
            News::Bytes(source, bytes) => {
                if let Some(stream) = self.stream(source)
                    && let Some(Err(error)) = stream.as_mut().map(|it| it.push(&bytes, joiner))
                {
                    *stream = None;
                    self.fail(error);
                    if source == Source::Events {
                        self.stop();
                    }
                }
            }
            News::End(source, explained) => {
                let end = self.stream(source).and_then(Option::take);
                match end.map(|mut it| it.finish(joiner)) {
                    Some(Err(nettrace::Error::Unfinished { .. })) if explained => {}
                    Some(Err(error)) => self.fail(error),
                    _ => {}
                }
            }
            News::Bridge(bridge) => self.bridge = Some(BridgeReader::new(bridge)),
            News::Prepared => self.prepared = true,
            News::GaveUp(wishes) => wishes.into_iter().for_each(|wish| self.note(wish)),
            News::Warning(text) => self.warn(text),
            News::Failure(text) => self.fail(text),
            News::Exited if joiner.code().has_rundown() => {}
            News::Exited => self.fail(
                "it exited before it had listed its code, so some managed frames have no name; \
                 start it with awaitscope record --suspend",
            ),
        }
    }

    fn stream(&mut self, source: Source) -> Option<&mut Option<Stream>> {
        match source {
            Source::Events => Some(&mut self.events),
            Source::Rundown => Some(&mut self.rundown),
            Source::Records => Some(&mut self.records),
            Source::Tasks(_) => None,
        }
    }

    fn fail(&mut self, what: impl Display) {
        self.failed = true;
        self.warn(what);
    }

    /// Once for all runtimes: a build can start hundreds.
    fn note(&self, wish: GaveUp) {
        static SAID: Mutex<Vec<GaveUp>> = Mutex::new(Vec::new());
        if let Ok(mut said) = SAID.lock()
            && !said.contains(&wish)
        {
            said.push(wish);
            console::say(format_args!("note: {}: {wish}", self.name));
        }
    }

    fn warn(&self, what: impl Display) {
        console::warn(format_args!("{}: {what}", self.name));
    }
}
