//! The live path of .NET 11 and the bridge, through `awaitscope record`.
//!
//! .NET 10 stands in: with an event source of the async profiler's name, and with a socket that
//! plays a recording. A runtime that `AWAITSCOPE_DOTNET` names runs real async code.

#[path = "../../dotnet/tests/support/mod.rs"]
mod support;

use std::fs;
use std::path::Path;

use awaitscope_dotnet_sdk::{Running, Runtime, Sdk};
use awaitscope_tests::{Record, Recording, Stack, wait_for_cpu_time};

use crate::support::player::Player;
use crate::support::recording::Recording as Archive;

fn start(runtime: &Runtime, temporary: &Path, commands: &[&str]) -> Running {
    let app = runtime.sdk().project("tests/dotnet-apps/stand-in").build();
    let mut command = runtime.command(&app);
    let mut running = Running::spawn(command.args(commands).env("TMPDIR", temporary));
    assert_eq!(running.read_line(), "ready");
    running
}

fn ask(app: &mut Running, command: &str) -> String {
    app.write_line(command);
    app.read_line()
}

/// No sample of a leaf is under the other route, and `percent` of all are under their own.
#[track_caller]
fn assert_routed(profile: &Recording, class: &str, percent: u64) {
    let routes = |stack: &Stack| {
        let mut methods = stack.within(&format!("{class}."));
        methods.retain(|name| matches!(*name, "Left" | "Right"));
        methods.join(" ")
    };
    for route in ["Left", "Right"] {
        let leaf = format!("Work.For{route}");
        let under = |callers: &str| profile.count(|it| it.has(&leaf) && routes(it) == callers);
        // A caller that has not reached its await is not there yet.
        let (right, unknown) = (under(route), under(""));
        println!("{leaf}: {right} right, {unknown} unknown");
        assert_eq!(right + unknown, profile.count(|it| it.has(&leaf)));
        assert!(right >= 100 && 100 * right >= percent * (right + unknown));
    }
}

/// On .NET 10 only a first buffer tells the agent that there are records.
fn send_first_buffer(app: &mut Running) {
    wait_for_cpu_time(app.id(), 0.02);
    ask(app, "flush");
}

fn assemblies_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".dll")).collect()
}

#[test]
fn real_async_code_is_joined_on_every_runtime_with_and_without_the_bridge() {
    for runtime in Runtime::all() {
        let temporary = tempfile::tempdir().unwrap();
        let app = start(&runtime, temporary.path(), &["await"]);
        for flags in [&[][..], &["--bridge"]] {
            let profile = Record::new().args(flags).for_cpu_time(app.id(), 0.8);
            assert_eq!(profile.stat("sessions_failed"), 0, "{runtime}");
            assert_eq!(profile.stat("async_records") > 0, runtime.major() >= 11);
            assert_routed(&profile, "Routes", 95);
        }
    }
}

/// The source holds all its records back, so each caller's frame is owed to the flush at the end.
#[test]
fn records_come_through_the_socket_and_are_flushed_at_the_end() {
    let temporary = tempfile::tempdir().unwrap();
    let mut app = start(Sdk::newest().runtime(), temporary.path(), &["mimic"]);
    let recorder = Record::new().pid(app.id()).start();
    send_first_buffer(&mut app);
    wait_for_cpu_time(app.id(), 1.0);
    let profile = recorder.interrupt();
    assert_routed(&profile, "Mimic", 95);
    assert!(!profile.stderr.contains("warning"));
    assert_eq!(ask(&mut app, "source"), "disabled");
}

#[test]
fn the_bridge_is_loaded_once_and_leaves_nothing_behind() {
    let temporary = tempfile::tempdir().unwrap();
    let mut app = start(Sdk::newest().runtime(), temporary.path(), &["mimic"]);
    for _ in 0..2 {
        let profile = Record::new().args(["--bridge"]).for_cpu_time(app.id(), 1.5);
        assert_routed(&profile, "Mimic", 95);
        assert!(!profile.stderr.contains("warning"));
        assert_eq!(assemblies_in(temporary.path()), [""; 0]);
        while ask(&mut app, "source") != "disabled" {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }
    let threads = fs::read_dir(format!("/proc/{}/task", app.id())).unwrap();
    let names = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("comm")).ok());
    assert_eq!(names.filter(|name| name == "awaitscope\n").count(), 1);
}

