//! C++ coroutines, whose callers are in the records alone.

use std::process::Command;

use awaitscope_tests::{Recording, Score, Stack, Target, fixture, wait_for_cpu_time};
use rustix::process::Signal;

use crate::harness::{DWARF, Files, Saver, turn};

/// Many times round the 32 trampolines.
const LENGTH: usize = 150;

/// Lets `scene` start once both record.
fn record(scene: &[&str], meanwhile: impl FnOnce(u32, &Saver)) -> (Recording, Files) {
    let mut command = Command::new(fixture("coroutines"));
    let _turn = turn();
    let mut target = Target::start(command.args(scene));
    assert_eq!(target.read_line(), "ready");
    let (files, pid) = (Files::new(), target.id());
    let saver = files.save_events(pid);
    files.sample(pid, DWARF, || {
        target.nudge();
        meanwhile(pid, &saver);
    });
    saver.interrupt();
    drop(target);
    (files.through_report(), files)
}

/// How many callers the sampled coroutine says that it has.
fn spelt(stack: &Stack) -> Option<usize> {
    let digits = stack.within("scene::digit<").concat().replace('>', "");
    digits.parse().ok().filter(|_| digits.len() == 4)
}

fn score_chains(recording: &Recording) -> Score {
    recording.score("scene::in_chain", |stack| {
        let steps = |callers| (0..=callers).map(|step| format!("{}>", step % 3));
        spelt(stack).is_some_and(|callers| steps(callers).eq(stack.within("scene::step<")))
            && stack.has_in_order(&["main", "scene::start", "scene::chains", "scene::step<0>"])
    })
}

#[test]
fn each_continuation_of_a_long_chain_has_its_callers() {
    let scene = ["chains", &LENGTH.to_string()];
    let (recording, _) = record(&scene, |pid, _| wait_for_cpu_time(pid, 0.7));
    score_chains(&recording).assert_good("chains", 300);
    assert!(recording.stacks.iter().filter_map(spelt).max().unwrap() * 10 >= LENGTH * 9);
}

#[test]
fn samples_during_a_drop_admit_their_loss_and_those_after_it_are_joined() {
    let (recording, files) = record(&["chains", "1000"], |pid, saver| {
        saver.signal(Signal::STOP);
        wait_for_cpu_time(pid, 1.5);
        saver.signal(Signal::CONT);
        wait_for_cpu_time(pid, 0.5);
    });
    let score = score_chains(&recording);
    assert!(
        score.wrong.is_empty() && score.unknown > 100 && score.right > 300,
        "{score:?}"
    );
    assert!(recording.stats["context_lost_by"]["no_records"].as_u64() >= Some(score.unknown / 2));
    assert!(recording.stat("records_dropped") > 0);
    assert_eq!(
        files.json("saved.json")["records_dropped"],
        recording.stat("records_dropped")
    );
}

#[test]
fn nested_chains_have_their_callers_and_one_resumed_behind_the_sdks_back_has_none() {
    let (recording, _) = record(&["mix"], |pid, _| wait_for_cpu_time(pid, 1.5));
    // Most of that goes to threads that end before their first sample.
    for (callers, leaf) in [
        ("generations child helper grandchild", "in_grandchild"),
        ("nesting inner inner_callee", "in_inner"),
        ("nesting completes_inline", "in_outer"),
        ("accidents", "in_handler"),
        ("passing_on next_owner", "in_next_owner"),
    ] {
        let path = format!("start mix {callers} {leaf}");
        let is_true = |stack: &Stack| stack.within("scene::").join(" ") == path;
        (recording.score(&format!("scene::{leaf}"), is_true)).assert_good(leaf, 5);
    }
    let stray = recording.score("scene::in_stray", |_| false);
    assert!(stray.unknown >= 5 && stray.wrong.is_empty(), "{stray:?}");
}
