//! Chains of continuations that are circles, very long or very wide, on a heap that keeps moving.

use std::process::Command;

use awaitscope_tests::{MemoryCap, Record, agent};
use serde_json::Value;

use crate::{capped, start_with, tell};

/// Whether each of these methods of `Tangle`, root first, does await or call the next.
fn is_true(methods: &[&str]) -> bool {
    methods.windows(2).all(|pair| {
        matches!(
            pair,
            ["CircleFirst", "CircleSecond" | "CircleWork"]
                | ["CircleSecond", "CircleFirst"]
                | ["CircleWork", "CircleLeaf"]
                | ["KnotFirst", "KnotSecond" | "KnotLeaf"]
                | ["KnotSecond", "KnotFirst"]
                | ["DeadFirst", "DeadSecond"]
                | ["DeadSecond", "DeadFirst"]
                | ["LongLink", "LongLink" | "LongLeaf"]
        )
    })
}

fn tasks(memory: u64, pid: u32) -> (Value, String) {
    let mut command = Command::new("prlimit");
    command.args([format!("--data={}", memory << 20), "--cpu=30".into()]);
    command
        .arg(agent())
        .args(["tasks", "--json", "-p", &pid.to_string()]);
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{said}");
    (serde_json::from_slice(&output.stdout).unwrap(), said)
}

/// How many tasks have `method` as their innermost.
fn count_true_stacks(listing: &Value, method: &str) -> u64 {
    let count = |group: &Value| {
        let names = group["stack"].as_array().unwrap().iter();
        let names = names.filter_map(|it| it["function"].as_str()?.strip_prefix("Tangle."));
        let names = Vec::from_iter(names);
        assert!(is_true(&names) && names.len() <= 1024, "{names:?}");
        group["count"]
            .as_u64()
            .filter(|_| names.last() == Some(&method))
    };
    listing["groups"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(count)
        .sum()
}

#[test]
fn circles_and_long_chains_on_a_moving_heap_cost_bounded_work_and_give_no_wrong_parent() {
    let app = start_with(&["tangle"], |_| {});
    for mode in ["cpu", "wall"] {
        let record = Record::new().under(capped(256));
        let profile = record.args(["--mode", mode]).for_cpu_time(app.id(), 1.0);
        assert!(profile.status.success());
        for stack in &profile.stacks {
            assert!(is_true(&stack.within("Tangle.")), "{:?}", stack.frames);
        }
        for chain in [
            ["Tangle.CircleSecond", "Tangle.CircleLeaf"],
            ["Tangle.KnotSecond", "Tangle.KnotLeaf"],
            ["[truncated]", "Tangle.LongLeaf"],
        ] {
            assert!(
                profile.count(|it| it.has_in_order(&chain)) > 20,
                "{chain:?}"
            );
        }
        assert!(profile.stats["truncated_by"]["chain_too_long"].as_u64() > Some(40));
    }

    let (listing, _) = tasks(256, app.id());
    let dead = ["DeadFirst", "DeadSecond"].map(|it| count_true_stacks(&listing, it));
    assert_eq!(dead[0] + dead[1], 100);
    assert_eq!(count_true_stacks(&listing, "WideWaiter"), 20_000);

    let (listing, said) = tasks(64, app.id());
    assert!(listing["lost"]["out_of_memory"] == true && said.contains("do not fit in the memory"));
    assert!(count_true_stacks(&listing, "WideWaiter") <= 20_000);
}

#[test]
fn more_pending_tasks_than_fit_are_forgotten_and_counted() {
    let (mut app, cap) = (start_with(&[], |_| {}), MemoryCap::of(128));
    let record = Record::new().under(cap.words()).args(["--mode", "wait"]);
    let recorder = record.pid(app.id()).start();
    tell(&mut app, "hoard");
    let profile = recorder.interrupt();
    assert!(profile.status.success() && cap.kills() == 0);
    assert!(profile.stats["waits_lost_by"]["tasks_evicted"].as_u64() > Some(10_000));
    assert!(profile.count(|it| it.has("Tangle.WideWaiter")) > 0);
    for stack in &profile.stacks {
        assert!(is_true(&stack.within("Tangle.")), "{:?}", stack.frames);
    }
}
