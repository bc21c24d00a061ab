//! Cuts the named samples into captures: the history's, and the windows that are pushed.
//!
//! The capture thread decides, and sends an order beside each message of progress. The naming thread
//! carries it out, once it has named all that came before.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use awaitscope_ebpf::now;
use tokio::sync::oneshot;

use super::history::{Date, has_jumped};
use super::state::State;
use crate::naming::{Follower, Message, News, Progress};
use crate::profile::Profile;
use crate::saved::Encoder;
use crate::saved::container::{self, Kind};
use crate::stats::Stats;

/// A window takes this long at most to end with the history's capture.
const SLACK: Duration = Duration::from_secs(1);
/// A capture ends when its stacks take this much memory, or half of what they may.
const CROWDED_BYTES: usize = 32 << 20;

/// Gets each window as a complete capture, on the naming thread.
pub type Sink = Arc<dyn Fn(Vec<u8>) + Send + Sync>;

/// A time by both clocks.
#[derive(Clone, Copy)]
struct Moment {
    date: Date,
    since_start: Duration,
}

impl Moment {
    fn after(self, earlier: Self) -> Duration {
        self.since_start.saturating_sub(earlier.since_start)
    }
}

struct Order {
    at: Moment,
    ends_capture: bool,
    /// The window ends, and this gets the next one.
    next_window: Option<Option<Sink>>,
    is_last: bool,
    waiting: Vec<oneshot::Sender<()>>,
}

/// The capture thread's end.
pub struct Recorder {
    state: Arc<State>,
    orders: Sender<Order>,
    clock_at_start: u64,
    capture_began: Moment,
    window_began: Moment,
    windows: Option<(Duration, Sink)>,
    has_new_sink: bool,
}

impl Recorder {
    /// The message is the first for the naming thread.
    pub fn new(state: Arc<State>, title: String) -> (Self, Box<dyn Follower>, Message) {
        let (orders, received) = channel();
        let (date, clock_at_start) = (Date::now(), now());
        let start = Moment {
            date,
            since_start: Duration::ZERO,
        };
        let writer = Writer {
            state: Arc::clone(&state),
            orders: received,
            capture: Piece::new(&title, start, Stats::default()),
            capture_bytes: 0,
            window: None,
            title,
        };
        let recorder = Self {
            state,
            orders,
            clock_at_start,
            capture_began: start,
            window_began: start,
            windows: None,
            has_new_sink: false,
        };
        (
            recorder,
            Box::new(writer),
            Message::Began(date.of_day, clock_at_start),
        )
    }

    /// From the next order on, `sink` gets a window at least this often. Each sample is in one.
    pub fn windows(&mut self, windows: Option<(Duration, Sink)>) {
        (self.windows, self.has_new_sink) = (windows, true);
    }

    /// Whether the next order would end a window or a capture.
    pub fn is_due(&self) -> bool {
        let at = self.now();
        self.window_is_due(at) || self.state.capture_is_full(at.after(self.capture_began))
    }

    fn now(&self) -> Moment {
        Moment {
            date: Date::now(),
            since_start: Duration::from_nanos(now() - self.clock_at_start),
        }
    }

    fn window_is_due(&self, at: Moment) -> bool {
        (self.windows.as_ref()).is_some_and(|it| at.after(self.window_began) + SLACK / 2 >= it.0)
    }

    /// The messages that have all so far written, and then tell those `waiting`.
    pub fn order(
        &mut self,
        stats: Stats,
        waiting: Vec<oneshot::Sender<()>>,
        is_last: bool,
    ) -> Vec<Message> {
        let at = self.now();
        let age = at.after(self.capture_began);
        let expected = self.capture_began.date.of_day + age;
        let window_is_due = self.window_is_due(at);
        // A window ends with the capture, so two that are nearly due go together.
        let slack = if window_is_due { SLACK } else { Duration::ZERO };
        let is_full = self.state.capture_is_full(age + slack);
        let ends_capture = is_last || is_full || has_jumped(at.date.of_day, expected);
        let ends_window = ends_capture || window_is_due || std::mem::take(&mut self.has_new_sink);
        if ends_capture {
            self.capture_began = at;
            self.state.capture_bytes.store(0, Relaxed);
        }
        if ends_window {
            self.window_began = at;
        }
        let sink = || self.windows.as_ref().map(|it| Arc::clone(&it.1));
        let next_window = ends_window.then(sink);
        // If the naming thread has died, the daemon learns of it elsewhere.
        let _ = (self.orders).send(Order {
            at,
            ends_capture,
            next_window,
            is_last,
            waiting,
        });
        let progress = Progress {
            duration: at.since_start,
            stats,
        };
        let settle = (ends_capture || ends_window).then_some(Message::Settle);
        let messages = settle
            .into_iter()
            .chain([Message::Progress(Box::new(progress))]);
        messages
            .chain(ends_capture.then_some(Message::Renew))
            .collect()
    }
}

