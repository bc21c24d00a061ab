//! .NET, and waiting time.

use awaitscope_dotnet_sdk::{Running, Sdk};
use awaitscope_tests::Record;

use super::*;

const CHAIN: [&str; 4] = ["Tasks.Outer", "Tasks.Middle", "Tasks.Inner", "Leaves.Tasks"];
/// Its queries sleep for 600 ms.
const ROUTE: [&str; 2] = ["scenes::waits::route", "scenes::waits::query"];

fn scenes() -> Command {
    let sdk = Sdk::newest();
    let project = sdk.project("tests/dotnet-apps/scenes");
    let mut command = sdk.command(&project.input("tests/dotnet-apps/Common.cs").build());
    command.arg("Tasks");
    command
}

#[test]
fn a_dotnet_runtime_that_starts_later_gets_its_async_callers() {
    let app = scenes();
    let _turn = turn();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", "read _; exec \"$@\"", "sh"])
        .arg(app.get_program())
        .args(app.get_args());
    shell.envs(
        app.get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let mut app = Running::spawn(&mut shell);
    let setup = DaemonSetup::of(app.id());
    let mut daemon = setup.start();
    assert_eq!(daemon.target(app.id()).unwrap()["runtime"], Value::Null);
    app.write_line("");
    assert_eq!(app.read_line(), "ready");

    daemon.wait_for_samples("", &CHAIN, 10);
    assert_eq!(daemon.target(app.id()).unwrap()["runtime"], "dotnet");

    // Another rate takes another sampler, and another session.
    setup.write("daemon.toml", "frequency = 599");
    assert!(daemon.reload());
    daemon.wait_for_samples(&format!("from={}", now()), &CHAIN, 10);
    assert_eq!(
        daemon.metric("awaitscope_dotnet_sessions_failed_total"),
        0.0
    );
    assert!(daemon.stop().success());
    assert!(!daemon.said().contains("warning"));
}

/// Its tasks stay suspended. Those of a busy app can all be running or queued at one moment.
#[test]
fn the_tasks_of_a_dotnet_target_are_listed() {
    let sdk = Sdk::newest();
    let project = sdk.project("tests/dotnet-apps/parked");
    let project = project.input("tests/dotnet-apps/Common.cs");
    let mut app =
        Running::spawn(&mut sdk.command(&project.property("RuntimeAsync", "false").build()));
    assert_eq!(app.read_line(), "ready");
    let setup = DaemonSetup::of(app.id());
    let daemon = setup.start();
    assert_eq!(daemon.target(app.id()).unwrap()["runtime"], "dotnet");
    let listed = daemon.api(&format!("tasks?pid={}", app.id()));
    assert!(listed["tasks"].as_u64().unwrap() > 0);
}

#[test]
fn a_runtime_that_has_failed_to_answer_is_asked_again() {
    let (mut command, folder) = (scenes(), tempfile::tempdir().unwrap());
    let _turn = turn();
    let mut app = Running::spawn(command.env("TMPDIR", folder.path()));
    assert_eq!(app.read_line(), "ready");
    let mut files = std::fs::read_dir(&folder)
        .unwrap()
        .map(|it| it.unwrap().path());
    let socket = files
        .find(|it| it.to_str().unwrap().ends_with("-socket"))
        .unwrap();
    let hidden = folder.path().join("hidden");
    std::fs::rename(&socket, &hidden).unwrap();

    let setup = DaemonSetup::of(app.id());
    let mut daemon = setup.start();
    daemon.wait_for("warning: ", 1);
    assert!(daemon.metric("awaitscope_dotnet_sessions_failed_total") >= 1.0);
    assert_eq!(daemon.count("", &CHAIN), 0);
    std::fs::rename(&hidden, &socket).unwrap();
    daemon.wait_for_samples("", &CHAIN, 10);

    // One that is frozen does not hold up the stop.
    output(Command::new("sh").args(["-c", &format!("kill -STOP {}", app.id())]));
    assert!(daemon.stop().success());
    assert!(daemon.said().contains("has not sent its last events"));
}

#[test]
fn wall_mode_serves_waits_and_cpu_time_apart() {
    let mut app = Target::scene(&["waits"]);
    let setup = DaemonSetup::of(app.id()).args(["--mode", "wall"]);
    let daemon = setup.start();
    eventually("a ring", || {
        (daemon.target(app.id())?["runtime"] == "sdk").then_some(())
    });
    app.nudge();
    app.read_line();
    daemon.wait_for_samples("mode=wait", &ROUTE, 590_000);
    assert_eq!(daemon.api("profile")["unit"], "microseconds");
    assert!(daemon.count("mode=cpu", &ROUTE) < 50);
    assert!(daemon.metric("awaitscope_waiting_seconds_total") > 0.59);

    let second = Record::new().pid(app.id()).args(["--mode", "wait"]).start();
    assert!(
        second
            .interrupt()
            .stderr
            .contains("another awaitscope reads the ring")
    );
}

#[test]
fn a_recording_of_waits_borrows_the_ring_from_a_daemon() {
    let (mut waiter, spawner) = (Target::scene(&["waits"]), Target::scene(&["generations"]));
    let setup = DaemonSetup::of(waiter.id()).args(["--pid", &spawner.id().to_string()]);
    let daemon = setup.start();
    let has_callers = || daemon.wait_for_samples(&format!("from={}", now()), &FAMILY, 20);
    has_callers();
    assert_eq!(daemon.target(waiter.id()).unwrap()["runtime"], "sdk");

    let record = Record::new().pid(waiter.id()).pid(spawner.id());
    let recorder = record.args(["--mode", "wait"]).start();
    waiter.nudge();
    waiter.read_line();
    has_callers();
    let recording = recorder.interrupt();
    assert!(recording.count(|it| it.has_in_order(&ROUTE)) > 590_000);
    assert_eq!(recording.stats["waits_lost_by"]["no_lease"], Value::Null);
    has_callers();
}
