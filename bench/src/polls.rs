//! What the SDK adds to a bare tokio poll, beside await-tree.

use std::process::Command;

use awaitscope_dotnet_sdk::Running;
use awaitscope_tests::{Record, program};

use crate::runs::Runs;

const ROUNDS: usize = 41;

pub fn measure() {
    on_runtime("default", "the runtime of #[tokio::main]");
    on_runtime("smallest", "one thread without I/O or timers");
}

fn on_runtime(runtime: &str, title: &str) {
    let mut app = Running::spawn(Command::new(program("polls")).arg(runtime));
    assert_eq!(app.read_line(), "ready");
    println!(
        "100 tasks that yield on {title}; median and range of {ROUNDS} runs, each between two bare ones\n"
    );
    println!("| task | agent | bare poll, ns | added, % |");
    println!("|---|---|---|---|");
    let both: &[&str] = &["spawn", "frame"];
    for (mode, variants) in [
        ("none", &["await-tree", "spawn", "frame"][..]),
        ("cpu", both),
        ("wait", both),
    ] {
        let record = Record::new().quiet().args(["-F", "99", "--mode", mode]);
        let recorder = (mode != "none").then(|| record.pid(app.id()).start());
        let mut run = |variant| {
            app.write_line(variant);
            app.read_line().parse::<f64>().unwrap()
        };
        for variant in variants {
            let (mut bare, mut added, mut before) = (Runs::default(), Runs::default(), run("bare"));
            for _ in 0..ROUNDS {
                let (own, after) = (run(variant), run("bare"));
                bare.add(after);
                added.add(100.0 * (2.0 * own / (before + after) - 1.0));
                before = after;
            }
            println!(
                "| {variant} | {mode} | {} | {} |",
                bare.show(0),
                added.show(0)
            );
        }
        if let Some(recording) = recorder.map(|recorder| recorder.interrupt()) {
            assert!(recording.count(|stack| stack.has("polls::named")) > 0);
            eprintln!("{}", recording.stderr.lines().last().unwrap());
        }
    }
    println!();
}