/// A capture that is being made.
struct Piece {
    encoder: Encoder,
    began: Moment,
    /// The counts at that time.
    before: Stats,
}

impl Piece {
    fn new(title: &str, began: Moment, before: Stats) -> Self {
        let encoder = Encoder::new(title.into()).since(began.date.of_day, began.since_start);
        Self {
            encoder,
            began,
            before,
        }
    }

    fn block(&mut self, profile: &Profile, at: Moment, stats: &Stats) -> Vec<u8> {
        let (duration, mut stats) = (at.after(self.began), stats.since(&self.before));
        stats.seconds = duration.as_secs_f64();
        self.encoder.summary(profile, duration, &stats);
        container::block(Kind::Profile, &self.encoder.take(profile))
    }
}

/// The naming thread's end.
struct Writer {
    state: Arc<State>,
    orders: Receiver<Order>,
    title: String,
    capture: Piece,
    capture_bytes: u64,
    window: Option<(Piece, Sink)>,
}

impl Writer {
    fn add_to_history(&mut self, profile: &Profile, news: &News, order: &Order, stats: &Stats) {
        let groups = news.drafts.iter().map(|(group, samples)| (*group, samples));
        let groups = Vec::from_iter(
            groups
                .chain([(0, &news.samples)])
                .filter(|it| !it.1.is_empty()),
        );
        let is_needed = !groups.is_empty() || !news.settled.is_empty();
        // An idle daemon leaves the disk alone.
        if !(is_needed || order.ends_capture && self.capture_bytes > 0) {
            return self.state.history().prune();
        }
        for (group, samples) in groups {
            self.capture.encoder.samples(profile, group, samples);
        }
        self.capture.encoder.settled(news.settled.clone());
        let mut bytes = match self.capture_bytes {
            0 => container::header(),
            _ => Vec::new(),
        };
        bytes.extend(self.capture.block(profile, order.at, stats));
        bytes.extend(
            order
                .ends_capture
                .then(container::end)
                .into_iter()
                .flatten(),
        );
        self.capture_bytes += bytes.len() as u64;
        let began = self.capture.began;
        let span = (began.date, order.at.after(began));
        let mut history = self.state.history();
        history.append(span, &bytes, news.samples.len() as u64);
        if order.ends_capture {
            history.complete();
        }
    }
}

impl Follower for Writer {
    fn follow(&mut self, profile: &Profile, mut news: News) {
        let Some(Progress { stats, .. }) = news.progress.take() else {
            return;
        };
        let order = self
            .orders
            .recv()
            .expect("one comes before each message of progress");
        self.add_to_history(profile, &news, &order, &stats);
        if order.ends_capture {
            (self.capture, self.capture_bytes) =
                (Piece::new(&self.title, order.at, stats.clone()), 0);
        }
        let is_crowded = profile.bytes() > CROWDED_BYTES.min(profile.room.most() / 2);
        let bytes = match is_crowded && !order.ends_capture {
            true => u64::MAX,
            false => self.capture_bytes,
        };
        self.state.capture_bytes.store(bytes, Relaxed);
        if let Some(is_cut) = profile.cut_stacks() {
            let cut = news.samples.iter().filter(|it| is_cut(it.logical));
            (self.state.instruments.too_many_stacks).inc_by(cut.count() as u64);
        }
        if let Some((window, _)) = self.window.as_mut().filter(|_| !news.samples.is_empty()) {
            window.encoder.samples(profile, 0, &news.samples);
        }
        if let Some(next) = order.next_window {
            if let Some((mut window, sink)) = self.window.take() {
                let block = window.block(profile, order.at, &stats);
                sink([container::header(), block, container::end()].concat());
            }
            let next = next.filter(|_| !order.is_last);
            self.window = next.map(|sink| (Piece::new(&self.title, order.at, stats), sink));
        }
        self.state.note_named();
        for waiting in order.waiting {
            // Its request may be over.
            let _ = waiting.send(());
        }
    }
}
