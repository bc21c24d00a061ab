//! The thread that empties the spool of one store. Each store has its own, so none waits for another.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::backoff::Backoff;
use super::client::Client;
use super::counters::{Counters, Failure, Loss};
use super::locked;
use super::protocol::{Part, Protocol};
use super::spool::{Entry, Room, Spool};
use super::window::Window;
use crate::console;
use crate::daemon::host_name;

/// A request has more only if one part does.
const MOST_REQUEST_BYTES: usize = 1 << 20;
/// While a store fails in the same way, the log says so this often.
const REMINDER: Duration = Duration::from_secs(600);

pub struct Sender {
    pub protocol: &'static dyn Protocol,
    counters: Arc<Counters>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    spool: Spool,
    client: Arc<Client>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// It sends on until the spool is empty or a request fails.
    Finishing,
    Ended,
}

/// A failure that the next request would meet too.
struct Setback {
    /// The pause that the store has asked for.
    asked: Option<Duration>,
}

impl Sender {
    pub fn start(client: Client, room: Room, counters: Arc<Counters>) -> Result<Arc<Self>> {
        let protocol = client.protocol;
        let state = State {
            spool: Spool::open(room, Arc::clone(&counters)),
            client: Arc::new(client),
            phase: Phase::Running,
        };
        let sender = Arc::new(Self {
            protocol,
            counters,
            state: Mutex::new(state),
            changed: Condvar::new(),
        });
        let theirs = Arc::clone(&sender);
        let thread = std::thread::Builder::new().name(protocol.name().into());
        thread
            .spawn(move || {
                theirs.run();
                theirs.change(|state| state.phase = Phase::Ended);
            })
            .context("cannot start a thread to push with; raise the limit on threads")?;
        Ok(sender)
    }

    pub fn add(&self, capture: &Arc<[u8]>, samples: u64) {
        self.change(|state| state.spool.add(capture, samples));
    }

    /// New settings may be the remedy, so they end a back-off.
    pub fn reload(&self, client: Client, room: Room) {
        self.change(|state| {
            state.client = Arc::new(client);
            state.spool.change(room);
        });
    }

    pub fn begin_to_stop(&self) {
        self.change(|state| {
            if state.phase == Phase::Running {
                state.phase = Phase::Finishing;
            }
        });
    }

    /// A request that is still under way at `deadline` is left behind, and its window in the spool.
    pub fn stop(&self, deadline: Instant) {
        let patience = deadline.saturating_duration_since(Instant::now());
        let mut state = self.wait_while(patience, |state| state.phase != Phase::Ended);
        state.phase = Phase::Ended;
        let ((kept, lost), name) = (state.spool.close(), self.protocol.name());
        self.counters.lose(Loss::Abandoned, lost);
        self.counters.close();
        if kept > 0 {
            console::say(format_args!(
                "{name}: {kept} unsent samples stay in the spool"
            ));
        }
        if lost > 0 {
            console::warn(format_args!(
                "{name}: {lost} unsent samples are lost, since they were in memory alone; give push.spool_directory a disk with room"
            ));
        }
    }

    fn run(&self) {
        let (mut backoff, mut log) = (Backoff::default(), Log::default());
        let mut parts = VecDeque::new();
        loop {
            while parts.is_empty() {
                self.lock().spool.release();
                let Some(entry) = self.next_entry() else {
                    return;
                };
                parts = self.parts(&entry);
            }
            let client = Arc::clone(&self.lock().client);
            let Some(Setback { asked }) = self.send(&client, &mut parts, &mut log) else {
                backoff = Backoff::default();
                continue;
            };
            // Or a window that the store always fails on would keep all others out for good.
            if self.lock().spool.has_overflowed() {
                (parts.drain(..)).for_each(|it| self.counters.lose(Loss::SpoolFull, it.samples));
            }
            if parts.is_empty() {
                self.lock().spool.release();
            }
            if !self.pause(&client, backoff.next(asked), asked.is_some()) {
                return;
            }
        }
    }

    fn next_entry(&self) -> Option<Entry> {
        let is_idle = |state: &mut State| state.phase == Phase::Running && state.spool.is_empty();
        self.wait_while(Duration::MAX, is_idle).spool.hold()
    }

    /// Whether to try again. A stop gets one more try, unless the store has asked for the pause.
    fn pause(&self, client: &Arc<Client>, time: Duration, was_asked: bool) -> bool {
        if self.lock().phase != Phase::Running {
            return false;
        }
        let is_same =
            |state: &mut State| state.phase == Phase::Running && Arc::ptr_eq(&state.client, client);
        match self.wait_while(time, is_same).phase {
            Phase::Running => true,
            Phase::Finishing => !was_asked,
            Phase::Ended => false,
        }
    }

