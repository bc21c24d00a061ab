//! What is said to one runtime, from its first answer to the stop.

use std::sync::Arc;
use std::time::Duration;

use awaitscope_dotnet::ipc::{
    self, Client, IpcError, ProcessInfo, Provider, Rundown, RundownFallback, Tracing,
};
use awaitscope_dotnet::{async_profiler, code, task_events};
use awaitscope_ebpf::{Pid, now};
use tokio::io::AsyncReadExt;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep};

use super::feed::{FIRST_VERSION_WITH_RECORDS, Line, News, Source};
use super::start_up::StartUp;
use super::suspension::Gate;
use super::{Records, TIME_BETWEEN_RESETS, WATCHDOG, injection};
use crate::target;

/// How long a runtime may owe an answer.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A runtime can be silent until it has listed all its code.
const RUNDOWN_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a runtime may take from its load to its socket.
const LONGEST_START: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(2);
const SLOW_POLL: Duration = Duration::from_millis(500);
/// An idle thread's records go out by a timer of one second, after a silence of 250 ms.
const IDLE_FLUSH: Duration = Duration::from_millis(1500);
/// The bridge notices a lease within 200 ms, and then flushes every 100 ms.
const BRIDGE_DELAY: Duration = Duration::from_millis(300);
/// How long the sessions get to end in order once nobody listens.
const LONGEST_FAREWELL: Duration = Duration::from_secs(1);
/// Several times the buffer of a session that only resets threads.
const MOST_BYTES_OF_A_RESET: u64 = 4 << 20;
const CHUNK_BYTES: usize = 64 << 10;

pub struct Conversation {
    pid: Pid,
    records: Records,
    wants_waits: bool,
    line: Line,
    gate: Arc<Gate>,
}

impl Conversation {
    pub fn new(pid: Pid, records: Records, wants_waits: bool, line: Line, gate: Arc<Gate>) -> Self {
        Self {
            pid,
            records,
            wants_waits,
            line,
            gate,
        }
    }

    pub async fn run(self) {
        let abandoned = async {
            self.line.news.closed().await;
            sleep(LONGEST_FAREWELL).await;
        };
        tokio::select! {
            talked = self.talk() => if let Err(error) = talked {
                self.report(&error, "its JIT code has no names and no async callers").await;
            },
            () = abandoned => {}
        }
        self.gate.open(self.pid);
    }

    async fn talk(&self) -> Result<(), IpcError> {
        let Some((client, info)) = self.connect().await? else {
            return Ok(());
        };
        if let Some(major) = info.major_version() {
            self.tell(News::Version(major)).await;
        }
        let mut providers = vec![Provider::new(code::PROVIDER, code::KEYWORDS, code::LEVEL)];
        providers.extend((self.records == Records::Socket).then(async_provider));
        let mut tracing = Tracing::new(providers);
        let start_up = StartUp::of(self.pid, &client);
        if start_up.is_some() {
            // The program may end before the short session begins.
            tracing = tracing.rundown(rundown());
        }
        let events = client.trace(tracing).await?;
        let has_records = info.major_version() >= Some(FIRST_VERSION_WITH_RECORDS);
        let tasks = match self.wants_waits && !has_records {
            true => self.start_task_events(&client).await,
            false => None,
        };
        self.gate.open(self.pid);
        self.tell(News::GaveUp(events.gave_up().into())).await;

        let (stop, stopped) = watch::channel(());
        let (end, ended) = oneshot::channel::<()>();
        let (hand_over, fallback) = oneshot::channel();
        let read_events = async {
            self.forward_until(&stopped, events, Source::Events).await;
            drop(end);
        };
        let read_fallback = async {
            if let Ok(session) = fallback.await {
                self.forward_until(&stopped, session, Source::Records).await;
            }
        };
        let read_tasks = async {
            if let Some([awaits, runs]) = tasks {
                tokio::join!(
                    self.forward_until(
                        &stopped,
                        awaits,
                        Source::Tasks(task_events::Session::Awaits)
                    ),
                    self.forward_until(&stopped, runs, Source::Tasks(task_events::Session::Runs)),
                );
            }
        };
        let steer = async {
            if let Some(start_up) = start_up {
                start_up.finish(&client).await;
            }
            let records = self.start_records(&client, hand_over);
            let ((), records) = tokio::join!(self.list_code(&client), records);
            self.tell(News::Prepared).await;
            tokio::select! {
                () = self.tend(&client, records) => {}
                _ = ended => {}
            }
            drop(stop);
        };
        tokio::join!(read_events, read_fallback, read_tasks, steer);
        Ok(())
    }

