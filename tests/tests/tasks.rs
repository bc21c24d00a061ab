//! The SDK under tokio.

use awaitscope_tests::actor::withdraw_promises;
use awaitscope_tests::{
    Record, Recording, Score, Stack, Target, on_host_or_guest, program, wait_for_cpu_time,
};
use rustix::process::Signal;

const MODULE: &str = "scenes::tasks::";

fn record(scene: &str) -> Recording {
    let target = Target::scene(&[scene]);
    Record::new().for_cpu_time(target.id(), 1.5)
}

/// The scene's own functions, each once: a closure shows under the name of its function.
fn path(stack: &Stack) -> String {
    let mut functions = stack.within(MODULE);
    functions.retain(|name| !["often", "play", "repeat"].contains(name));
    functions.dedup();
    functions.join(" ")
}

fn leaf_of(path: &str) -> &str {
    path.rsplit(' ').next().unwrap()
}

fn score_path(recording: &Recording, expected: &str) -> Score {
    let leaf = format!("{MODULE}{}", leaf_of(expected));
    let mut score = recording.score(&leaf, |stack| path(stack) == expected);
    // Tasks from just before the attach know only where they were spawned.
    let early = score
        .wrong
        .extract_if(.., |stack| expected.ends_with(&path(stack)));
    score.unknown += early.map(|stack| stack.count).sum::<u64>();
    score
}

#[track_caller]
fn assert_path(recording: &Recording, expected: &str) {
    score_path(recording, expected).assert_good(leaf_of(expected), 100);
}

#[test]
fn each_kind_of_spawn_continues_through_all_generations() {
    let recording = record("generations");
    for end in ["grandchild in_grandchild", "in_blocking", "member in_set"] {
        assert_path(
            &recording,
            &format!("ancestor through_a_helper child {end}"),
        );
    }
}

#[test]
fn panics_and_cancellations_leave_threads_in_order() {
    let recording = record("accidents");
    assert_path(&recording, "accidents after_accidents in_survivor");
    assert_path(&recording, "accidents in_destructor");
    assert_path(&recording, "plain_task in_plain_task");
}

#[test]
fn a_task_without_the_sdk_has_no_callers_rather_than_wrong_ones() {
    assert_path(&record("plain"), "plain_task in_plain_task");
}

#[test]
fn a_task_from_before_the_attach_shows_its_spawn_sites() {
    let recording = record("veteran");
    assert_path(&recording, "recruiter veteran in_veteran");
    assert!(recording.count(|stack| stack.has("scenes::tasks::play")) >= 100);
    assert!(recording.stat("joined_in_part") >= 100);
}

#[test]
fn a_poll_that_began_before_the_attach_gets_its_callers() {
    assert_path(
        &record("long-poll"),
        "start_long_poll long_poll in_long_poll",
    );
}

#[test]
fn a_task_that_respawns_for_ever_has_a_bounded_stack() {
    let recording = record("respawn");
    assert_path(&recording, "respawn in_respawn");
    assert!(recording.count(|stack| stack.has("[respawned]")) >= 100);
    assert!(
        recording
            .stacks
            .iter()
            .all(|stack| stack.frames.len() < 200)
    );
    assert_eq!(recording.stat("chains_refused"), 0);
}

fn record_with_a_stall(target: &Target) -> Recording {
    let recorder = Record::new().pid(target.id()).start();
    recorder.signal(Signal::STOP);
    wait_for_cpu_time(target.id(), on_host_or_guest(0.5, 2.0));
    recorder.signal(Signal::CONT);
    wait_for_cpu_time(target.id(), 1.0);
    recorder.interrupt()
}

#[test]
fn polls_write_no_records_so_a_stalled_agent_loses_none() {
    let recording = record_with_a_stall(&Target::scene(&["polls"]));
    assert_eq!(recording.stat("records_dropped"), 0);
    assert_path(&recording, "chatter in_survivor");
}

#[test]
fn full_lanes_are_counted_and_cost_no_callers() {
    let target = Target::scene(&["polls"]);
    withdraw_promises(target.id());
    let recording = record_with_a_stall(&target);
    assert!(recording.stat("records_dropped") > 0);
    assert_path(&recording, "chatter in_survivor");
}

#[test]
fn a_command_is_joined_from_its_start() {
    let recorder = Record::new()
        .args(["--"])
        .args([program("scenes"), "long-poll".into()]);
    let recorder = recorder.start_with(|command| {
        command.stdin(std::process::Stdio::piped());
    });
    let children = format!("/proc/{0}/task/{0}/children", recorder.id());
    wait_for_cpu_time(
        std::fs::read_to_string(children)
            .unwrap()
            .trim()
            .parse()
            .unwrap(),
        2.0,
    );
    let recording = recorder.interrupt();
    assert!(recording.status.success());
    let score = score_path(&recording, "start_long_poll long_poll in_long_poll");
    // Until the agent has had a CPU to find the ring, samples have no callers.
    assert!(
        score.wrong.is_empty() && score.right > 3 * score.unknown,
        "{score:?}"
    );
    assert!(score.right >= 100);
}
