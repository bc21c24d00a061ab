//! The agent is unharmed by whatever a ring holds, and reads those of other versions as promised.

#[expect(dead_code, reason = "the suite `survival` uses the rest")]
#[path = "../survival/app.rs"]
mod app;
mod costs;
mod format_1;
mod refused;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Command, Output};

use awaitscope_tests::actor::ring_of;
use awaitscope_tests::{DaemonSetup, MemoryCap, Record, Target, agent, eventually, fixture};

use self::app::{App, assert_right};

const ROUNDS: u64 = 200;

/// See `tests/c/hostile.c`.
fn hostile(words: &[&str]) -> Target {
    let mut target = Target::start(Command::new(fixture("hostile")).args(words));
    assert_eq!(target.read_line(), "ready");
    target
}

/// The words that run an agent which dies if it takes much memory or CPU time. The limit also
/// counts the pages that it brings into a ring.
fn capped(memory: &MemoryCap) -> Vec<String> {
    let time = ["prlimit", "--cpu=60"].map(String::from);
    memory.words().into_iter().chain(time).collect()
}

fn capped_agent(memory: &MemoryCap) -> Command {
    let mut command = Command::new("env");
    command.args(capped(memory)).arg(agent());
    command
}

/// Runs the agent to its end.
fn run(words: &str, pid: u32) -> Output {
    let memory = MemoryCap::of(256);
    let mut command = capped_agent(&memory);
    command
        .args(words.split(' '))
        .args(["-p", &pid.to_string()]);
    command.output().unwrap()
}

fn word(ring: &File, offset: u64) -> u64 {
    let mut bytes = [0; 8];
    ring.read_exact_at(&mut bytes, offset).unwrap();
    u64::from_le_bytes(bytes)
}

/// Of the app and of each of `others`.
fn pids(app: &App, others: &[Target]) -> Vec<String> {
    let pids = others.iter().map(Target::id).chain([app.pid]);
    (pids.flat_map(|pid| ["--pid".into(), pid.to_string()])).collect()
}
