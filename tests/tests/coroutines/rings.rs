//! Rings that the SDK has not made, several in one process, and libraries that come and go.

use std::process::Command;

use awaitscope_tests::{Record, Recording, Stack, fixture, on_host_or_guest, wait_for_cpu_time};

use crate::truth::{assert_path, record, start};

fn path(name: &str) -> String {
    fixture(name).to_str().unwrap().into()
}

#[test]
fn a_producer_that_follows_the_document_gets_its_callers() {
    for way in ["records", "memory"] {
        let recording = record("producer", &[way], on_host_or_guest(0.8, 2.0));
        let assert = |leaf, functions: Vec<&str>| {
            let is_true =
                |stack: &Stack| stack.frames[0] == "main" && stack.within("app_") == functions;
            recording.score(leaf, is_true).assert_good(leaf, 50);
        };
        assert("in_poll", vec!["spawn_task", "polled"]);
        for (leaf, callers) in [("in_first", 299), ("in_wrapped", 200), ("in_last", 0)] {
            let chain = (0..=callers).map(|callers| ["even", "odd"][callers % 2]);
            let spawners = ["spawn_task", "polled", "spawn_chain"];
            assert(leaf, spawners.into_iter().chain(chain).collect());
        }
    }
}

fn assert_never_wrong(recording: &Recording, leaf: &str, functions: &[&str], least: u64) {
    let score = recording.score(leaf, |stack| stack.within("app_") == functions);
    assert!(score.wrong.is_empty() && score.right >= least, "{score:?}");
}

#[test]
fn of_two_rings_one_is_joined_and_the_other_is_counted() {
    let mut target = start("hosts", &["both", &path("guest_library")]);
    let mut recorder = Record::new().pid(target.id()).start();
    target.nudge();
    recorder.wait_for("several copies of the SDK");
    wait_for_cpu_time(target.id(), 1.5);
    let recording = recorder.interrupt();
    assert_never_wrong(&recording, "in_host", &["spawn", "polled"], 300);
    // The spawner's stack ends at the guest's trampoline, short of the host's task.
    let spawned = ["guest_polled", "called_by_guest", "of_guest"];
    assert_never_wrong(&recording, "in_spawned_by_guest", &spawned, 100);
    assert_never_wrong(&recording, "in_guest", &["guest_spawn", "guest_polled"], 0);
    let counted = recording.stats["context_lost_by"]["other_ring"].as_u64();
    assert!(counted.unwrap() >= 50);
}

#[test]
fn an_idle_ring_gives_way_to_one_that_is_loaded_later() {
    let recording = record("hosts", &["idle", &path("guest_library")], 2.0);
    assert_never_wrong(
        &recording,
        "in_guest",
        &["guest_spawn", "guest_polled"],
        500,
    );
    assert!(!recording.stderr.contains("several copies"));
}

#[test]
fn a_spawn_from_a_library_that_has_replaced_another_has_the_new_ones_stack() {
    let libraries = [path("first_library"), path("other_library")];
    let recording = record("hosts", &["replace", &libraries[0], &libraries[1]], 0.5);
    let path = "replace_library other_library spawn of_library in_spawned_by_library";
    assert_path(&recording, "app_", path, 200);
}

#[test]
fn the_shared_library_can_be_closed_and_opened_again() {
    let mut hosts = Command::new(fixture("hosts"));
    hosts.arg("close").arg(fixture("libawaitscope.so.1"));
    assert!(hosts.status().unwrap().success());
}
