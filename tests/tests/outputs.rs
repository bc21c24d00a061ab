//! The files that `record` writes, read by others, and the ways in which a recording ends.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use awaitscope_tests::{Record, Target, agent, output, wait_for_cpu_time};
use rustix::process::Signal;

fn pprof(arguments: &[&str], file: &Path) -> String {
    output(
        Command::new("go")
            .args(["tool", "pprof"])
            .args(arguments)
            .arg(file),
    )
}

/// The titles of a flame graph's boxes.
fn svg_titles(file: &Path) -> String {
    let script = "import sys, xml.etree.ElementTree as xml\nfor title in xml.parse(sys.argv[1]).findall('.//{*}title'): print(title.text)";
    output(
        Command::new("/usr/bin/python3")
            .args(["-c", script])
            .arg(file),
    )
}

#[test]
fn all_formats_hold_the_same_samples() {
    let folder = tempfile::tempdir().unwrap();
    let (profile, graph) = (folder.path().join("a.pb.gz"), folder.path().join("a.svg"));
    let target = Target::scene(&["long-poll"]);
    let record = Record::new().args([Path::new("-o"), &profile, Path::new("-o"), &graph]);
    let recording = record.for_cpu_time(target.id(), 0.5);
    let in_leaf = recording.count(|stack| stack.has("scenes::tasks::in_long_poll"));
    assert!(in_leaf > 100);

    let top = pprof(
        &["-top", "-sample_index=samples", "-nodefraction=0"],
        &profile,
    );
    assert!(
        top.contains(&format!("of {} total", recording.stat("samples"))),
        "{top}"
    );
    let row = top
        .lines()
        .find(|line| line.ends_with(" scenes::tasks::in_long_poll"))
        .unwrap();
    assert_eq!(row.split_whitespace().nth(3), Some(&*in_leaf.to_string()));
    assert!(pprof(&["-top", "-lines"], &profile).contains("tests/scenes/src/tasks.rs:"));
    assert!(pprof(&["-top"], &profile).contains("Type: cpu"));
    assert!(pprof(&["-tags"], &profile).contains(&target.id().to_string()));

    let titles = svg_titles(&graph).replace(',', "");
    assert!(
        titles.contains(&format!("scenes::tasks::in_long_poll ({in_leaf} samples")),
        "{titles}"
    );
    assert_eq!(
        graph.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn an_idle_target_gives_empty_files_that_open() {
    let folder = tempfile::tempdir().unwrap();
    let (profile, graph) = (folder.path().join("a.pb.gz"), folder.path().join("a.svg"));
    let mut target = Target::start(Command::new("sh").args(["-c", "echo; read line"]));
    target.read_line();
    let record = Record::new().args([Path::new("-o"), &profile, Path::new("-o"), &graph]);
    let recording = record.pid(target.id()).args(["-d", "0.2"]).start().finish();
    assert!(recording.status.success() && recording.stderr.contains("put it under load"));
    assert!(pprof(&["-raw"], &profile).contains("PeriodType: cpu nanoseconds"));
    assert_eq!(svg_titles(&graph), "");
}

#[test]
fn the_default_output_overwrites_nothing() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("awaitscope.html"), "mine").unwrap();
    output(
        Command::new(agent())
            .args(["record", "--", "true"])
            .env_remove("DEBUGINFOD_URLS")
            .current_dir(folder.path()),
    );
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    assert_eq!(read("awaitscope.html"), "mine");
    assert!(read("awaitscope-2.html").starts_with("<!doctype html>"));
}

#[test]
fn each_signal_ends_the_recording_with_its_samples_and_a_summary() {
    let mut target = Target::scene(&["long-poll"]);
    for signal in [Signal::INT, Signal::TERM] {
        let recorder = Record::new().pid(target.id()).start();
        // The agent sleeps through all of it, so every sample is still in the buffer at the signal.
        recorder.signal(Signal::STOP);
        wait_for_cpu_time(target.id(), 0.3);
        recorder.signal(signal);
        recorder.signal(Signal::CONT);
        let recording = recorder.finish();
        assert!(
            recording.status.success() && recording.stat("samples") >= 150 && target.is_running()
        );
        let summary = recording.stderr.lines().last().unwrap();
        let expected = format!("{} samples, ", recording.stat("samples"));
        assert!(
            [&*expected, "% joined", "% truncated", "0 lost"]
                .iter()
                .all(|part| summary.contains(part))
        );
    }
}

#[test]
fn a_terminal_gets_a_progress_line() {
    let folder = tempfile::tempdir().unwrap();
    let command = format!("stty cols 120; '{}' record -- sleep 0.5", agent().display());
    let mut script = Command::new("script");
    script
        .args(["-qec", &command, "/dev/null"])
        .env("TERM", "xterm")
        .env_remove("DEBUGINFOD_URLS")
        .current_dir(folder.path());
    let shown = output(&mut script);
    assert!(
        shown.matches(" s: ").count() >= 2 && shown.contains("\x1b[2K"),
        "{shown:?}"
    );
}

#[test]
fn a_full_disk_does_not_cost_the_recording() {
    let folder = tempfile::tempdir().unwrap();
    let full = folder.path().join("full.svg");
    std::os::unix::fs::symlink("/dev/full", &full).unwrap();
    let record = Record::new()
        .args([Path::new("-o"), &full])
        .args(["--", "true"]);
    let recording = record.start_with(|command| {
        command.env("TMPDIR", folder.path());
    });
    let recording = recording.finish();
    assert_eq!(recording.status.code(), Some(1));
    let spare = recording
        .stderr
        .split_once("no space left on device; it is saved as ")
        .unwrap()
        .1;
    assert!(
        std::fs::read_to_string(spare.split(' ').next().unwrap())
            .unwrap()
            .contains("<svg")
    );
}
