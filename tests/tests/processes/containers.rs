//! PID, mount, user and time namespaces. The host has other files at the paths of a container's.

use std::process::Command;

use awaitscope_tests::agent;

use super::*;

const ACTORS: [&str; 2] = ["actor-red", "paint-blue"];
const WORK: &str = "exec @actor-red wait paint 100 load @paint-blue call 100";

fn stage_with(names: &[&str]) -> Stage {
    let stage = Stage::default();
    stage.make_image(names);
    stage
}

#[test]
fn a_container_is_named_from_its_own_files() {
    let stage = stage_with(&ACTORS);
    for (kind, record) in [("tmpfs", unprivileged()), ("user", Record::new())] {
        let mut runtime = stage.start(&format!("@actor-red container {kind} @image {{ {WORK} }}"));
        let recorder = record.pid(child_of(runtime.id())).start();
        runtime.nudge();
        Verdict::of(&recorder.finish()).assert_good(30, 30);
    }
}

#[test]
fn so_are_containers_that_take_their_files_with_them_after_50_ms() {
    let stage = stage_with(&ACTORS);
    let work = "exec @actor-red load @paint-blue sleep 30 paint 10 call 10";
    let line = format!("@actor-red repeat 10 {{ container tmpfs @image {{ {work} }} }}");
    perform(&stage, &line).assert_good(30, 30);
}

#[test]
fn a_ring_is_found_in_a_container_below_an_agent_that_is_in_a_namespace() {
    let stage = stage_with(&["scenes"]);
    in_pid_namespace(&stage, |record| {
        let mut runtime = stage.start("@actor-red container user @image { exec @scenes threads }");
        let pid = id_one_level_down(child_of(runtime.id()));
        attend_scene(record.pid(pid), &mut runtime);
    });
}

#[test]
fn and_in_one_that_the_command_starts() {
    let stage = stage_with(&["scenes"]);
    in_pid_namespace(&stage, |record| {
        let line = "@actor-red container tmpfs @image { exec @scenes threads }";
        let (recorder, mut cues) = stage.launch(record, line);
        cues.wait_for("ready");
        wait_for_lease(recorder.id(), 2);
        cues.nudge();
        cues.wait_for("500");
        cues.nudge();
        assert_sides(&recorder.finish());
    });
}

#[test]
fn the_proc_of_another_pid_namespace_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork"]).arg(agent());
    let run = command.args(["record", "--", "true"]).current_dir(&folder);
    let run = run.output().unwrap();
    let said = String::from_utf8(run.stderr).unwrap();
    assert_eq!((run.status.code(), said.lines().count()), (Some(1), 1));
    assert!(said.contains("another PID namespace") && said.contains("--mount-proc"));
}

#[test]
fn the_clocks_of_agent_and_target_may_be_shifted_either_way() {
    let stage = Stage::default();
    for (own, theirs) in [("ahead", "behind"), ("behind", "ahead")] {
        let shifted = |rest| stage.start(&format!("@actor-red clock {theirs} {rest}"));
        let mut actor = shifted("wait load @paint-blue call 100 wait");
        let mut scene = shifted("exec @scenes threads");
        let record = Record::new().under(stage.words(&format!("@actor-red clock {own} exec")));
        let recorder = record.pid(actor.id()).pid(scene.id()).start();
        for target in [&mut scene, &mut actor] {
            target.nudge();
            target.read_line();
        }
        let recording = recorder.interrupt();
        assert_sides(&recording);
        Verdict::of(&recording).assert_good(0, 30);
    }
}
