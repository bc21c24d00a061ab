//! Ids that are used again, each in a PID namespace of the test's own.

use awaitscope_tests::actor::read_labels;
use awaitscope_tests::wait_for_cpu_time;
use rustix::process::Signal;

use super::*;

/// The agent hears of the stranger only after it has the id, or not at all.
#[test]
fn a_stranger_with_a_watched_pid_is_neither_sampled_nor_read() {
    let stage = Stage::default();
    for flood in ["", "flood"] {
        in_pid_namespace(&stage, |record| {
            let keeper = stage.start("@actor-red wait");
            let mut parent = stage.start(&format!(
                "@actor-red cpu 0 fork 500 {{ wait paint 100 }} {flood} fork 500 {{ exec @scenes threads }}"
            ));
            let recorder = (record.pid(500).pid(id_one_level_down(keeper.id()))).start();
            recorder.signal(Signal::STOP);
            parent.nudge();
            assert_eq!(parent.read_line(), "ready");
            let stranger = child_of(parent.id());
            wait_for_cpu_time(stranger, 0.05);
            recorder.signal(Signal::CONT);
            wait_for_cpu_time(stranger, 0.1);
            let recording = recorder.interrupt();
            Verdict::of(&recording).assert_good(30, 0);
            assert_eq!(recording.count(|it| !it.within("scenes").is_empty()), 0);
            assert_eq!(leases(stranger), 0);
            assert!(flood.is_empty() || recording.stat("notice_gaps") > 0);
        });
    }
}

#[test]
fn a_child_with_the_pid_of_a_sibling_has_its_own_name_and_code() {
    let stage = Stage::default();
    let pprof = stage.path("a.pb.gz");
    in_pid_namespace(&stage, |record| {
        let line =
            "@actor-red repeat 20 { fork 500 { paint 5 } fork 500 { exec @actor-blue paint 15 } }";
        let recording = record
            .args(["-o"])
            .args([&pprof])
            .command(stage.words(line));
        let verdict = Verdict::of(&recording);
        verdict.assert_good(30, 90);
        let labels = read_labels(&pprof);
        for (name, least) in [("actor-red", verdict.red), ("actor-blue", verdict.blue)] {
            let own = (labels.iter()).filter(|it| it.name == name && it.pid == Some("500".into()));
            assert!(own.map(|it| it.samples).sum::<u64>() >= least);
        }
    });
}

#[test]
fn and_its_own_ring() {
    let stage = Stage::default();
    in_pid_namespace(&stage, |record| {
        let line = "@actor-red repeat 2 { fork 500 { exec @scenes threads } }";
        let (recorder, mut cues) = stage.launch(record, line);
        for _ in 0..2 {
            cues.wait_for("ready");
            wait_for_lease(recorder.id(), 2);
            cues.nudge();
            cues.wait_for("500");
            cues.nudge();
        }
        assert_sides(&recorder.finish());
    });
}

/// While notices are lost, an id passes on, a process execs, and a library is replaced.
#[test]
fn lost_notices_cost_names_for_a_while_and_make_none_wrong() {
    let stage = Stage::default();
    for (before, change) in [
        (
            "fork 500 { paint 20 wait flood } fork 500 {",
            "exec @actor-blue paint 20 wait paint 100 }",
        ),
        (
            "paint 20 wait flood paint 20",
            "exec @actor-blue paint 20 wait paint 100",
        ),
        (
            "load @paint-red call 20 wait flood call 20 unload",
            "load @paint-blue call 20 wait call 100",
        ),
    ] {
        in_pid_namespace(&stage, |record| {
            let line = format!("@actor-red cpu 0 {before} {change}");
            let (recorder, mut cues) = stage.launch(record, &line);
            cues.wait_for("ready");
            recorder.signal(Signal::STOP);
            cues.nudge();
            cues.wait_for("ready");
            recorder.signal(Signal::CONT);
            recorder.wait_until_idle();
            cues.nudge();
            let recording = recorder.finish();
            let verdict = Verdict::of(&recording);
            assert!(recording.stat("notice_gaps") > 0 && verdict.blue >= 30);
        });
    }
}

#[test]
fn a_thread_does_not_get_the_lane_of_one_that_had_its_id() {
    let line = "unshare --pid --fork --mount-proc --kill-child @scenes threads-with-one-id";
    let mut scene = Stage::default().start(line);
    let recorder = Record::new().pid(child_of(scene.id())).start();
    scene.nudge();
    (0..5).for_each(|_| drop(scene.read_line()));
    assert_sides(&recorder.interrupt());
}
