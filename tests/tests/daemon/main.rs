//! `awaitscope daemon`: its targets, its history, its settings and its HTTP server.

mod api;
mod guards;
mod history;
mod readers;
mod runtimes;
mod settings;
mod targets;

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use awaitscope_tests::{Answer, Daemon, DaemonSetup, Target, eventually, output, program};
use serde_json::Value;

/// Each sample of the scene `generations` that is in this leaf has these callers.
const FAMILY: [&str; 3] = [
    "scenes::tasks::ancestor",
    "scenes::tasks::grandchild",
    "scenes::tasks::in_grandchild",
];

/// A daemon, and the busy process that it profiles.
fn busy() -> (Target, DaemonSetup, Daemon) {
    let app = Target::scene(&["generations"]);
    let setup = DaemonSetup::of(app.id());
    let daemon = setup.start();
    daemon.wait_for_samples("", &FAMILY, 20);
    (app, setup, daemon)
}

/// A process that has tasks and uses no CPU time.
fn idle() -> Target {
    Target::scene(&["waits-parked"])
}

fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// For tests whose programs keep both cores busy.
fn turn() -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}

#[track_caller]
fn assert_fails(answer: Answer, status: u16, words: &str) {
    let text = answer.text();
    assert!(
        answer.status == status && text.contains(words),
        "{} {text}",
        answer.status
    );
}
