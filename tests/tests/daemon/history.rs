//! The history on disk.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use awaitscope_tests::{Recording, agent};
use rustix::process::Signal;

use super::*;

fn captures(setup: &DaemonSetup) -> Vec<PathBuf> {
    let entries = fs::read_dir(setup.path("history")).unwrap();
    let mut paths = Vec::from_iter(entries.map(|it| it.unwrap().path()));
    paths.retain(|it| it.extension().is_some_and(|it| it == "awaitscope"));
    paths.sort();
    paths
}

fn report(setup: &DaemonSetup, words: &[&str]) -> Recording {
    let mut command = Command::new(agent());
    command
        .args(["report", "-o", "all.folded", "--stats", "all.json"])
        .args(words);
    let run = command
        .args(captures(setup))
        .current_dir(setup.path(""))
        .output()
        .unwrap();
    let said = String::from_utf8(run.stderr).unwrap();
    Recording::read(
        &setup.path("all.folded"),
        &setup.path("all.json"),
        run.status,
        said,
    )
}

#[test]
fn a_stop_leaves_every_sample_in_private_captures() {
    let app = Target::scene(&["generations"]);
    // The size makes captures short.
    let words = ["--label", "region=north", "--set", "history.max_age=16s"];
    let setup = DaemonSetup::of(app.id()).args(words);
    let mut daemon = setup.start();
    eventually("a second capture", || {
        (captures(&setup).len() > 1).then_some(())
    });
    daemon.wait_for_samples(&format!("from={}", now()), &FAMILY, 5);
    assert!(daemon.stop().success());

    let all = report(&setup, &[]);
    assert!(!all.stderr.contains("warning"), "{}", all.stderr);
    assert!(
        daemon
            .said()
            .contains(&format!("Stopped: {} samples", all.stat("samples")))
    );
    assert_eq!(all.stat("taken"), all.stat("samples") + all.stat("lost"));
    assert!(all.count(|it| it.has_in_order(&FAMILY)) >= 5);
    assert_eq!(
        report(&setup, &["--label", "region=north"]).count(|_| true),
        all.stat("samples")
    );
    assert_eq!(
        report(&setup, &["--label", "region=south"]).count(|_| true),
        0
    );
    for path in captures(&setup).into_iter().chain([setup.path("history")]) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }
}

#[test]
fn it_is_there_again_after_a_stop_and_after_a_kill() {
    let (_app, setup, mut daemon) = busy();
    let mut past = Vec::new();
    for signal in [Signal::TERM, Signal::KILL] {
        let range = format!("from=-1h&to={}", now());
        daemon.wait_for_samples(&format!("from={}", now()), &FAMILY, 5);
        past.push((daemon.count(&range, &FAMILY), range));
        match signal {
            Signal::TERM => assert!(daemon.stop().success()),
            _ => drop(daemon),
        }
        daemon = setup.start();
        for (count, range) in &past {
            assert_eq!(daemon.count(range, &FAMILY), *count);
        }
        // A killed daemon's lease on the ring runs out first.
        daemon.wait_for_samples(&format!("from={}", now()), &FAMILY, 5);
    }
    assert!(past[0].0 >= 20 && past[1].0 > past[0].0);

    let second = setup
        .command()
        .arg("--history-dir=history")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&second.stderr).contains("another daemon keeps its history"));
}

#[test]
fn a_damaged_capture_is_named_and_the_rest_is_served() {
    let (_app, setup, mut daemon) = busy();
    assert!(daemon.stop().success());
    let first = captures(&setup).remove(0);
    fs::write(&first, "not a capture").unwrap();
    let daemon = setup.start();
    daemon.wait_for_samples("", &FAMILY, 5);
    let notes = daemon.api("profile?from=-1h")["notes"].to_string();
    assert!(
        notes.contains(first.file_name().unwrap().to_str().unwrap()),
        "{notes}"
    );
}

#[test]
fn the_oldest_captures_go_at_either_limit_and_other_files_stay() {
    let app = Target::scene(&["generations"]);
    let setup = DaemonSetup::new("frequency = 499\n[history]\nmax_size = '16KiB'");
    let setup = setup.args(["--pid", &app.id().to_string()]);
    fs::create_dir(setup.path("history")).unwrap();
    setup.write("history/notes.txt", "mine");
    let daemon = setup.start();
    let removed = |reason| {
        let name = format!("awaitscope_history_captures_removed_total{{reason=\"{reason}\"");
        eventually("removed captures", || {
            daemon.count("", &[]);
            (daemon.metric(&name) >= 2.0).then_some(())
        });
    };
    removed("size");
    let sizes = captures(&setup)
        .into_iter()
        .filter_map(|it| fs::metadata(it).ok());
    assert!(sizes.map(|it| it.len()).sum::<u64>() <= 16 << 10);

    setup.write("daemon.toml", "frequency = 499\n[history]\nmax_age = '1s'");
    assert!(daemon.reload());
    let before = format!("from=-1h&to={}", now());
    removed("age");
    eventually("the past to go", || {
        (daemon.count(&before, &[]) == 0).then_some(())
    });
    daemon.wait_for_samples("", &FAMILY, 1);
    assert!(setup.path("history/notes.txt").exists());
}

#[test]
fn a_full_disk_is_told_once_and_costs_no_sample() {
    let app = Target::scene(&["generations"]);
    let small = "mkdir history && mount -t tmpfs -o size=1m none history \
                 && head -c 1048576 /dev/zero > history/filler && exec \"$@\"";
    let setup = DaemonSetup::of(app.id()).under(["unshare", "--mount", "sh", "-c", small, "sh"]);
    let mut daemon = setup.start();
    daemon.wait_for_samples("", &FAMILY, 20);
    eventually("failures", || {
        (daemon.metric("awaitscope_history_write_failures_total") >= 2.0).then_some(())
    });
    assert_eq!(daemon.said().matches("cannot write the history").count(), 1);

    // The descriptor keeps the mount when the daemon has gone.
    let folder = fs::File::open(format!("/proc/{}/cwd/history", daemon.id())).unwrap();
    let path = format!(
        "/proc/{}/fd/{}",
        std::process::id(),
        std::os::fd::AsRawFd::as_raw_fd(&folder)
    );
    fs::remove_file(format!("{path}/filler")).unwrap();
    assert!(daemon.stop().success());
    fs::remove_dir(setup.path("history")).unwrap();
    std::os::unix::fs::symlink(path, setup.path("history")).unwrap();
    let samples = report(&setup, &[]).stat("samples");
    assert!(
        daemon
            .said()
            .contains(&format!("Stopped: {samples} samples"))
    );
}
