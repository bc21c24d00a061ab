//! A continuation-style executor. `scenes/src/chains.rs` says how a sample tells its true stack.

use std::process::Command;

use awaitscope_tests::actor::withdraw_promises;
use awaitscope_tests::{
    Record, Recording, Score, Stack, Target, on_host_or_guest, program, wait_for_cpu_time,
};

const MODULE: &str = "scenes::chains::";

fn is_true(stack: &Stack, own_start: &str) -> bool {
    let digits = stack.within(&format!("{MODULE}digit_")).concat();
    let Ok(callers) = digits.parse::<usize>() else {
        return false;
    };
    let expected = (0..=callers).map(|callers| (callers % 11).to_string());
    let starts = stack.within(&format!("{MODULE}start_"));
    // A chain from just before the attach may lack the callers of its start, never the start.
    digits.len() == 3
        && starts == [own_start]
        && expected.eq(stack.within(&format!("{MODULE}step_")))
}

fn score(recording: &Recording, chain: &str) -> Score {
    recording.score(&format!("{MODULE}{chain}_leaf"), |stack| {
        is_true(stack, chain)
    })
}

fn record(scene: &str, length: u32) -> Recording {
    let target = Target::scene(&[scene, &length.to_string()]);
    Record::new().for_cpu_time(target.id(), 1.0)
}

#[test]
fn chains_of_every_length_around_a_wrap_are_whole() {
    for length in on_host_or_guest(vec![1, 31, 32, 33, 100, 300], vec![33, 300]) {
        let recording = record("chain", length);
        score(&recording, "outer").assert_good(&format!("{length} continuations"), 500);
        let steps = recording
            .stacks
            .iter()
            .map(|stack| stack.within(&format!("{MODULE}step_")).len());
        assert!(steps.max().unwrap() as u32 * 10 >= length * 9);
    }
}

#[test]
fn exceptions_skip_callers_even_past_several_wraps() {
    for length in [33, 300] {
        score(&record("exceptions", length), "outer").assert_good("exceptions", 500);
    }
}

#[test]
fn a_suspended_chain_goes_on_under_the_same_callers() {
    score(&record("suspensions", 100), "outer").assert_good("suspensions", 500);
}

#[test]
fn a_nested_dispatcher_shows_the_inner_chain_alone() {
    let recording = record("nested", 100);
    score(&recording, "inner").assert_good("inner", 100);
    score(&recording, "outer").assert_good("outer", 100);
}

/// The first goes by records, and the second by the app's memory.
#[test]
fn a_second_agent_gets_the_same_stacks() {
    let target = Target::scene(&["exceptions", "100"]);
    withdraw_promises(target.id());
    let [first, second] = [(); 2].map(|()| Record::new().pid(target.id()).start());
    wait_for_cpu_time(target.id(), 1.0);
    for recording in [second.interrupt(), first.interrupt()] {
        score(&recording, "outer").assert_good("two agents", 500);
    }
}

#[test]
fn trampolines_are_found_in_a_stripped_binary() {
    let folder = tempfile::tempdir().unwrap();
    let stripped = folder.path().join("scenes");
    let mut strip = Command::new("strip");
    assert!(
        strip
            .arg(program("scenes"))
            .arg("-o")
            .arg(&stripped)
            .status()
            .unwrap()
            .success()
    );
    let mut target = Target::start(Command::new(stripped).args(["chain", "100"]));
    target.read_line();
    let recording = Record::new().for_cpu_time(target.id(), 0.5);
    assert!(recording.stat("joined") * 10 >= recording.stat("samples") * 9);
    assert!(
        recording
            .stacks
            .iter()
            .any(|stack| stack.within("scenes+0x").len() > 90)
    );
}
