//! What the task library's events cost a Kestrel service, in its own CPU time.

use std::time::Duration;

use awaitscope_dotnet_sdk::{Running, Runtime};
use awaitscope_tests::{Record, cpu_time};

use crate::dotnet::{report, start};
use crate::runs::Runs;

const PAIRS: usize = 5;
const WINDOW: Duration = Duration::from_secs(2);

pub fn measure() {
    println!("Kestrel at full load with --mode wait; {PAIRS} pairs of windows of {WINDOW:?}\n");
    println!(
        "| .NET | CPU µs a request, unrecorded | times as much, recorded | events a request | µs an event |"
    );
    println!("|---|---|---|---|---|");
    Runtime::all().iter().for_each(measure_runtime);
}

fn measure_runtime(runtime: &Runtime) {
    let (shop, mut load) = start(runtime);
    let [mut unrecorded, mut factor, mut events, mut each] =
        std::array::from_fn(|_| Runs::default());
    for _ in 0..PAIRS {
        let (before, _) = window(&shop, &mut load);
        let recorder = Record::new()
            .pid(shop.id())
            .args(["--mode", "wait"])
            .quiet()
            .start();
        report(&mut load);
        // The first events make the runtime compile code.
        std::thread::sleep(WINDOW / 2);
        let (early, _) = report(&mut load);
        let (during, requests) = window(&shop, &mut load);
        let recording = recorder.interrupt();
        let per_request = recording.stat("task_events") as f64 / (early + requests);
        unrecorded.add(before);
        factor.add(during / before);
        events.add(per_request);
        each.add((during - before) / per_request);
    }
    println!(
        "| {} | {:.0} | {} | {:.0} | {} |",
        runtime.major(),
        unrecorded.median(),
        factor.show(1),
        events.median(),
        each.show(1)
    );
}

/// The service's CPU microseconds for a request over the next window, and the requests.
fn window(shop: &Running, load: &mut Running) -> (f64, f64) {
    report(load);
    let before = cpu_time(shop.id());
    std::thread::sleep(WINDOW);
    let used = cpu_time(shop.id()) - before;
    let (requests, _) = report(load);
    (1e6 * used.as_secs_f64() / requests, requests)
}
