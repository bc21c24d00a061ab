//! Rings that the agent takes, and that try to cost it much.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use awaitscope_tests::{Recording, cpu_time};

use super::*;

const TRICKS: [&str; 8] = [
    "garbage",
    "flood",
    "generations",
    "sparse",
    "rewrite",
    "punch",
    "callers",
    "tasks",
];

/// Lets the honest app work beside the others, and judges what the agent has spent meanwhile.
#[track_caller]
fn watch(agent: u32, app: &mut App, others: &[Target], rounds: u64) {
    let theirs = || others.iter().map(|it| cpu_time(it.id())).sum::<Duration>();
    let (began, before) = (Instant::now(), [cpu_time(agent), theirs()]);
    app.work(rounds);
    let (spent, earned) = (cpu_time(agent) - before[0], theirs() - before[1]);
    let status = std::fs::read_to_string(format!("/proc/{agent}/status")).unwrap();
    let peak = status.lines().find(|it| it.starts_with("VmHWM")).unwrap();
    println!(
        "{:?}: the agent {spent:?}, the others {earned:?}, {peak}",
        began.elapsed()
    );
    // Its allowance has a start, and the unit of its work is only roughly a nanosecond.
    let allowed = Duration::from_millis(600) + began.elapsed() / 2;
    assert!(spent < allowed * others.len() as u32 + earned * 10);

    let honest = ring_of(app.pid);
    let dropped = (0..word(&honest, 192)).map(|lane| word(&honest, 0x9000 + 128 * lane + 24));
    assert_eq!(dropped.sum::<u64>(), 0);
}

/// Pages that the agent had brought into it would be charged to the agent.
#[track_caller]
fn assert_still_sparse(others: &[Target]) {
    let sparse = &others[TRICKS.iter().position(|&it| it == "sparse").unwrap()];
    let filled = ring_of(sparse.id()).metadata().unwrap().blocks() * 512;
    assert!(filled <= 4 << 20, "{filled} bytes");
}

/// Goes on until `is_done`.
fn record(others: &[Target], mode: &str, megabytes: u64, is_done: impl Fn() -> bool) -> Recording {
    let (mut app, memory) = (App::start(), MemoryCap::of(megabytes));
    let record = Record::new()
        .under(capped(&memory))
        .args(pids(&app, others));
    let recorder = record.args(["--mode", mode]).quiet().start();
    watch(recorder.id(), &mut app, others, ROUNDS);
    eventually("the tricks' effect", || is_done().then_some(()));
    let recording = recorder.interrupt();
    assert!(recording.status.success(), "{}", recording.stderr);
    assert_right(&recording);
    assert_eq!(recording.stat("lost"), 0, "{}", recording.stderr);
    recording
}

#[test]
fn each_trick_costs_a_recording_of_waits_little_and_is_counted() {
    for trick in TRICKS {
        println!("{trick}");
        let began = Instant::now();
        let others = [hostile(&[trick])];
        let ring = ring_of(others[0].id());
        let is_read = |lane: u64| word(&ring, 0x9000 + 128 * lane + 64) > 1 << 20;
        let recording = record(&others, "wall", 128, || {
            trick != "flood" || (0..8).all(is_read)
        });
        let seconds = |name: &str| recording.stats[name].as_f64().unwrap();
        // It has 32,768 tasks at most.
        assert!(seconds("waiting_seconds") < 65_536.0 * began.elapsed().as_secs_f64());
        if trick == "flood" {
            assert!(recording.stats["waits_lost_by"]["too_many_stacks"].is_u64());
            assert!(recording.stats["waits_lost_by"]["impossible"].is_u64());
        }
        if trick == "tasks" {
            assert!(seconds("context_lost_seconds") > 0.0);
        }
    }
}

