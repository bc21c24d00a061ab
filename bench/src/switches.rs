//! What wait mode adds to a context switch.

use std::process::Command;
use std::time::Duration;

use awaitscope_dotnet_sdk::Running;
use awaitscope_tests::{Record, fixture};

use crate::runs::Runs;

const ROUNDS: usize = 9;
/// Few enough for each switch to be walked.
const BURST: u32 = 500;
const STORM: u32 = 100_000;
/// The budget for walks is full again after this.
const REST: Duration = Duration::from_millis(400);

pub fn measure() {
    let [mut target, mut other] = [(); 2].map(|()| {
        let mut app = Running::spawn(&mut Command::new(fixture("switching")));
        assert_eq!(app.read_line(), "ready");
        app
    });
    let cases = [
        ("of another process", false, STORM, false),
        ("of a target, outside async code", true, STORM, false),
        ("in async code, each one walked", true, BURST, true),
        ("in async code, without pause", true, STORM, true),
    ];
    let pid = target.id();
    let mut run_all = || {
        cases.map(|(_, is_target, round_trips, is_async)| {
            let app = if is_target { &mut target } else { &mut other };
            std::thread::sleep(REST);
            app.write_line(&format!("{round_trips} {}", u8::from(is_async)));
            app.read_line().parse::<f64>().unwrap()
        })
    };
    let mut results = cases.map(|_| (Runs::default(), Runs::default()));
    for _ in 0..ROUNDS {
        let bare = run_all();
        let record = Record::new().quiet().args(["--mode", "wait"]);
        let recorder = record.pid(pid).start();
        let recorded = run_all();
        assert!(recorder.interrupt().count(|stack| stack.has("play")) > 0);
        for (case, (alone, added)) in results.iter_mut().enumerate() {
            alone.add(bare[case]);
            added.add(recorded[case] - bare[case]);
        }
    }
    println!("Two threads on one CPU that wake each other; median and range of {ROUNDS} runs\n");
    println!("| switch | CPU time without an agent, ns | added, ns |");
    println!("|---|---|---|");
    for ((name, ..), (alone, added)) in cases.iter().zip(results) {
        println!("| {name} | {} | {} |", alone.show(0), added.show(0));
    }
    println!();
}
