//! The C ABI and the C++ header, with GCC, on every machine. `c_sdk.rs` has what needs host tools.

mod rings;
mod truth;

use awaitscope_tests::{Record, Recording, Stack, fixture};

use self::truth::{assert_path, record};

/// With the static library; with the shared one and tail calls; without optimization.
const BUILDS: [&str; 3] = ["coroutines", "coroutines-shared", "coroutines-O0"];

#[test]
fn the_example_has_the_callers_that_its_native_stack_loses() {
    truth::assert_example("coroutine-shop");
}

#[test]
fn transfers_neither_grow_the_stack_nor_read_freed_coroutines() {
    BUILDS.into_iter().for_each(truth::assert_self_check);
}

#[test]
fn spawns_nesting_exceptions_and_hand_overs_keep_their_callers() {
    BUILDS.into_iter().for_each(truth::assert_mix);
}

#[test]
fn deep_chains_are_whole_across_threads_and_exceptions() {
    truth::assert_chains("coroutines-shared", 40);
    truth::assert_chains("coroutines", 300);
}

#[test]
fn a_chain_too_long_to_publish_is_truncated_and_whole_again_when_it_has_shrunk() {
    let recording = record("coroutines", &["chains", "1600"], 1.5);
    let mut counts = [0; 2];
    for stack in &recording.stacks {
        let Some(callers) = truth::spelt(stack).filter(|_| !stack.has("[async context lost]"))
        else {
            continue;
        };
        // The limit of 1,024 counts the running coroutine, and `chains` above the steps.
        let (cut, steps) = (stack.has("[truncated]"), stack.within("scene::step<"));
        let kinds = (0..steps.len()).map(|out| format!("{}>", (callers - out) % 3));
        assert!(kinds.eq(steps.iter().rev().copied()), "{callers}");
        if cut {
            assert!(
                callers > 990 && steps.len() > 990 && !stack.has("main"),
                "{callers}"
            );
        } else {
            assert!(steps.len() == callers + 1 && stack.has("main"), "{callers}");
        }
        counts[usize::from(cut)] += stack.count;
    }
    assert!(counts.iter().all(|&count| count >= 50), "{counts:?}");
}

#[test]
fn a_resume_that_began_before_the_attach_gets_its_callers() {
    truth::assert_late_attach("coroutines");
}

#[test]
fn a_c_runtime_polls_and_resumes() {
    let recording = record("c_user", &["run"], 1.0);
    for path in [
        "spawn polled in_poll",
        "spawn polled start_chain last middle first in_first",
        "spawn polled start_chain last middle in_middle",
        "spawn polled start_chain last in_last",
    ] {
        assert_path(&recording, "app_", path, 100);
    }
}

#[test]
fn a_c_task_from_before_the_attach_stands_under_the_function_that_began_it() {
    let recording = record("c_user", &["veteran"], 0.5);
    let is_true = |stack: &Stack| {
        stack
            .frames
            .starts_with(&["app_spawn", "app_polled"].map(Into::into))
    };
    recording
        .score("in_poll", is_true)
        .assert_good("veteran", 50);
}

/// Each scene, and the callers of its `fork`.
const FORKS: [(&str, &str); 2] = [("fork-inside", "spawn fork"), ("fork-outside", "fork")];

fn assert_side(recording: &Recording, callers: &str, side: &str) {
    assert!(recording.status.success());
    let path = format!("{callers} spawn_in_{side} {side} in_{side}");
    assert_path(recording, "app_", &path, 200);
}

#[test]
fn both_sides_of_a_fork_have_their_own_callers() {
    for (scene, callers) in FORKS {
        let arguments = [scene, "500", "family"].map(Into::into);
        let recording = Record::new().command([fixture("c_user")].into_iter().chain(arguments));
        assert_side(&recording, callers, "parent");
        assert_side(&recording, callers, "child");
        assert_path(&recording, "app_", &format!("{callers} in_inherited"), 200);
    }
}

#[test]
fn a_child_that_is_not_recorded_leaves_its_parents_records_alone() {
    for (scene, callers) in FORKS {
        let mut target = truth::start("c_user", &[scene, "500"]);
        let recorder = Record::new().pid(target.id()).start();
        target.nudge();
        let recording = recorder.finish();
        assert_side(&recording, callers, "parent");
        // One can fall between the push of a nested dispatcher and its trampoline.
        assert!(recording.stat("context_lost") <= 2);
        assert_eq!(recording.count(|stack| stack.has("app_spawn_in_child")), 0);
    }
}
