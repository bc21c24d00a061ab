//! What a recording costs a Kestrel service, and how soon it has logical stacks.

use std::time::{Duration, Instant};

use awaitscope_dotnet_sdk::{Running, Runtime};
use awaitscope_tests::Record;

use crate::runs::Runs;

/// Short windows in many pairs: the machine's own speed drifts by more than is to be measured.
const PAIRS: usize = 40;
const WINDOW: Duration = Duration::from_secs(1);
const WARM_UP: Duration = Duration::from_secs(15);
const ATTACHES: usize = 5;

pub fn measure() {
    println!(
        "Kestrel at full load, at 99 Hz; {PAIRS} pairs of windows of {WINDOW:?}, {ATTACHES} attaches\n"
    );
    println!(
        "| .NET | requests a second, unrecorded | throughput lost, % | start to written logical stacks, s |"
    );
    println!("|---|---|---|---|");
    Runtime::all().iter().for_each(measure_runtime);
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

fn measure_runtime(runtime: &Runtime) {
    let (shop, mut load) = start(runtime);
    let record = || Record::new().pid(shop.id()).args(["-F", "99"]).quiet();

    let mut first_stacks = Runs::default();
    for _ in 0..ATTACHES {
        let start = Instant::now();
        let recording = record().args(["-d", "0.2"]).start().finish();
        first_stacks.add(start.elapsed().as_secs_f64());
        assert!(recording.stat("joined") > 0, "{}", recording.stderr);
    }

    let (mut unrecorded, mut lost) = (Runs::default(), Runs::default());
    let mut before = throughput(&mut load);
    for _ in 0..PAIRS {
        let recorder = record().start();
        // The first samples make the agent load symbols, which a long recording does once.
        std::thread::sleep(WINDOW);
        let during = throughput(&mut load);
        assert!(recorder.interrupt().stat("joined") > 0);
        let after = throughput(&mut load);
        unrecorded.add(after);
        lost.add(100.0 * (1.0 - 2.0 * during / (before + after)));
        before = after;
    }
    let (major, lost) = (runtime.major(), lost.show_mean(1));
    println!(
        "| {major} | {:.0} | {lost} | {} |",
        unrecorded.median(),
        first_stacks.show(2)
    );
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