#[test]
fn all_tricks_at_once_leave_an_honest_apps_cpu_profile_alone() {
    let others = TRICKS.map(|trick| hostile(&[trick]));
    let callers = others[TRICKS.iter().position(|&it| it == "callers").unwrap()].id();
    let enough = || cpu_time(callers) > Duration::from_millis(250);
    let recording = record(&others, "cpu", 500, enough);
    assert!(recording.stats["context_lost_by"]["too_many_callers"].is_u64());
    assert_still_sparse(&others);
}

#[test]
fn floods_and_garbage_leave_an_honest_apps_events_alone() {
    let others = Vec::from_iter(TRICKS[..4].iter().map(|trick| hostile(&[trick])));
    let mut app = App::start();
    let folder = tempfile::tempdir().unwrap();
    let memory = MemoryCap::of(500);
    let mut events = capped_agent(&memory);
    events.args("record --events-only -o a.awaitscope".split(' '));
    events.args(pids(&app, &others)).current_dir(&folder);
    let mut events = Target::start(events.stderr(Stdio::null()));
    eventually("a lease", || app.work(2).control.filter(|&it| it != 0));
    let perf =
        awaitscope_tests::PerfRecord::start(folder.path(), app.pid, "--call-graph dwarf,4096");
    watch(events.id(), &mut app, &others, ROUNDS);
    perf.stop();
    let id = rustix::process::Pid::from_raw(events.id().cast_signed()).unwrap();
    rustix::process::kill_process(id, rustix::process::Signal::INT).unwrap();
    eventually("its end", || (!events.is_running()).then_some(()));
    assert_still_sparse(&others);
    drop(others);
    assert_right(&awaitscope_tests::report_in(
        folder.path(),
        "perf.data a.awaitscope",
    ));
}

#[test]
fn a_daemon_keeps_an_honest_apps_stacks_and_its_history_small() {
    let (mut app, began) = (App::start(), Instant::now());
    let others = ["flood", "callers", "tasks"].map(|trick| hostile(&[trick]));
    let memory = MemoryCap::of(256);
    let setup = DaemonSetup::new("frequency = 499\nmode = \"wall\"\n").under(capped(&memory));
    let setup = setup.args(pids(&app, &others));
    let mut daemon = setup.start();
    eventually("a lease", || app.work(2).control.filter(|&it| it != 0));
    watch(daemon.id(), &mut app, &others, 2 * ROUNDS);
    // Their last waits are taken, and the daemon goes on.
    drop(others);
    app.work(ROUNDS);
    let stacks = daemon.stacks(&format!("pid={}", app.pid));
    assert!(!stacks.iter().any(app::is_wrong));
    assert!(app::weight(&stacks, "serve_left", "in_left") > 0);
    assert!(app::weight(&stacks, "serve_right", "right_nap") > 0);
    assert_eq!(daemon.metric("awaitscope_samples_lost_total"), 0.0);
    assert!(daemon.stop().success());
    let files = std::fs::read_dir(setup.path("history")).unwrap();
    let bytes: u64 = files.map(|it| it.unwrap().metadata().unwrap().len()).sum();
    println!("{bytes} bytes of history in {:?}", began.elapsed());
    assert!(bytes < (24 << 20) + (began.elapsed().as_secs() << 17));
}

#[test]
fn the_tasks_of_any_table_are_listed_or_counted() {
    for trick in ["garbage", "sparse", "tasks"] {
        let other = hostile(&[trick]);
        let filled = || ring_of(other.id()).metadata().unwrap().blocks();
        let (before, listed) = (filled(), run("tasks --json", other.id()));
        assert!(
            listed.status.success(),
            "{trick}: {}",
            String::from_utf8_lossy(&listed.stderr)
        );
        assert!(filled() <= before + 1024);
        if trick == "tasks" {
            // One for each task at a link, and for each end of the tree.
            let listing: serde_json::Value = serde_json::from_slice(&listed.stdout).unwrap();
            assert_eq!(listing["tasks"], 16_384);
        }
    }
}