#[test]
fn after_a_bad_buffer_the_threads_are_reset_and_believed_again() {
    for flags in [&[][..], &["--bridge"]] {
        let temporary = tempfile::tempdir().unwrap();
        let mut app = start(Sdk::newest().runtime(), temporary.path(), &["mimic"]);
        let recorder = Record::new().args(flags).pid(app.id()).start();
        wait_for_cpu_time(app.id(), 0.2);
        ask(&mut app, "damage");
        wait_for_cpu_time(app.id(), 2.0);
        let profile = recorder.interrupt();
        assert_eq!(profile.stat("events_malformed"), 1);
        assert!(profile.stats["context_lost_by"]["records_lost"].as_u64() > Some(0));
        assert_routed(&profile, "Mimic", 40);
    }
}

#[test]
fn a_recording_that_a_socket_plays_is_decoded_whole() {
    for (name, records) in [("runtime-async", 16_816), ("web", 51_182)] {
        let temporary = tempfile::tempdir().unwrap();
        let path = temporary.path().join("player");
        let player = Player::start(&path, Archive::open(name).nettrace);
        let relay = format!("relay {}", path.display());
        let app = start(
            Sdk::newest().runtime(),
            temporary.path(),
            &[&relay, "await"],
        );
        let profile = Record::new().for_cpu_time(app.id(), 0.3);
        assert_eq!(profile.stat("async_records"), records);
        for count in ["events_dropped", "events_malformed", "sessions_failed"] {
            assert_eq!(profile.stat(count), 0);
        }
        // The records are of another process, and must give this one no callers.
        assert_eq!(profile.stat("joined"), 0);
        assert_eq!(player.open_sessions(), 0);
    }
}

#[test]
fn an_app_that_forbids_hooks_sends_its_records_through_the_socket() {
    let (temporary, sdk) = (tempfile::tempdir().unwrap(), Sdk::newest());
    let project = sdk.project("tests/dotnet-apps/stand-in");
    let app = project.property("StartupHookSupport", "false").build();
    let mut app = Running::spawn(
        sdk.command(&app)
            .arg("mimic")
            .env("TMPDIR", temporary.path()),
    );
    assert_eq!(app.read_line(), "ready");
    let recorder = Record::new().args(["--bridge"]).pid(app.id()).start();
    send_first_buffer(&mut app);
    wait_for_cpu_time(app.id(), 0.8);
    let profile = recorder.interrupt();
    assert!(profile.stderr.contains("the hook made no ring"));
    assert_routed(&profile, "Mimic", 95);
    assert_eq!(ask(&mut app, "burn 1"), "done");
}

#[test]
fn the_bridge_is_not_written_through_a_link() {
    let temporary = tempfile::tempdir().unwrap();
    let (folder, link) = (temporary.path().join("to"), temporary.path().join("from"));
    fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink(&folder, &link).unwrap();
    let app = start(Sdk::newest().runtime(), &link, &["mimic"]);
    let profile = Record::new().args(["--bridge"]).for_cpu_time(app.id(), 0.5);
    assert!(profile.stat("async_records") > 0);
    let maps = fs::read_to_string(format!("/proc/{}/maps", app.id())).unwrap();
    let bridge = maps
        .lines()
        .find(|line| line.contains("Bridge.dll"))
        .unwrap();
    assert!(!bridge.contains(folder.to_str().unwrap()), "{bridge}");
}

#[test]
fn waits_come_from_the_records_also_those_that_outlast_the_recording() {
    let temporary = tempfile::tempdir().unwrap();
    let mut app = start(Sdk::newest().runtime(), temporary.path(), &[]);
    let recorder = Record::new().args(["--mode", "wait"]).pid(app.id()).start();
    let napped: f64 = ask(&mut app, "nap").parse().unwrap();
    let profile = recorder.interrupt();
    let all = 1e6 * profile.stats["seconds"].as_f64().unwrap();
    for (caller, stated) in [("Mimic.Left", napped / 1e3), ("Mimic.Right", all)] {
        let recorded = profile.count(|it| it.frames == [caller, "Mimic.Shared"]) as f64;
        assert!(
            (recorded / stated - 1.0).abs() < 0.05,
            "{caller}: {recorded} for {stated}"
        );
    }
}
