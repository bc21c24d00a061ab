//! Scripts for `tests/c/actor`, which puts a process through all that can happen to one.

mod labels;
mod verdict;

use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write, pipe};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub use self::labels::{Labelled, read_labels};
pub use self::verdict::{Verdict, assert_sides};
use crate::{Record, Recorder, Target, eventually, fixture, program};

/// A folder of the test's own. In a script, `@name` is the file of that name in it. It starts with
/// the programs `actor-red` and `actor-blue`, and the libraries `paint-red` and `paint-blue`.
pub struct Stage(TempDir);

impl Default for Stage {
    fn default() -> Self {
        let stage = Self(tempfile::tempdir().unwrap());
        for name in ["actor-red", "actor-blue", "paint-red", "paint-blue"] {
            copy(&fixture(name), &stage.path(name));
        }
        std::os::unix::fs::symlink(program("scenes"), stage.path("scenes")).unwrap();
        stage
    }
}

impl Stage {
    /// The path of `@name`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The words of a command line.
    pub fn words(&self, line: &str) -> Vec<PathBuf> {
        let expand = |word: &str| {
            word.strip_prefix('@')
                .map_or(word.into(), |it| self.path(it))
        };
        line.split_whitespace().map(expand).collect()
    }

    /// Starts a command line, and waits for its first line of output.
    pub fn start(&self, line: &str) -> Target {
        let words = self.words(line);
        let mut target = Target::start(Command::new(&words[0]).args(&words[1..]));
        assert_eq!(target.read_line(), "ready");
        target
    }

    /// Starts a command line under the agent.
    pub fn launch(&self, record: Record, line: &str) -> (Recorder, Cues) {
        let ((their_input, input), (output, their_output)) = (pipe().unwrap(), pipe().unwrap());
        let record = record.args(["--"]).args(self.words(line));
        let recorder = record.start_with(|agent| {
            agent.stdin(their_input).stdout(their_output);
        });
        let output = BufReader::new(output);
        (recorder, Cues { input, output })
    }

    /// Makes `@image` for the act `container`. It has each file of the stage that `names` lists at
    /// its path, and the libraries that they need. On the host, the colours then change places.
    pub fn make_image(&self, names: &[&str]) {
        for folder in ["root", "empty"] {
            std::fs::create_dir_all(self.path("image").join(folder)).unwrap();
        }
        let add = |path: &Path| {
            let inside = (self.path("image/files")).join(path.strip_prefix("/").unwrap());
            std::fs::create_dir_all(inside.parent().unwrap()).unwrap();
            copy(path, &inside);
        };
        let needs = |name| {
            let mut loader = Command::new(self.path(name));
            let list = loader.env("LD_TRACE_LOADED_OBJECTS", "1").output();
            String::from_utf8(list.unwrap().stdout).unwrap()
        };
        let needed = needs(if names.contains(&"scenes") {
            "scenes"
        } else {
            "actor-red"
        });
        let needed = needed.split_whitespace().filter(|it| it.starts_with('/'));
        needed.for_each(|path| add(path.as_ref()));
        names.iter().for_each(|name| add(&self.path(name)));
        for kind in ["actor", "paint"] {
            let [red, blue] = ["red", "blue"].map(|colour| format!("{kind}-{colour}"));
            copy(&fixture(&red), &self.path(&blue));
            copy(&fixture(&blue), &self.path(&red));
        }
    }
}

/// In another process: a child that another test forks would hold the file open for a moment, and
/// it could not be run.
fn copy(from: &Path, to: &Path) {
    let mut actor = Command::new(fixture("actor-red"));
    assert!(
        actor
            .arg("copy")
            .args([from, to])
            .status()
            .unwrap()
            .success()
    );
}

/// The input and output of a command that the agent has started.
pub struct Cues {
    input: PipeWriter,
    output: BufReader<PipeReader>,
}

impl Cues {
    /// Waits until it prints this line.
    pub fn wait_for(&mut self, line: &str) {
        let mut lines = (&mut self.output).lines();
        assert!(lines.any(|it| it.unwrap() == line), "the program has ended");
    }

    /// Lets a program that waits for a line go on.
    pub fn nudge(&mut self) {
        writeln!(self.input).unwrap();
    }
}

/// How many leases agents have taken on the ring of `pid`, which has a thread that lives.
pub fn leases(pid: u32) -> u64 {
    const LEASES_OFFSET: u64 = 136;
    let mut count = [0; 8];
    (ring_of(pid).read_exact_at(&mut count, LEASES_OFFSET)).unwrap();
    u64::from_le_bytes(count)
}

/// Makes the ring of `pid` look like that of an older SDK, which agents ask for records.
pub fn withdraw_promises(pid: u32) {
    const PROMISES_OFFSET: u64 = 36;
    ring_of(pid).write_all_at(&[0; 4], PROMISES_OFFSET).unwrap();
}

/// The file of the ring of `pid`, once it has one.
pub fn ring_of(pid: u32) -> std::fs::File {
    let entries = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
    eventually("a ring", || {
        let threads = entries(format!("/proc/{pid}/task").into());
        let links = threads.flat_map(|thread| entries(thread.path().join("fd")));
        let is_ring = |to: PathBuf| to.to_string_lossy().starts_with("/memfd:awaitscope");
        let mut rings = links.filter(|link| link.path().read_link().is_ok_and(is_ring));
        let mut options = std::fs::File::options();
        options
            .read(true)
            .write(true)
            .open(rings.next()?.path())
            .ok()
    })
}
