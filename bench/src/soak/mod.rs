//! Two daemons beside processes that come and go. What they hold must not grow.

mod churn;
mod gauges;
mod store;

use std::time::{Duration, Instant};

use awaitscope_tests::{Daemon, DaemonSetup};

use self::churn::Churn;
use self::gauges::Readings;
use crate::namespace;

const ROUND: Duration = Duration::from_secs(15);
/// A daemon lets go of a process two seconds after its end, and of its files a little later.
const SHORTEST_REST: Duration = Duration::from_secs(6);
const ROUNDS_BETWEEN_RELOADS: u32 = 8;
const MODES: [&str; 2] = ["cpu", "wall"];

pub fn run(minutes: u32) {
    let mut churn = Churn::prepare();
    // A daemon without targets profiles every process that it can see.
    if !namespace::enter(&["soak", &minutes.to_string()]) {
        return;
    }
    let setups = MODES.map(|mode| DaemonSetup::new(&settings(mode)));
    let mut daemons = setups.each_ref().map(DaemonSetup::start);
    let mut readings = MODES.map(|_| Readings::default());
    let (end, mut round) = (Instant::now() + Duration::from_secs(60) * minutes, 0);
    while Instant::now() < end {
        let began = Instant::now();
        round += 1;
        churn.round(|pids| daemons.iter().for_each(|daemon| ask(daemon, pids)));
        if round % ROUNDS_BETWEEN_RELOADS == 0 {
            assert!(daemons.iter().all(Daemon::reload));
        }
        std::thread::sleep(ROUND.saturating_sub(began.elapsed()).max(SHORTEST_REST));
        for ((mode, daemon), readings) in MODES.iter().zip(&daemons).zip(&mut readings) {
            println!("round {round}, {mode}: {}", readings.take(daemon.id()));
        }
    }

    println!(
        "\n{minutes} minutes, {round} rounds, {} processes",
        churn.started
    );
    let mut growing = Vec::new();
    for ((mode, daemon), readings) in MODES.iter().zip(&mut daemons).zip(&readings) {
        println!("\nMode {mode}: {}\n", account(daemon));
        growing.extend(readings.judge().into_iter().map(|it| (mode, it)));
        assert!(daemon.stop().success());
    }
    assert!(growing.is_empty(), "these have grown: {growing:?}");
    println!("\nNothing has grown.");
}

/// The history and the spool of the store that is down reach their limits early.
fn settings(mode: &str) -> String {
    let (up, down) = (store::answering(200), store::answering(503));
    format!(
        "frequency = 99\nmode = '{mode}'\n[history]\nmax_age = '4m'\n\
         [otlp]\nurl = '{up}'\n[pyroscope]\nurl = '{down}'\n[push]\nspool_size = '256KB'\n"
    )
}

/// What scrapers and a user would. `pids` have tasks.
fn ask(daemon: &Daemon, pids: &[u32]) {
    for format in ["pprof", "json", "html"] {
        daemon.bytes(&format!("/api/v1/profile?format={format}"));
    }
    daemon.bytes("/metrics");
    for pid in pids {
        daemon.api(&format!("tasks?pid={pid}"));
    }
}

/// Checks that each sample is in a profile or counted as lost, and that the daemon has done its work.
fn account(daemon: &Daemon) -> String {
    let names = ["samples_taken", "samples", "samples_lost", "samples_joined"];
    let [taken, kept, lost, joined] = awaitscope_tests::eventually("the last samples", || {
        let counts = names.map(|name| daemon.metric(&format!("awaitscope_{name}_total")));
        (counts[0] == counts[1] + counts[2]).then_some(counts)
    });
    assert!(daemon.metric("awaitscope_push_samples_sent_total") > 0.0);
    for caller in ["shop::checkout", "Shop.Checkout"] {
        let recent = daemon.api(&format!("profile?from=-3m&mode=cpu&frame={caller}"));
        assert!(
            recent["total"].as_u64() > Some(0),
            "{caller} is in no stack"
        );
    }
    format!("{taken} samples taken, {kept} kept, {lost} lost, {joined} joined")
}
