//! The daemon's talk with whatever runs it: signals in, and systemd's notifications out.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::low_level::{self, pipe};

use crate::console;

/// From the signal to the exit, whatever hangs.
const TIME_TO_STOP: Duration = Duration::from_millis(4500);

pub struct Supervisor {
    stop: Arc<AtomicBool>,
    reload: Arc<AtomicBool>,
    /// How often systemd wants a sign of life, and when it last had one.
    watchdog: Option<(Duration, Instant)>,
}

impl Supervisor {
    /// Each signal is also sent to what `bell` gives.
    pub fn listen(
        bell: impl Fn() -> std::io::Result<std::os::unix::net::UnixStream>,
    ) -> Result<Self> {
        let (stop, reload) = (Arc::default(), Arc::default());
        let register = || {
            let (mut ear, last_bell) = std::io::pipe()?;
            for (signal, set) in [(SIGINT, &stop), (SIGTERM, &stop), (SIGHUP, &reload)] {
                flag::register(signal, Arc::clone(set))?;
                pipe::register(signal, bell()?)?;
                if signal != SIGHUP {
                    pipe::register(signal, last_bell.try_clone()?)?;
                }
            }
            std::thread::Builder::new().name("deadline".into()).spawn(move || {
                let _ = std::io::Read::read_exact(&mut ear, &mut [0]);
                std::thread::sleep(TIME_TO_STOP);
                console::warn("the last samples were not written in time, and are lost: a debug file or the disk is slow");
                low_level::exit(1);
            })
        };
        register().context("cannot catch signals; raise the limits on open files and processes")?;
        let watchdog = sd_notify::watchdog_enabled().map(|limit| (limit / 4, Instant::now()));
        Ok(Self {
            stop,
            reload,
            watchdog,
        })
    }

    pub fn wants_stop(&self) -> bool {
        self.stop.load(Relaxed)
    }

    /// If so, call [`ready`](Self::ready) afterwards.
    pub fn wants_reload(&self) -> bool {
        let is_wanted = self.reload.swap(false, Relaxed);
        if is_wanted {
            let time = NotifyState::monotonic_usec_now().ok();
            notify(&Vec::from_iter(
                [NotifyState::Reloading].into_iter().chain(time),
            ));
        }
        is_wanted
    }

    pub fn ready(&self, status: &str) {
        notify(&[
            NotifyState::Ready,
            NotifyState::Status(&console::printable(status)),
        ]);
    }

    pub fn is_alive(&mut self) {
        if let Some((_, last)) = self
            .watchdog
            .as_mut()
            .filter(|(pause, last)| last.elapsed() >= *pause)
        {
            *last = Instant::now();
            notify(&[NotifyState::Watchdog]);
        }
    }

    pub fn stopping(&self) {
        notify(&[NotifyState::Stopping]);
    }
}

fn notify(states: &[NotifyState<'_>]) {
    // Without systemd it does nothing, and a systemd that misses it acts by itself.
    let _ = sd_notify::notify(states);
}
