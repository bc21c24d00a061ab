//! The capture thread's end of a session. Nothing here blocks.

use std::fmt::Display;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use awaitscope_dotnet::async_profiler::bridge::Bridge;
use awaitscope_dotnet::async_profiler::{Joiner, Stream};
use awaitscope_dotnet::ipc::{GaveUp, IpcError};
use awaitscope_dotnet::task_events::TaskWaits;
use awaitscope_dotnet::{allowance, nettrace, task_events};
use awaitscope_ebpf::{Pid, now};
use awaitscope_proc::{ClockOffset, Proc};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::{mpsc, watch};

use super::bridge_reader::BridgeReader;
use super::ration::{Ration, Stopwatch};
use crate::stats::DotnetCounts;
use crate::{console, target};

pub const FIRST_VERSION_WITH_RECORDS: u32 = 11;
/// Of up to 64 KB each. Beyond that the runtime keeps the events, then drops and counts them.
const MOST_UNREAD_NEWS: usize = 256;
const BYTES_PER_NEWS: usize = 64 << 10;
/// Of the capture thread's time, for a runtime that only tells of code, and for one that tells of each await.
const SHARE_FOR_CODE: f64 = 0.1;
const SHARE_FOR_AWAITS: f64 = 0.5;
/// How long the last events may take: longer than a silent runtime is waited for, and longer yet for a backlog.
const PATIENCE_AT_END: Duration = Duration::from_secs(7);
const MOST_PATIENCE_AT_END: Duration = Duration::from_secs(15);
const NANOSECONDS_PER_LATE_BYTE: u64 = 100;
/// A longer time between two polls is our own doing.
const LONGEST_GAP: Duration = Duration::from_millis(600);
const MOST_WARNINGS: u32 = 16;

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
    /// We were stopped, and the watchdog has ended the sessions.
    Interrupted,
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
    interrupted: bool,
    ration: Ration,
    was_slowed: bool,
    /// Memory that its events have cost outside the joiner.
    pub bytes_elsewhere: usize,
    farewell: Option<Farewell>,
    warnings: u32,
}

/// The wait for the last events.
struct Farewell {
    last_poll: Instant,
    waited: Duration,
    bytes: u64,
}

impl Farewell {
    fn is_overdue(&mut self) -> bool {
        let last = std::mem::replace(&mut self.last_poll, Instant::now());
        self.waited += (self.last_poll - last).min(LONGEST_GAP);
        let earned = Duration::from_nanos(self.bytes * NANOSECONDS_PER_LATE_BYTE);
        self.waited > MOST_PATIENCE_AT_END.min(PATIENCE_AT_END + earned)
    }
}

impl Session {
    pub(super) fn new(pid: Pid) -> (Self, Line) {
        let (sender, news) = mpsc::channel(allowance::items(MOST_UNREAD_NEWS, BYTES_PER_NEWS));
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
            interrupted: false,
            ration: Ration::new(),
            was_slowed: false,
            bytes_elsewhere: 0,
            farewell: None,
            warnings: 0,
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
        self.farewell.get_or_insert(Farewell {
            last_poll: Instant::now(),
            waited: Duration::ZERO,
            bytes: 0,
        });
    }

    /// Whether nothing more will come. After a stop, every wait for that is bounded.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Counts it as failed, unless it has ended.
    pub fn give_up(&mut self) {
        if !self.ended {
            self.cut_off("it has not sent its last events in time");
        }
    }

    /// Whether it has lost its sessions through no fault of its own, so that new ones can begin at once.
    pub fn was_interrupted(&self) -> bool {
        self.interrupted
    }

    /// Whether events may be waiting because it has had its share of the time.
    pub fn is_held_back(&self) -> bool {
        !self.ended && self.ration.is_used_up()
    }

    /// Counts other work that its events have caused.
    pub fn charge(&mut self, work: Stopwatch) {
        self.ration.charge(work);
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
        let has_awaits = self.has_records() || self.tasks.has_begun();
        (self.ration).begin_turn(if has_awaits {
            SHARE_FOR_AWAITS
        } else {
            SHARE_FOR_CODE
        });
        for _ in 0..MOST_UNREAD_NEWS {
            if self.ended || !self.ration.turn_goes_on() {
                break;
            }
            match self.news.try_recv() {
                Ok(news) => {
                    let work = Stopwatch::start();
                    match news {
                        News::Bytes(source, ref bytes)
                            if !self.admit(source, bytes, &mut passes) => {}
                        news => self.take(news, joiner),
                    }
                    self.ration.charge(work);
                    self.keep_within_allowance(joiner);
                }
                Err(end) => {
                    self.ended = end == TryRecvError::Disconnected;
                    break;
                }
            }
        }
        self.poll_bridge(joiner);
        if self.ration.is_used_up() && !std::mem::replace(&mut self.was_slowed, true) {
            console::say(format_args!(
                "note: {}: its events take more than their share of the time, so they are read \
                 late; those that it drops are counted",
                self.name
            ));
        }
        if self.farewell.as_mut().is_some_and(Farewell::is_overdue) {
            self.give_up();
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

    fn admit(
        &mut self,
        source: Source,
        bytes: &[u8],
        passes: impl FnOnce(Source, &[u8]) -> bool,
    ) -> bool {
        self.ration.charge_for_reading(bytes.len());
        if let Some(farewell) = &mut self.farewell {
            farewell.bytes += bytes.len() as u64;
        }
        passes(source, bytes)
    }

    fn poll_bridge<T>(&mut self, joiner: &mut Joiner<T>) {
        let Some(bridge) = self.bridge.as_mut().filter(|_| !self.ration.is_used_up()) else {
            return;
        };
        let work = Stopwatch::start();
        if let Err(error) = bridge.poll(joiner) {
            self.bridge = None;
            self.fail(error);
        }
        self.ration.charge(work);
        self.keep_within_allowance(joiner);
    }

    fn keep_within_allowance<T>(&mut self, joiner: &Joiner<T>) {
        let streams = [&self.events, &self.rundown, &self.records];
        let streams: usize = streams.into_iter().flatten().map(Stream::bytes).sum();
        let held = streams + joiner.bytes() + self.tasks.bytes() + self.bytes_elsewhere;
        if held >= allowance::bytes() && !self.ended {
            self.cut_off(format_args!(
                "its events take more than the {} MiB that one runtime may have, so its sessions \
                 are ended (what came before is kept); give awaitscope more memory, or record for less time",
                allowance::bytes() >> 20
            ));
        }
    }

    /// Ends it without the last events.
    fn cut_off(&mut self, why: impl Display) {
        self.fail(why);
        self.tasks.break_off();
        self.stop();
        self.news.close();
        while self.news.try_recv().is_ok() {}
        (self.events, self.rundown, self.records) = (None, None, None);
        (self.bridge, self.ended) = (None, true);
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
            News::Interrupted => {
                self.interrupted = true;
                self.cut_off(format_args!(
                    "{} (their last events are missing)",
                    IpcError::Interrupted
                ));
            }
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

    fn warn(&mut self, what: impl Display) {
        if self.warnings < MOST_WARNINGS {
            self.warnings += 1;
            console::warn(format_args!("{}: {what}", self.name));
        }
    }
}