    /// `None` if the session is stopped first.
    async fn connect(&self) -> Result<Option<(Client, ProcessInfo)>, IpcError> {
        let mut patience = Some(Instant::now() + LONGEST_START);
        loop {
            let greet = async {
                let client = Client::attach(self.pid.0).await?.with_timeout(TIMEOUT);
                let client = client.with_watchdog(&WATCHDOG);
                let info = client.process_info().await?;
                Ok((client, info))
            };
            match greet.await {
                // The socket has its name before it listens.
                Err(IpcError::Closed) if patience > Some(Instant::now()) => {}
                Err(error @ IpcError::NoSocket(_)) => {
                    if patience.take_if(|end| *end <= Instant::now()).is_some() {
                        self.report(&error, "until then its JIT code has no names")
                            .await;
                    }
                }
                result => return result.map(Some),
            }
            tokio::select! {
                () = sleep(if patience.is_some() { POLL } else { SLOW_POLL }) => {}
                () = self.stop_ordered() => return Ok(None),
            }
        }
    }

    /// They have sessions of their own, so that their flood cannot push out the events about code.
    async fn start_task_events(&self, client: &Client) -> Option<[ipc::Session; 2]> {
        let start = async {
            let awaits = client.trace(task_events::Session::Awaits.tracing()).await?;
            Ok([
                awaits,
                client.trace(task_events::Session::Runs.tracing()).await?,
            ])
        };
        match start.await {
            Ok(sessions) => {
                self.tell(News::TasksBegan(now())).await;
                Some(sessions)
            }
            Err(error) => {
                self.report(&error, "its waits are missing").await;
                None
            }
        }
    }

    async fn list_code(&self, client: &Client) {
        // A session needs a provider. This one sends nothing at the critical level.
        let silent = Provider::new(code::PROVIDER, code::KEYWORDS, 1);
        let tracing = Tracing::new([silent]).rundown(rundown());
        let client = client.clone().with_timeout(RUNDOWN_TIMEOUT);
        match client.trace(tracing).await {
            Ok(mut session) => {
                self.tell(News::GaveUp(session.gave_up().into())).await;
                session.stop();
                self.forward(session, Source::Rundown).await;
            }
            Err(error) => {
                self.report(&error, "code compiled before the recording has no names")
                    .await;
            }
        }
    }

    /// Returns where the records come from. If the bridge fails, `fallback` gets a session for them.
    async fn start_records(
        &self,
        client: &Client,
        fallback: oneshot::Sender<ipc::Session>,
    ) -> Records {
        if self.records != Records::Bridge {
            return self.records;
        }
        // A runtime that is still starting would only note the hook's path, and fail on it later.
        let mut orders = self.line.orders.clone();
        let ready = orders.wait_for(|it| it.stop || it.has_program).await;
        if !ready.is_ok_and(|orders| !orders.stop) {
            return Records::Unwanted;
        }
        match injection::lease(self.pid, client).await {
            Ok(bridge) => {
                self.tell(News::Bridge(bridge)).await;
                sleep(BRIDGE_DELAY).await;
                Records::Bridge
            }
            Err(_) if target::has_ended(self.pid) => Records::Unwanted,
            Err(error) => {
                let text =
                    format!("it has no bridge: {error:#} (its records come through the socket)");
                self.tell(News::Warning(text)).await;
                match client.trace(Tracing::new([async_provider()])).await {
                    Ok(session) => drop(fallback.send(session)),
                    Err(error) => self.report(&error, "it has no async callers").await,
                }
                Records::Socket
            }
        }
    }

