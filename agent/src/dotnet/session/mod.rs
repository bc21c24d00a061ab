//! Diagnostics sessions. A tokio thread talks to the runtimes; the capture thread reads what they sent.
//!
//! **Strategy.** One session runs for the whole recording, for new code and the async profiler's
//! records. A short one after it gets the rundown of the code that was there before. With the bridge,
//! the records come through its ring instead. For waits before .NET 11, two more run for the task library's events.
//!
//! **Assumptions.** A runtime that is asked for a provider that it lacks sends nothing of it.
//!
//! **Gaps.** A session that has failed is not started again.

mod bridge_reader;
mod conversation;
mod doorman;
mod feed;
mod helper;
mod injection;
mod lookout;
mod ration;
mod start_up;
mod suspension;

use std::ffi::OsString;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use awaitscope_dotnet::allowance;
use awaitscope_ebpf::Pid;
use rustc_hash::FxHashMap;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use self::conversation::Conversation;
pub use self::feed::FIRST_VERSION_WITH_RECORDS;
pub use self::feed::{Session, Source};
pub use self::helper::{WATCHDOG, run_if_helper};
pub use self::ration::Stopwatch;
use self::suspension::Gate;
use crate::cli::Mode;
use crate::locks::locked;

/// How long the thread gets to stop the sessions that were dropped.
const LONGEST_FAREWELL: Duration = Duration::from_secs(2);
/// Each reset costs every thread a buffer, so a flood of losses must not make one of resets.
const TIME_BETWEEN_RESETS: Duration = Duration::from_secs(1);
/// How long a session that began early waits for the capture thread.
const LONGEST_HEAD_START: Duration = Duration::from_secs(60);

/// Where the async profiler's records come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Records {
    Unwanted,
    Socket,
    Bridge,
}

type Recent = FxHashMap<Pid, (Instant, Option<Session>)>;

/// Starts sessions.
#[derive(Clone)]
pub struct Sessions {
    tokio: Handle,
    records: Records,
    wants_waits: bool,
    gate: Arc<Gate>,
    /// `None` once the capture thread has asked.
    recent: Arc<Mutex<Recent>>,
    /// Each task holds a clone, so the channel closes when all have ended.
    busy: mpsc::Sender<()>,
}

/// The thread that talks to runtimes. Dropping it lets those go on that are suspended.
pub struct SessionThread {
    sessions: Option<Sessions>,
    end: Option<oneshot::Sender<()>>,
    thread: Option<std::thread::JoinHandle<()>>,
    port: Option<suspension::Port>,
    lookout: Option<JoinHandle<()>>,
}

impl Sessions {
    /// Follows the runtime of `pid`, which may still be starting.
    pub fn start(&self, pid: Pid) -> Session {
        let earlier = self.recent().insert(pid, (Instant::now(), None));
        let early = earlier.and_then(|(_, session)| session);
        early.unwrap_or_else(|| self.spawn(pid))
    }

    /// Begins the session that the capture thread is about to ask for.
    fn anticipate(&self, pid: Pid) {
        let begin = || (Instant::now(), Some(self.spawn(pid)));
        self.recent().entry(pid).or_insert_with(begin);
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        let mut recent = locked(&self.recent);
        recent.retain(|_, (since, _)| since.elapsed() < LONGEST_HEAD_START);
        recent
    }

    fn spawn(&self, pid: Pid) -> Session {
        let (session, line) = Session::new(pid);
        let conversation =
            Conversation::new(pid, self.records, self.wants_waits, line, self.gate.clone());
        let busy = self.busy.clone();
        self.tokio.spawn(async move {
            conversation.run().await;
            drop(busy);
        });
        session
    }
}

impl SessionThread {
    pub fn start(mode: Mode, records: Records) -> Result<Self> {
        allowance::impose();
        let remedy = "cannot start a thread; raise the limits on processes and open files";
        let tokio = Builder::new_current_thread().enable_all().build();
        let tokio = tokio.context(remedy)?;
        let (busy, mut idle) = mpsc::channel(1);
        let (end, ended) = oneshot::channel();
        let sessions = Sessions {
            tokio: tokio.handle().clone(),
            records,
            wants_waits: mode.has_waits() && records != Records::Unwanted,
            gate: Arc::default(),
            recent: Arc::default(),
            busy,
        };
        let run = move || {
            tokio.block_on(async {
                let _ = ended.await;
                let _ = tokio::time::timeout(LONGEST_FAREWELL, idle.recv()).await;
            });
            // A look at a target's files may be stuck.
            tokio.shutdown_background();
        };
        let thread = std::thread::Builder::new().name("sessions".into());
        Ok(Self {
            thread: Some(thread.spawn(run).context(remedy)?),
            sessions: Some(sessions),
            end: Some(end),
            port: None,
            lookout: None,
        })
    }

    pub fn sessions(&self) -> Sessions {
        self.sessions.clone().expect("only a drop takes it")
    }

    /// From now on, the sessions of our descendants begin as soon as they can.
    pub fn expect_children(&mut self) {
        let sessions = self.sessions();
        let tokio = sessions.tokio.clone();
        // Now, or it would be recorded as one of them.
        let _ = tokio.block_on(tokio.spawn(async { WATCHDOG.start() }));
        let _inside = tokio.enter();
        // Without it they only begin later.
        self.lookout = lookout::watch().ok().map(|events| {
            tokio::spawn(lookout::report(events, move |pid| sessions.anticipate(pid)))
        });
    }

    /// A variable that makes a runtime wait at its start until its session runs.
    pub fn suspend_runtimes(&mut self) -> Result<(&'static str, OsString)> {
        let port = suspension::Port::open(self.sessions())?;
        Ok(self.port.insert(port).variable())
    }
}

impl Drop for SessionThread {
    fn drop(&mut self) {
        drop(self.port.take());
        if let Some(lookout) = self.lookout.take() {
            lookout.abort();
        }
        if let Some(sessions) = self.sessions.take() {
            sessions.recent().clear();
        }
        drop(self.end.take());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
