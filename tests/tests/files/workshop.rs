//! A folder in which a test builds `tests/c/named.c` and moves its debug info about.

use std::path::{Path, PathBuf};
use std::process::Command;

use awaitscope_tests::{Record, Recording, Target, workspace};
use tempfile::TempDir;

/// `build CASE FLAGS...` makes the program CASE. `detach FILE DEBUG` moves its debug info out.
const FUNCTIONS: &str = r#"
build() { name=$1; shift; cc -O2 -g -fno-optimize-sibling-calls -Wl,--build-id -DCASE="$name" -o "$name" named.c "$@"; }
detach() { mkdir -p "$(dirname "$2")"; objcopy --only-keep-debug "$1" "$2"; strip "$1"; }
id_of() { readelf -n "$1" | sed -n 's/.*Build ID: //p'; }
"#;

pub const PERF_RECORD: &str = "perf record --quiet --no-buildid-cache -g -e cpu-clock -F 997";

/// The user of the targets that have no privileges. It has no account.
pub const USER: u32 = 61001;
pub const AS_USER: &str = "setpriv --reuid=61001 --regid=61001 --clear-groups";

pub struct Workshop(TempDir);

impl Workshop {
    pub fn new(script: &str) -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        for name in ["named.c", "burn.h"] {
            std::fs::copy(workspace().join("tests/c").join(name), workshop.path(name)).unwrap();
        }
        workshop.run(&format!("umask 022; chmod 755 .; {script}"));
        workshop
    }

    pub fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(inside)
    }

    /// Returns what the script printed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{FUNCTIONS}{script}")]);
        shell.current_dir(&self.0).env_remove("DEBUGINFOD_URLS");
        let run = shell.output().unwrap();
        let errors = String::from_utf8_lossy(&run.stderr);
        assert!(run.status.success(), "{script}\n{errors}");
        String::from_utf8_lossy(&run.stdout).trim_end().into()
    }

    /// The command that runs `script` here.
    pub fn command(&self, script: &str) -> [String; 3] {
        let script = format!("cd '{}'; {script}", self.0.path().display());
        ["sh".into(), "-ec".into(), script]
    }

    /// Runs a script that ends in `exec PROGRAM wait`, until that is ready.
    pub fn start(&self, script: &str) -> Target {
        let [shell, arguments @ ..] = self.command(script);
        let mut target = Target::start(Command::new(shell).args(arguments));
        assert_eq!(target.read_line(), "ready");
        target
    }
}

/// Attaches to programs that wait, and records them to their end.
pub fn record_all(record: Record, targets: impl IntoIterator<Item = Target>) -> Recording {
    let mut targets = Vec::from_iter(targets);
    let recorder = (targets
        .iter()
        .fold(record, |record, it| record.pid(it.id())))
    .start();
    targets.iter_mut().for_each(Target::nudge);
    recorder.finish()
}

/// Asserts that the samples of `case` are whole, and named down to the inlined call.
#[track_caller]
pub fn assert_named(recording: &Recording, case: &str) {
    let (outer, inlined) = (format!("{case}_outer"), format!("{case}_inlined"));
    let score = recording.score(&outer, |stack| {
        // A few instructions of the outer function are its own.
        stack.has_in_order(&["_start", "main", &outer, &inlined, "burn"])
            || stack.has_in_order(&["_start", "main", &outer]) && !stack.has("burn")
    });
    score.assert_good(case, 30);
}

/// Asserts that `case` was sampled, and has no names.
#[track_caller]
pub fn assert_unnamed(recording: &Recording, case: &str) {
    assert!(recording.status.success(), "{}", recording.stderr);
    assert!(recording.count(|stack| !stack.within(&format!("{case}+0x")).is_empty()) >= 30);
    assert_eq!(
        recording.count(|stack| !stack.within(&format!("{case}_")).is_empty()),
        0
    );
}

/// The one line of the agent's that has `text`.
#[track_caller]
pub fn only_line<'a>(recording: &'a Recording, text: &str) -> &'a str {
    let mut lines = recording.stderr.lines().filter(|line| line.contains(text));
    match (lines.next(), lines.next()) {
        (Some(line), None) => line,
        _ => panic!("not one line with {text:?} in:\n{}", recording.stderr),
    }
}
