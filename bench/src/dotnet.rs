//! What a recording costs a Kestrel service, and how soon it has logical stacks.

use std::time::{Duration, Instant};

use awaitscope_dotnet_sdk::{Running, Runtime};
use awaitscope_tests::Record;

use crate::bpf_time::Statistics;
use crate::runs::Runs;

/// Short windows in many rounds: the machine's own speed drifts by more than is to be measured.
const ROUNDS: usize = 30;
/// The events cost so much that few windows tell it.
const ROUNDS_FOR_EACH_WITH_EVENTS: usize = 6;
const WINDOW: Duration = Duration::from_secs(1);
const WARM_UP: Duration = Duration::from_secs(12);

#[derive(Default)]
struct Row {
    lost_percent: Runs,
    own_percent: Runs,
}

pub fn measure() {
    let runtime = Runtime::all().pop().unwrap();
    let (shop, mut load) = start(&runtime);
    let statistics = Statistics::enable();
    let record = || Record::new().pid(shop.id()).args(["-F", "99"]).quiet();

    let mut first_stacks = Runs::default();
    for _ in 0..3 {
        let start = Instant::now();
        let recording = record().args(["-d", "0.2"]).start().finish();
        first_stacks.add(start.elapsed().as_secs_f64());
        assert!(recording.stat("joined") > 0, "{}", recording.stderr);
    }

    let cpus = std::thread::available_parallelism().unwrap().get() as f64;
    let (mut sampled, mut events, mut unrecorded) = <(Row, Row, Runs)>::default();
    let mut before = throughput(&mut load);
    let mut measure = |row: &mut Row, mode, evidence| {
        let recorder = record().args(["--mode", mode]).start();
        // The first samples make the agent load symbols, which a long recording does once.
        std::thread::sleep(WINDOW);
        let used = || run_time(recorder.id()) + statistics.sampling_time(recorder.id());
        let (earlier, during) = (used(), throughput(&mut load));
        let own_share = (used() - earlier).div_duration_f64(WINDOW) / cpus;
        assert!(recorder.interrupt().stat(evidence) > 0);
        let after = throughput(&mut load);
        (row.lost_percent).add(100.0 * (1.0 - 2.0 * during / (before + after)));
        row.own_percent.add(100.0 * own_share);
        unrecorded.add(after);
        before = after;
    };
    for round in 0..ROUNDS {
        measure(&mut sampled, "cpu", "joined");
        if round % ROUNDS_FOR_EACH_WITH_EVENTS == 0 {
            measure(&mut events, "wait", "task_events");
        }
    }

    println!(
        "Kestrel on .NET {} at full load, {:.0} requests a second; windows of {WINDOW:?}",
        runtime.major(),
        unrecorded.median()
    );
    println!(
        "Start to written logical stacks: {} s\n",
        first_stacks.show(2)
    );
    println!(
        "| recording | throughput lost, % | the agent's and the sampler's share of the CPUs, % |"
    );
    println!("|---|---|---|");
    for (name, row) in [
        ("samples at 99 Hz", sampled),
        ("the task library's events", events),
    ] {
        let (lost, own) = (row.lost_percent.show_mean(1), row.own_percent.show(2));
        println!("| {name} | {lost} | {own} |");
    }
    println!();
}

/// The service and its load, warmed up.
pub fn start(runtime: &Runtime) -> (Running, Running) {
    let app = |name| {
        let project = runtime.sdk().project(format!("tests/dotnet-apps/{name}"));
        runtime.command(&project.input("tests/dotnet-apps/Common.cs").build())
    };
    let mut shop = Running::spawn(&mut app("shop"));
    let mut load =
        Running::spawn(app("load").args([&shop.read_line(), "16", "/checkout", "/search"]));
    load.read_line();
    std::thread::sleep(WARM_UP);
    (shop, load)
}

/// The CPU time of the threads of `pid`, to the nanosecond.
fn run_time(pid: u32) -> Duration {
    let (mut clock, mut time) = (
        0,
        libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        },
    );
    // SAFETY: both pointers are valid for the calls.
    let failed = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) | libc::clock_gettime(clock, &mut time)
    };
    assert_eq!(failed, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Requests a second, over the next window.
fn throughput(load: &mut Running) -> f64 {
    report(load);
    std::thread::sleep(WINDOW);
    let (requests, seconds) = report(load);
    requests / seconds
}

/// The requests and the seconds since the last report.
pub fn report(load: &mut Running) -> (f64, f64) {
    load.write_line("");
    let line = load.read_line();
    let (requests, seconds) = line.split_once(' ').unwrap();
    (requests.parse().unwrap(), seconds.parse().unwrap())
}