    fn parts(&self, entry: &Entry) -> VecDeque<Part> {
        let window = entry.read().ok().and_then(|bytes| Window::read(&bytes));
        let window = window.filter(|it| (1..=entry.samples).contains(&it.samples()));
        let readable = window.as_ref().map_or(0, Window::samples);
        self.counters.lose(Loss::Damaged, entry.samples - readable);
        let host = host_name();
        let parts = window.map(|window| self.protocol.encode(&window, &host));
        parts.unwrap_or_default().into()
    }

    /// Sends the first of `parts`, and leaves those that are to be sent again.
    fn send(&self, client: &Client, parts: &mut VecDeque<Part>, log: &mut Log) -> Option<Setback> {
        let mut body = Vec::new();
        let fitting = parts.iter().take_while(|part| {
            let fits = body.is_empty() || body.len() + part.bytes.len() <= MOST_REQUEST_BYTES;
            fits.then(|| body.extend(&part.bytes)).is_some()
        });
        let (count, url) = (fitting.count(), &client.shown);
        let result = client.post(&body);
        if self.lock().phase == Phase::Ended {
            // The spool is closed, and has had the last word on these samples.
            return Some(Setback { asked: None });
        }
        let answer = match result {
            Ok(answer) => answer,
            Err(error) => {
                self.counters.fail(Failure::NoAnswer);
                log.trouble(&error.to_string(), || {
                    format!("cannot push to {url}: {error}; the profiles wait in the spool")
                });
                return Some(Setback { asked: None });
            }
        };
        let (sent, status) = (Vec::from_iter(parts.drain(..count)), answer.status);
        let is_success = (200..300).contains(&status);
        let reply = self.protocol.read(is_success, &answer.body, &sent);
        let is_retried = self.protocol.retries(status);
        let loss = if is_success {
            reply.loss
        } else {
            Some(Loss::of_status(status))
        };
        for (at, part) in sent.into_iter().enumerate().rev() {
            match loss.filter(|_| !reply.stored.contains(&at)) {
                None => self.counters.deliver(part.samples),
                Some(_) if is_retried => parts.push_front(part),
                Some(loss) => self.counters.lose(loss, part.samples),
            }
        }

        let said = match answer.quote(&reply.message) {
            words if words.is_empty() => words,
            words => format!(" ({words})"),
        };
        let outcome = match loss {
            None if said.is_empty() => {
                log.success(url);
                return None;
            }
            None => "the profiles were taken",
            Some(_) if is_retried => "the profiles wait in the spool",
            Some(Loss::PartlyRefused) => "some of the profiles are dropped",
            Some(_) => "the profiles are dropped",
        };
        log.trouble(&format!("{status} {outcome}"), || {
            format!("{url} answered {status}{said}; {outcome}{}", remedy(status))
        });
        if loss.is_some() {
            self.counters.fail(match status {
                429 => Failure::Throttled,
                408 | 500.. => Failure::Unavailable,
                _ => Failure::Refused,
            });
        }
        let asked = answer.retry_after;
        // A store that refuses everything for a moment must not cost the whole spool.
        let is_of_content = is_success || matches!(status, 400 | 413);
        (!is_of_content).then_some(Setback { asked })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn wait_while(&self, most: Duration, it: impl Fn(&mut State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.lock(), most, it);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

fn remedy(status: u16) -> &'static str {
    match status {
        300..=399 => "; redirects are not followed, so give the final url",
        401 | 403 | 407 => "; check the credentials and the tenant",
        404 | 405 | 415 | 501 => {
            "; check the url, and that the store takes profiles over HTTP there"
        }
        413 => "; shorten push.interval, or raise the store's limit",
        _ => "",
    }
}

/// Says when trouble starts, changes and ends, and not at each request.
#[derive(Default)]
struct Log {
    /// The kinds since the last success, and when each was last told.
    told: Vec<(String, Instant)>,
}

impl Log {
    fn trouble(&mut self, kind: &str, line: impl FnOnce() -> String) {
        self.told.retain(|(_, time)| time.elapsed() < REMINDER);
        if self.told.iter().all(|(told, _)| told != kind) {
            self.told.push((kind.into(), Instant::now()));
            console::warn(line());
        }
    }

    fn success(&mut self, url: &str) {
        if !std::mem::take(&mut self.told).is_empty() {
            console::say(format_args!("{url} takes profiles again"));
        }
    }
}
