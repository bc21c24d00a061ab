//! The daemon with ten loaded targets, beside perf at the same rate.

use std::process::Command;
use std::time::{Duration, Instant, UNIX_EPOCH};

use awaitscope_dotnet_sdk::Sdk;
use awaitscope_tests::{Daemon, DaemonSetup, Shop, eventually, program};

use crate::runs::Runs;
use crate::{dotnet, namespace, usage};

const TARGETS: usize = 10;
/// Most addresses are new at first, and naming them is most of the work.
const FIRST_MINUTE: Duration = Duration::from_secs(60);
/// Together they are as long as a capture of the history.
const WINDOWS: u32 = 4;
/// Each ends with a scrape of the metrics.
const WINDOW: Duration = Duration::from_secs(15);
const TRIES: usize = 9;

pub fn measure() {
    if !namespace::enter(&["daemon"]) {
        return;
    }
    println!(
        "Ten services at full load, at 19 Hz; median and range of {WINDOWS} windows of {WINDOW:?}, and of {TRIES} tries\n"
    );
    println!(
        "| services | CPU time, % of a core | in the first minute, with the start | peak memory, MB | share of perf's CPU time, memory | sample to answer, s | new process to answer, s | SIGTERM to exit, s |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    measure_mix("10 tokio", 0);
    measure_mix("8 tokio, 2 Kestrel", 2);
    println!();
}

fn measure_mix(name: &str, kestrels: usize) {
    let runtime = Sdk::newest().runtime().clone();
    let kestrels = std::thread::scope(|threads| {
        let starts =
            Vec::from_iter((0..kestrels).map(|_| threads.spawn(|| dotnet::start(&runtime))));
        Vec::from_iter(starts.into_iter().map(|it| it.join().unwrap()))
    });
    let folders = Vec::from_iter((kestrels.len()..TARGETS).map(|_| tempfile::tempdir().unwrap()));
    // Each has a file of its own, as different services do.
    let copies = Vec::from_iter(folders.iter().map(|folder| folder.path().join("shop")));
    copies
        .iter()
        .for_each(|copy| _ = std::fs::copy(program("shop"), copy).unwrap());
    let shops = Vec::from_iter(copies.iter().map(|copy| Shop::start(copy)));

    let pids = (shops.iter().map(|it| it.service.id())).chain(kestrels.iter().map(|it| it.0.id()));
    let pids = Vec::from_iter(pids.map(|pid| pid.to_string())).join(",");
    let setup =
        DaemonSetup::new("[targets]\nexecutables = ['shop', 'scenes']").args(["--pid", &pids]);
    let mut daemon = setup.start_quietly();
    std::thread::sleep(FIRST_MINUTE);
    assert_eq!(daemon.metric("awaitscope_targets"), TARGETS as f64);
    let mut percent = Runs::default();
    let mut last = (Instant::now(), cpu_seconds(&daemon));
    let first_minute = 100.0 * last.1 / FIRST_MINUTE.as_secs_f64();
    for _ in 0..WINDOWS {
        std::thread::sleep(WINDOW);
        let (time, seconds) = std::mem::replace(&mut last, (Instant::now(), cpu_seconds(&daemon)));
        percent.add(100.0 * (last.1 - seconds) / (last.0 - time).as_secs_f64());
    }

    let (mut sample, mut process) = (Runs::default(), Runs::default());
    let of_dotnet = if kestrels.is_empty() {
        ""
    } else {
        "&process=dotnet"
    };
    for _ in 0..TRIES {
        let from = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        sample.add(seconds_to_a_sample(
            &daemon,
            &format!("from={from}{of_dotnet}"),
        ));
    }
    daemon.bytes("/api/v1/profile?format=pprof");
    let bytes = [
        "process_resident_memory_max_bytes",
        "awaitscope_bpf_memory_bytes",
    ];
    let megabytes = bytes.map(|name| daemon.metric(name)).iter().sum::<f64>() / 1e6;
    for _ in 0..TRIES {
        let scene = awaitscope_tests::Target::scene(&["generations"]);
        let query = format!("pid={}&frame=ancestor", scene.id());
        process.add(seconds_to_a_sample(&daemon, &query));
    }
    let stop = Instant::now();
    assert!(daemon.stop().success());
    let stop = stop.elapsed().as_secs_f64();

    let perf = perf(&pids);
    println!(
        "| {name} | {} | {first_minute:.2} | {megabytes:.0} | {:.2}, {:.2} | {} | {} | {stop:.2} |",
        percent.show(2),
        percent.median() / (100.0 * perf.cpu_seconds / WINDOW.as_secs_f64()),
        megabytes / perf.megabytes,
        sample.show(2),
        process.show(2),
    );
}

/// With that of its BPF programs.
fn cpu_seconds(daemon: &Daemon) -> f64 {
    daemon.metrics(&[
        "process_cpu_seconds_total",
        "awaitscope_sampler_cpu_seconds_total",
    ])
}

fn seconds_to_a_sample(daemon: &Daemon, query: &str) -> f64 {
    let start = Instant::now();
    eventually("a sample", || (daemon.count(query, &[]) > 0).then_some(()));
    start.elapsed().as_secs_f64()
}

/// One window, from the attach to named stacks.
fn perf(pids: &str) -> usage::Usage {
    let folder = tempfile::tempdir().unwrap();
    let run = |words: String| {
        let mut perf = Command::new("perf");
        perf.args(words.split(' ')).current_dir(&folder);
        usage::of_plain(perf.stdout(std::process::Stdio::null()))
    };
    let seconds = WINDOW.as_secs();
    let record =
        format!("record -N -e cpu-clock --call-graph dwarf -F 19 -p {pids} -- sleep {seconds}");
    run(record).then(run("script --no-inline".into()))
}
