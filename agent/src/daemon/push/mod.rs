//! Sends the profiles to Pyroscope and to OpenTelemetry. `docs/push.md` is the manual.
//!
//! The naming thread puts each window into the spool of each store, and never waits for a network.
//! A window leaves the spool once the store has answered for all of it.

mod backoff;
mod client;
mod counters;
mod headers;
mod otlp;
mod protocol;
mod pyroscope;
mod sender;
mod settings;
mod spool;
mod tls;
mod window;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;

pub use self::counters::Metrics;
use self::sender::Sender;
pub use self::settings::Settings;

use self::window::Window;
use super::claim::Claim;
use super::locked;
use super::recorder::Sink;
use crate::console;

/// Of the daemon's time to stop. What is unsent by then stays in the spool.
const TIME_TO_FLUSH: Duration = Duration::from_secs(3);

type Senders = Mutex<Vec<Arc<Sender>>>;

#[derive(Default)]
pub struct Pusher {
    senders: Arc<Senders>,
    folder: Option<Arc<Claim>>,
    interval: Duration,
}

/// Settings, and their folder.
pub struct Prepared(Settings, Option<Arc<Claim>>);

impl Pusher {
    /// Does all that can be refused, and changes nothing yet.
    pub fn prepare(&self, settings: Settings) -> Result<Prepared> {
        let folder = match &self.folder {
            Some(present) if settings.folder() == Some(present.path()) => Some(Arc::clone(present)),
            _ => settings.open()?.map(Arc::new),
        };
        Ok(Prepared(settings, folder))
    }

    pub fn apply(&mut self, Prepared(settings, folder): Prepared, metrics: &Metrics) -> Result<()> {
        let mut old = locked(&self.senders).clone();
        let mut new = Vec::new();
        for client in settings.stores {
            client.announce();
            let name = client.protocol.name();
            let room = (
                folder.as_ref().map(|it| it.path().join(name)),
                settings.spool_size,
            );
            new.push(match old.iter().position(|it| it.protocol.name() == name) {
                Some(at) => {
                    old[at].reload(client, room);
                    old.swap_remove(at)
                }
                None => Sender::start(client, room, metrics.of(name))?,
            });
        }
        *locked(&self.senders) = new;
        old.iter().for_each(|sender| sender.stop(Instant::now()));
        (self.folder, self.interval) = (folder, settings.interval);
        Ok(())
    }

    /// What the recorder is to cut, if there is a store.
    pub fn windows(&self) -> Option<(Duration, Sink)> {
        let senders = Arc::clone(&self.senders);
        let sink: Sink = Arc::new(move |capture| hand_out(&capture.into(), &senders));
        (!locked(&self.senders).is_empty()).then_some((self.interval, sink))
    }

    /// Call after the last window. The daemon was told to stop at `asked`.
    pub fn stop(self, asked: Instant) {
        let senders = std::mem::take(&mut *locked(&self.senders));
        senders.iter().for_each(|sender| sender.begin_to_stop());
        (senders.iter()).for_each(|sender| sender.stop(asked + TIME_TO_FLUSH));
    }
}

fn hand_out(capture: &Arc<[u8]>, senders: &Senders) {
    match Window::read(capture).map(|it| it.samples()) {
        None => {
            console::warn("a window cannot be read back, and is not pushed; please report this")
        }
        Some(0) => {}
        Some(samples) => (locked(senders).iter()).for_each(|sender| sender.add(capture, samples)),
    }
}
