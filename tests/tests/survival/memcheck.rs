//! The SDK's unsafe code under valgrind, without an agent and under each kind of lease.

use std::path::Path;
use std::process::Command;

use awaitscope_tests::{Target, fixture, output, wait_for_cpu_time};

use super::*;

/// It says nothing but errors, and ends at the first.
fn valgrind(log: &Path) -> Command {
    let mut valgrind = Command::new("valgrind");
    let options = "--quiet --error-exitcode=99 --exit-on-first-error=yes --fair-sched=yes --vgdb=no --read-inline-info=no";
    valgrind
        .args(options.split(' '))
        .env_remove("DEBUGINFOD_URLS");
    valgrind.arg(format!("--log-file={}", log.display()));
    valgrind
}

/// Shows the log, whichever way the test ends.
struct Log(tempfile::NamedTempFile);

impl Log {
    fn new() -> Self {
        Self(tempfile::NamedTempFile::new().unwrap())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let log = std::fs::read_to_string(self.0.path()).unwrap();
        println!("{log}");
        // Valgrind's own remarks start otherwise.
        assert!(std::thread::panicking() || !log.contains("==    at "));
    }
}

fn under_each_lease(pid: u32, mut work: impl FnMut()) {
    work();
    for kind in [Kind::Cpu, Kind::Wall, Kind::Events] {
        let mut agent = Agent::at_work(kind, pid);
        work();
        agent.finish();
        let stats = std::fs::read(agent.path("stats.json")).unwrap();
        let stats: serde_json::Value = serde_json::from_slice(&stats).unwrap();
        assert!(kind != Kind::Events || stats["records"].as_u64() > Some(0));
        assert!(kind != Kind::Wall || stats["runnable_seconds"].as_f64() > Some(0.0));
    }
    work();
}

#[test]
fn the_rust_sdk_passes_memcheck() {
    let log = Log::new();
    let scenes = awaitscope_tests::program("scenes");
    let mut app = App::of(valgrind(log.0.path()).arg(scenes).arg("checked"));
    // Past the first 1,024 spawns, which walk their stacks unasked.
    assert_eq!(app.work(180).control, Some(0));
    under_each_lease(app.pid, || _ = app.work(20));
}

#[test]
fn the_c_sdk_passes_memcheck() {
    let log = Log::new();
    let mut app = Target::start(valgrind(log.0.path()).arg(fixture("coroutines")).arg("mix"));
    assert_eq!(app.read_line(), "ready");
    app.nudge();
    wait_for_cpu_time(app.id(), 0.4);
    under_each_lease(app.id(), || wait_for_cpu_time(app.id(), 0.2));
    assert!(app.is_running());

    let log = Log::new();
    output(valgrind(log.0.path()).arg(fixture("refuse")).arg("nothing"));
}
