//! The time of day is set, far ahead and far back.

use std::process::Command;
use std::time::UNIX_EPOCH;

use awaitscope_tests::actor::Stage;
use awaitscope_tests::{Answer, Daemon, DaemonSetup, Record, output};

const YEAR: i64 = 365 * 24 * 3600;

/// By how many seconds it is wrong. It is set right when this is dropped.
struct WrongClock(i64);

impl WrongClock {
    fn take() -> Self {
        super::assert_in_guest();
        Self(0)
    }

    fn set(&mut self, error: i64) {
        let jump = error - std::mem::replace(&mut self.0, error);
        let time = UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed() + jump;
        output(Command::new("date").args(["--set", &format!("@{time}")]));
    }
}

impl Drop for WrongClock {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Those of the last ten minutes are all that it has kept.
#[track_caller]
fn assert_has_all(daemon: &Daemon) -> u64 {
    let kept = daemon.metric("awaitscope_samples_total") as u64;
    assert_eq!(daemon.count("from=-10m", &[]), kept);
    kept
}

#[test]
fn a_jump_of_the_clock_costs_no_sample_and_no_history() {
    let (mut clock, stage) = (WrongClock::take(), Stage::default());
    let mut app = stage.start("@actor-red repeat 4 { wait paint 200 } wait");
    let (pid, mut paint) = (app.id(), || {
        app.nudge();
        app.read_line();
    });
    let setup = DaemonSetup::of(pid).args(["-F", "199"]);
    let mut daemon = setup.start();
    let recorder = Record::new().args(["-F", "199"]).pid(pid).start();
    paint();
    let mut kept = assert_has_all(&daemon);
    for error in [YEAR, -YEAR, 0] {
        let scrape = daemon.ask("/debug/pprof/profile?seconds=2&format=json", &[]);
        // Its two seconds begin once the daemon has got to it.
        daemon.api("targets");
        paint();
        clock.set(error);
        let scraped: serde_json::Value =
            serde_json::from_slice(&Answer::read(scrape).body).unwrap();
        let before = std::mem::replace(&mut kept, assert_has_all(&daemon));
        let new = kept - before;
        assert!(new >= 20 && (new / 2..=new).contains(&scraped["total"].as_u64().unwrap()));
    }
    assert_eq!(
        daemon.metric("awaitscope_history_captures_removed_total"),
        0.0
    );
    assert!(daemon.stop().success());
    let recording = recorder.interrupt();
    assert!(recording.stat("samples") >= 100);
    assert!(recording.stats["seconds"].as_f64().unwrap() < 600.0);
}