    /// Mends losses until the stop, then gets the last records out.
    async fn tend(&self, client: &Client, records: Records) {
        let mut orders = self.line.orders.clone();
        let mut mended = None;
        loop {
            let wanted = orders.wait_for(|it| it.stop || it.last_loss != mended);
            let Ok(wanted) = wanted.await.map(|it| *it) else {
                return;
            };
            if wanted.stop {
                match records {
                    Records::Socket if wanted.has_records => {
                        self.reset_threads(client).await;
                        sleep(IDLE_FLUSH).await;
                    }
                    Records::Bridge => sleep(BRIDGE_DELAY).await,
                    _ => {}
                }
                return;
            }
            mended = wanted.last_loss;
            if records == Records::Socket {
                self.reset_threads(client).await;
                tokio::select! {
                    () = sleep(TIME_BETWEEN_RESETS) => {}
                    () = self.stop_ordered() => {}
                }
            }
        }
    }

    /// Another session on the provider makes each thread flush and reset at its next record.
    async fn reset_threads(&self, client: &Client) {
        let tracing = Tracing::new([async_provider()]).buffer_megabytes(1);
        match client.trace(tracing).await {
            Ok(mut session) => {
                session.stop();
                // The long session gets the same events, and shows any fault too.
                let mut events = session.take(MOST_BYTES_OF_A_RESET);
                let _ = tokio::io::copy(&mut events, &mut tokio::io::sink()).await;
            }
            Err(IpcError::Exited | IpcError::Closed | IpcError::Interrupted) => {}
            Err(error) => {
                let text = format!("{error}; some samples have no async callers");
                self.tell(News::Warning(text)).await;
            }
        }
    }

    /// Stops `session` when the sender of `stopped` goes.
    async fn forward_until(
        &self,
        stopped: &watch::Receiver<()>,
        mut session: ipc::Session,
        source: Source,
    ) {
        let mut stopped = stopped.clone();
        session.stop_when(async move { drop(stopped.changed().await) });
        self.forward(session, source).await;
    }

    /// Reads `session` to its end, whether or not anyone still listens.
    async fn forward(&self, mut session: ipc::Session, source: Source) {
        let mut chunk = vec![0; CHUNK_BYTES];
        let explained = loop {
            match session.read(&mut chunk).await {
                Ok(0) => break false,
                Ok(length) => self.tell(News::Bytes(source, chunk[..length].into())).await,
                Err(error) => {
                    let error = error.downcast().unwrap_or_else(IpcError::Io);
                    self.report(&error, "what came before is kept").await;
                    break true;
                }
            }
        };
        self.tell(News::End(source, explained)).await;
    }

    async fn stop_ordered(&self) {
        let _ = self.line.orders.clone().wait_for(|it| it.stop).await;
    }

    async fn report(&self, error: &IpcError, consequence: &str) {
        let news = match error {
            IpcError::Exited => News::Exited,
            IpcError::Interrupted => News::Interrupted,
            error => News::Failure(format!("{error} ({consequence})")),
        };
        self.tell(news).await;
    }

    async fn tell(&self, news: News) {
        let _ = self.line.news.send(news).await;
    }
}

fn async_provider() -> Provider {
    use async_profiler::{KEYWORDS, LEVEL, PROVIDER};
    Provider::new(PROVIDER, KEYWORDS, LEVEL)
}

fn rundown() -> Rundown {
    Rundown::keyword(code::RUNDOWN_KEYWORDS, RundownFallback::Usual)
}
