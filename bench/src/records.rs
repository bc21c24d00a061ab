//! How fast records are read, and what an app's polls cost the agent with and without them.

use std::process::Command;
use std::time::{Duration, Instant};

use awaitscope_dotnet_sdk::Running;
use awaitscope_tests::actor::withdraw_promises;
use awaitscope_tests::program;

use crate::polls::App;
use crate::runs::Runs;

const READING_ROUNDS: usize = 9;
const KINDS: [&str; 3] = ["polls", "chains", "waits"];
const AGENT_ROUNDS: usize = 3;
/// The agent has loaded the app's debug info by then.
const WARM_UP: Duration = Duration::from_millis(2500);
const WINDOW: Duration = Duration::from_secs(2);
const POLLS: u32 = 500_000;

pub fn measure() {
    reading();
    agent();
}

fn reading() {
    let mut reader = Running::spawn(&mut Command::new(program("records")));
    assert_eq!(reader.read_line(), "ready");
    let mut rates = KINDS.map(|_| Runs::default());
    for _ in 0..READING_ROUNDS {
        for (kind, rates) in KINDS.iter().zip(&mut rates) {
            reader.write_line(kind);
            rates.add(1000.0 / reader.read_line().parse::<f64>().unwrap());
        }
    }
    println!("Records read on one core; median and range of {READING_ROUNDS} runs\n");
    println!("| records | million a second |\n|---|---|");
    for (kind, rates) in KINDS.iter().zip(rates) {
        println!("| {kind} | {} |", rates.show(1));
    }
    println!();
}

fn agent() {
    let mut routes = ["none", "two for each poll"].map(|it| (it, <[Runs; 3]>::default()));
    for _ in 0..AGENT_ROUNDS {
        for (records, runs) in &mut routes {
            let mut app = App::start("worker");
            if *records != "none" {
                withdraw_promises(app.id());
            }
            let recorder = app.record("cpu");
            poll_for(&mut app, WARM_UP);
            let (before, start) = (scheduled(recorder.id()), Instant::now());
            let polls = poll_for(&mut app, WINDOW);
            let (after, seconds) = (scheduled(recorder.id()), start.elapsed().as_secs_f64());
            let [nanoseconds, wake_ups] = [0, 1].map(|at| (after[at] - before[at]) as f64);
            for (runs, total) in (runs.iter_mut()).zip([polls / 1e6, nanoseconds / 1e7, wake_ups]) {
                runs.add(total / seconds);
            }
            assert!(recorder.interrupt().stat("joined") > 0);
        }
    }
    println!(
        "The agent at 99 Hz on an app that only polls; median and range of {AGENT_ROUNDS} runs\n"
    );
    println!(
        "| records | million polls a second | the agent, % of a core | its turns on a CPU each second |"
    );
    println!("|---|---|---|---|");
    for (records, [polls, share, turns]) in routes {
        let cells = [polls.show(1), share.show(2), turns.show(0)];
        println!("| {records} | {} |", cells.join(" | "));
    }
    println!();
}

/// Returns the number of polls.
fn poll_for(app: &mut App, time: Duration) -> f64 {
    let (start, mut polls) = (Instant::now(), 0.0);
    while start.elapsed() < time {
        app.run(("polls", POLLS), "spawn");
        polls += f64::from(POLLS);
    }
    polls
}

/// The nanoseconds and the turns that the threads of `pid` have had on a CPU.
fn scheduled(pid: u32) -> [i64; 2] {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads.flatten().fold([0, 0], |sums, thread| {
        let text = std::fs::read_to_string(thread.path().join("schedstat")).unwrap();
        let fields = Vec::from_iter(text.split_whitespace().map(|it| it.parse::<i64>().unwrap()));
        [sums[0] + fields[0], sums[1] + fields[2]]
    })
}
