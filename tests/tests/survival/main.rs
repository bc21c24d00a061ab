//! The app is unharmed by an agent that dies, stalls or has company, and by a system that refuses
//! the SDK its ring.

mod agent;
mod app;
mod company;
mod kills;
mod memcheck;
mod refusals;

use std::time::{Duration, Instant};

use awaitscope_tests::{Record, Recording, eventually};

use self::agent::{Agent, Kind};
use self::app::{App, assert_right};

/// Enough for some samples in each leaf.
const ROUNDS: u64 = 150;

/// The app must be back on its no-agent path within 5 s of `since`.
#[track_caller]
fn assert_back_to_normal(app: &mut App, since: Instant) {
    // What counts is when it was last seen to work for the agent, so a slow test cannot fail.
    eventually("the end of the lease", || {
        let (asked, status) = (since.elapsed(), app.work(1));
        let is_back = status.control == Some(0);
        assert!(is_back || asked < Duration::from_secs(5), "{status:?}");
        is_back.then_some(())
    });
    assert!(!app.work(2).is_relayed);
}

fn record(app: &mut App, mode: &str) -> Recording {
    let recorder = Record::new().pid(app.pid).args(["--mode", mode]).start();
    app.work(ROUNDS);
    recorder.interrupt()
}
