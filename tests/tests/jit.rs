//! Perf maps and jitdumps, with a JIT that does on purpose what real ones do now and then.

use std::fs::File;
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use awaitscope_tests::{Record, Recording, Stack, Target, child_of, fixture};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use tempfile::TempDir;

/// `tiny-jit` with its first code made, as process 1 of a container that has a folder as its `/tmp`.
struct Jit {
    target: Target,
    tmp: TempDir,
    code: String,
}

type Plant = fn(&Jit);

impl Jit {
    fn start(words: &str) -> Self {
        Self::start_in(&[], words)
    }

    fn start_in(namespaces: &[&str], words: &str) -> Self {
        let tmp = tempfile::tempdir().unwrap();
        std::fs::copy(fixture("tiny-jit"), tmp.path().join("tiny-jit")).unwrap();
        let script = format!("mount --bind \"$0\" /tmp && cd /tmp && exec ./tiny-jit {words}");
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "--pid", "--kill-child"]);
        unshare.args(namespaces).args(["sh", "-c", &script]);
        let mut target = Target::start(unshare.arg(tmp.path()));
        let code = target.read_line();
        Self { target, tmp, code }
    }

    fn perf_map(&self) -> PathBuf {
        self.tmp.path().join("perf-1.map")
    }

    /// Writes a line for its code, as it would itself.
    fn name_in(&self, path: &Path, name: &str) {
        std::fs::write(path, format!("{} 40 {name}\n", self.code)).unwrap();
    }

    fn record(self) -> Recording {
        self.record_with(Record::new())
    }

    fn record_with(mut self, record: Record) -> Recording {
        let recorder = record.pid(child_of(self.target.id())).start();
        self.target.nudge();
        recorder.finish()
    }
}

/// The samples in generated code under `run_{caller}`, by what is shown for that code.
fn count(recording: &Recording, caller: &str, shown: impl Fn(&str) -> bool) -> u64 {
    recording.count(|stack: &Stack| {
        let mut frames = stack.frames.iter().map(|it| it.split(" (").next().unwrap());
        let callers = ["_start", "main", &format!("run_{caller}"), "run"];
        let is_under = callers.iter().all(|name| frames.any(|it| it == *name));
        is_under && frames.next().is_some_and(&shown)
    })
}

fn is_unnamed(frame: &str) -> bool {
    frame.contains("+0x")
}

/// What `run_{caller}` runs has `name` in `percent` of its samples, and no other name in any.
#[track_caller]
fn assert_named(recording: &Recording, caller: &str, name: &str, percent: u64) {
    let names = ["first", "second", "builtin", "planted"];
    let right = count(recording, caller, |it| it == name);
    let wrong = count(recording, caller, |it| it != name && names.contains(&it));
    let all = recording.count(|stack| !stack.within(&format!("run_{caller}")).is_empty());
    println!("{caller}: {right} of {all} right, {wrong} wrong");
    assert!(wrong == 0 && right >= 100 && right * 100 >= all * percent);
}

#[track_caller]
fn assert_unnamed(recording: &Recording, caller: &str) {
    assert!(count(recording, caller, is_unnamed) >= 100);
    let names = ["first", "second", "planted"];
    assert_eq!(count(recording, caller, |it| names.contains(&it)), 0);
}

/// Between two looks at a file without times, a reused address has no name.
#[test]
fn a_perf_map_follows_an_address_that_is_used_again() {
    for words in ["reuse", "reuse dump cycles"] {
        let recording = Jit::start(words).record();
        assert_named(&recording, "first", "first", 95);
        assert_named(&recording, "second", "second", 90);
    }
}

#[test]
fn a_jitdump_follows_reuse_and_moves_though_it_is_written_last_and_deleted() {
    let in_the_future = ["--time", "--monotonic", "5000"];
    let jit = Jit::start_in(&in_the_future, "dump late delete reuse move");
    let recording = jit.record_with(Record::new().args(["--lines"]));
    assert_named(&recording, "first", "first", 95);
    assert_named(&recording, "second", "second", 95);
    assert_named(&recording, "moved", "second", 95);
    assert_unnamed(&recording, "nameless");
    assert!(recording.count(|stack| stack.has("second (loop.toy:42)")) >= 200);
}

#[test]
fn a_perf_map_that_is_written_last_and_deleted_names_code_in_a_memfd_and_in_the_program() {
    let recording = Jit::start("late delete dual builtin").record();
    assert_named(&recording, "first", "first", 95);
    assert_named(&recording, "builtin", "builtin", 95);
    assert!(!recording.stderr.contains("warning"));
}

#[test]
fn late_lines_for_one_address_give_no_name() {
    let recording = Jit::start("late reuse").record();
    assert_unnamed(&recording, "first");
    assert_unnamed(&recording, "second");
}

#[test]
fn a_file_that_is_made_during_the_recording_is_found() {
    let mut jit = Jit::start("silent");
    let recorder = Record::new().pid(child_of(jit.target.id())).start();
    jit.name_in(&jit.perf_map(), "planted");
    jit.target.nudge();
    assert_named(&recorder.finish(), "first", "planted", 95);
}

#[test]
fn a_file_that_is_not_the_processs_own_is_not_used() {
    let left_over = |jit: &Jit| {
        jit.name_in(&jit.perf_map(), "planted");
        let earlier = SystemTime::now() - Duration::from_secs(600);
        (File::open(jit.perf_map()).unwrap().set_modified(earlier)).unwrap();
    };
    let of_another_user = |jit: &Jit| {
        jit.name_in(&jit.perf_map(), "planted");
        chown(jit.perf_map(), Some(4242), None).unwrap();
    };
    let symbolic = |jit: &Jit| {
        jit.name_in(&jit.tmp.path().join("other"), "planted");
        symlink("other", jit.perf_map()).unwrap();
    };
    let hard = |jit: &Jit| {
        jit.name_in(&jit.tmp.path().join("other"), "planted");
        std::fs::hard_link(jit.tmp.path().join("other"), jit.perf_map()).unwrap();
    };
    let fifo = |jit: &Jit| mknodat(CWD, jit.perf_map(), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let cases: [(Plant, &str); 5] = [
        (left_over, "have its JIT write /tmp/perf-PID.map"),
        (of_another_user, "perf-1.map: it belongs to another user"),
        (symbolic, "perf-1.map: it is a link"),
        (hard, "perf-1.map: it is a link"),
        (fifo, "no regular file"),
    ];
    for (plant, warning) in cases {
        let jit = Jit::start("silent");
        plant(&jit);
        let recording = jit.record();
        assert_unnamed(&recording, "first");
        assert!(recording.stderr.contains(warning));
    }
}

#[test]
fn two_processes_of_a_command_keep_their_own_names_for_one_address() {
    let tmp = tempfile::tempdir().unwrap();
    std::fs::copy(fixture("tiny-jit"), tmp.path().join("tiny-jit")).unwrap();
    let script = "mount --bind \"$0\" /tmp && cd /tmp && { ./tiny-jit fixed & ./tiny-jit fixed reuse dump; wait; }";
    let command = ["unshare", "--mount", "sh", "-c", script];
    let recording = Record::new().command(command.iter().chain(&[tmp.path().to_str().unwrap()]));
    assert_named(&recording, "first", "first", 95);
    assert_named(&recording, "second", "second", 95);
}
