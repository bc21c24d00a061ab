//! Code whose file goes away or changes, and addresses that get other code.

use super::*;

/// Each mishap befalls a file of its own, before the attach or after it.
#[test]
fn files_may_be_deleted_or_replaced_while_in_use() {
    for record in [Record::new(), unprivileged()] {
        let stage = Stage::default();
        let mut targets = Vec::new();
        for (when, early, late) in [("early", "", "wait"), ("late", "wait", "")] {
            let own = format!("@paint-{when}");
            for mishap in [
                format!("copy @paint-red {own}1 load {own}1 remove {own}1"),
                format!(
                    "copy @paint-red {own}2 load {own}2 copy @paint-blue {own}3 rename {own}3 {own}2"
                ),
                "memfd @paint-red".into(),
            ] {
                let line = format!("@actor-blue {early} {mishap} {late} wait call 80");
                targets.push(stage.start(&line));
            }
            let own = format!("@actor-{when}");
            targets.push(stage.start(&format!(
                "@actor-blue copy @actor-red {own} {early} exec {own} remove {own} {late} wait paint 80"
            )));
        }
        let recorder = attach(record, &mut targets);
        targets.iter_mut().for_each(|it| drop(it.read_line()));
        // Without the privilege, names start when the agent has read the process's memory.
        recorder.wait_until_idle();
        targets.iter_mut().for_each(Target::nudge);
        let verdict = Verdict::of(&recorder.finish());
        verdict.assert_good(200, 0);
        assert_eq!(verdict.blue, 0);
    }
}

fn assert_switches(times: u32, milliseconds: u32) {
    let both = ["red", "blue"].map(|it| format!("load @paint-{it} call {milliseconds} unload"));
    let line = format!("@actor-red repeat {times} {{ {} }}", both.join(" "));
    let stage = Stage::default();
    let recording = Record::new().command(stage.words(&line));
    let mut verdict = Verdict::of(&recording);
    verdict.assert_mostly_good(200, 200);
    // These are the samples until the agent has had a CPU to hear of the first switch.
    let stale = recording.stats["truncated_by"]["stale_mapping"].as_u64();
    verdict.flawed -= stale.unwrap_or(0);
    verdict.assert_good(200, 200);
}

#[test]
fn another_library_may_take_the_same_address() {
    assert_switches(1, 700);
}

#[test]
fn every_100_ms() {
    assert_switches(7, 100);
}

#[test]
fn or_every_2() {
    assert_switches(350, 2);
}

#[test]
fn a_library_may_be_rewritten_in_place_between_its_uses() {
    let both =
        ["red", "blue"].map(|it| format!("copy @paint-{it} @paint load @paint call 100 unload"));
    let line = format!("@actor-red repeat 7 {{ {} }}", both.join(" "));
    perform(&Stage::default(), &line).assert_good(200, 200);
}

/// By the time that the agent opens the file, it is another build.
#[test]
fn its_old_samples_never_get_the_new_names() {
    let stage = Stage::default();
    let both =
        ["red", "blue"].map(|it| format!("copy @paint-{it} @paint load @paint call 50 unload"));
    let mut target = stage.start(&format!("@actor-red wait {} wait", both.join(" ")));
    let recorder = Record::new().pid(target.id()).start();
    recorder.signal(rustix::process::Signal::STOP);
    target.nudge();
    target.read_line();
    recorder.signal(rustix::process::Signal::CONT);
    let verdict = Verdict::of(&recorder.interrupt());
    assert!(verdict.red == 0 && verdict.flawed >= 15 && verdict.blue >= 15);
}

#[test]
fn code_that_mremap_moves_is_found_without_a_notice() {
    let line = "@actor-red load @paint-blue call-moved 1000";
    let verdict = perform(&Stage::default(), line);
    // Those until the agent has looked have no names, however long it waits for a CPU.
    assert!(verdict.red == 0 && verdict.blue >= 500, "{verdict:?}");
}
