//! What the walk of the .NET heap adds to a sample.

use std::time::Duration;

use awaitscope_dotnet_sdk::{Running, Runtime};
use awaitscope_tests::Record;

use crate::bpf_time::{HERTZ, Statistics};
use crate::runs::Runs;

const ROUNDS: usize = 3;
/// The JIT has optimized the app by then.
const APP_WARM_UP: Duration = Duration::from_secs(4);
/// The sampler has been taught the types and the frames by then.
const WARM_UP: Duration = Duration::from_secs(1);
/// So many chains keep all CPUs in the leaf, although each waits for a timer.
const CHAINS_A_CPU: usize = 64;

pub fn measure() {
    let statistics = Statistics::enable();
    println!(
        "A method with 10 async callers, at {HERTZ} Hz; median and range of {ROUNDS} interleaved runs\n"
    );
    println!("| .NET | µs a sample, physical stacks | with the callers | times as much |");
    println!("|---|---|---|---|");
    for runtime in Runtime::all() {
        measure_runtime(&runtime, &statistics);
    }
    println!();
}

fn measure_runtime(runtime: &Runtime, statistics: &Statistics) {
    let project = runtime.sdk().project("tests/dotnet-apps/scenes");
    let app = project.input("tests/dotnet-apps/Common.cs").build();
    let chains = CHAINS_A_CPU * std::thread::available_parallelism().unwrap().get();
    let mut app = Running::spawn(runtime.command(&app).args(vec!["Deep"; chains]));
    assert_eq!(app.read_line(), "ready");
    std::thread::sleep(APP_WARM_UP);

    let cost = |stacks| {
        let record = Record::new().quiet().args(["--stacks", stacks]);
        let recorder = record.pid(app.id()).start();
        let time = statistics.microseconds_a_sample(recorder.id(), app.id(), WARM_UP);
        (time, recorder.interrupt())
    };
    let [mut physical, mut logical, mut factor] = std::array::from_fn(|_| Runs::default());
    for _ in 0..ROUNDS {
        let ((without, _), (with, recording)) = (cost("physical"), cost("logical"));
        let with_callers = recording.count(|stack| stack.has("Deep.Outer"));
        assert!(with_callers * 10 > recording.stat("samples") * 7);
        physical.add(without);
        logical.add(with);
        factor.add(with / without);
    }
    let [physical, logical, factor] = [physical, logical, factor].map(|it| it.show(1));
    println!(
        "| {} | {physical} | {logical} | {factor} |",
        runtime.major()
    );
}
