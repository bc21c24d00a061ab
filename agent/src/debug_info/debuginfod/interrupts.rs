//! Ctrl-C during a download. The first may only be meant to end the recording, so it merely cuts
//! the patience with a silent server. The second gives up.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// What a signal does while nothing is downloaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OtherSignals {
    /// The command has a handler of its own.
    AreHandled,
    EndTheProcess,
}

pub struct Interrupts {
    signalled: Arc<AtomicBool>,
    is_fatal: Arc<AtomicBool>,
    count: u32,
}

impl Interrupts {
    pub fn watch(others: OtherSignals) -> Result<Self> {
        let (signalled, is_fatal) = (Arc::default(), Arc::new(AtomicBool::new(true)));
        for signal in [SIGINT, SIGTERM] {
            let context = "cannot catch signals";
            flag::register(signal, Arc::clone(&signalled)).context(context)?;
            if others == OtherSignals::EndTheProcess {
                flag::register_conditional_default(signal, is_fatal.clone()).context(context)?;
            }
        }
        Ok(Self {
            signalled,
            is_fatal,
            count: 0,
        })
    }

    /// The signals so far. Those between two calls count as one.
    pub fn count(&mut self) -> u32 {
        self.count += u32::from(self.signalled.swap(false, Relaxed));
        self.count
    }

    pub fn start_waiting(&self) {
        self.is_fatal.store(false, Relaxed);
    }

    /// Whoever has been told to press again must not lose the profile by it.
    pub fn stop_waiting(&mut self) {
        let none_so_far = self.count() == 0;
        self.is_fatal.store(none_so_far, Relaxed);
    }
}
