//! What a run has written.

use std::path::Path;
use std::process::ExitStatus;

/// One line of a `.folded` file.
#[derive(Clone, Debug)]
pub struct Stack {
    /// Root first.
    pub frames: Vec<String>,
    /// Its samples, or its microseconds if waits were recorded.
    pub count: u64,
}

impl Stack {
    /// Parses a `.folded` file.
    pub fn parse_all(folded: &str) -> Vec<Self> {
        let parse = |line: &str| {
            let (frames, count) = line.rsplit_once(' ').unwrap();
            let frames = frames.split(';').map(Into::into).collect();
            Self {
                frames,
                count: count.parse().unwrap(),
            }
        };
        folded.lines().map(parse).collect()
    }

    /// Whether it has a frame of exactly this name.
    pub fn has(&self, name: &str) -> bool {
        self.frames.iter().any(|frame| frame == name)
    }

    /// Whether it has these frames in this order, with any others between them.
    pub fn has_in_order(&self, names: &[&str]) -> bool {
        let mut frames = self.frames.iter();
        names.iter().all(|name| frames.any(|frame| frame == name))
    }

    /// The frames that start with `prefix`, without it.
    pub fn within(&self, prefix: &str) -> Vec<&str> {
        self.frames
            .iter()
            .filter_map(|frame| frame.strip_prefix(prefix))
            .collect()
    }

    /// Whether it says itself that its callers are unknown.
    pub fn admits_loss(&self) -> bool {
        self.has("[async context lost]") || self.has("[truncated]")
    }
}

/// Whether `some` are at most 1% of `all`. Chance gets two more, or a single one would fail a test
/// that has few samples.
pub fn is_rare(some: u64, all: u64) -> bool {
    some <= all / 100 + 2
}

/// How the samples of some leaf compare with the truth.
#[derive(Debug, Default)]
pub struct Score {
    /// Samples with the true callers.
    pub right: u64,
    /// Samples that admit to have none.
    pub unknown: u64,
    /// Stacks with other callers.
    pub wrong: Vec<Stack>,
}

impl Score {
    /// Asserts that of at least `least` samples, 99% are right and none is wrong.
    #[track_caller]
    pub fn assert_good(&self, what: &str, least: u64) {
        println!(
            "{what}: {} right, {} unknown, {} wrong",
            self.right,
            self.unknown,
            self.wrong.len()
        );
        assert!(self.wrong.is_empty(), "{what}: {:?}", self.wrong[0]);
        assert!(self.right >= least, "{what}: too few samples");
        let all = self.right + self.unknown;
        assert!(is_rare(self.unknown, all), "{what}: under 99% right");
    }
}

/// The outcome of a run.
#[derive(Debug)]
pub struct Recording {
    /// The profile.
    pub stacks: Vec<Stack>,
    /// What `--stats` wrote.
    pub stats: serde_json::Value,
    /// The agent's exit status.
    pub status: ExitStatus,
    /// What it said.
    pub stderr: String,
}

impl Recording {
    /// Reads both files, and checks that they agree.
    pub fn read(folded: &Path, stats: &Path, status: ExitStatus, stderr: String) -> Self {
        let text =
            |path| std::fs::read_to_string(path).unwrap_or_else(|_| panic!("{status}: {stderr}"));
        let recording = Self {
            stacks: Stack::parse_all(&text(folded)),
            stats: serde_json::from_str(&text(stats)).unwrap(),
            status,
            stderr,
        };
        if let Some(selected) = recording.stats["selected"].as_u64() {
            assert!(recording.stats["mode"] != "cpu" || recording.count(|_| true) == selected);
        } else if recording.stats["mode"] == "cpu" {
            assert_eq!(recording.count(|_| true), recording.stat("samples"));
            assert_eq!(
                recording.count(|stack| stack.has("[truncated]")),
                recording.stat("truncated")
            );
        }
        recording
    }

    /// A count from `--stats`.
    pub fn stat(&self, name: &str) -> u64 {
        self.stats[name]
            .as_u64()
            .unwrap_or_else(|| panic!("no count {name}"))
    }

    /// The samples of the stacks that `wanted` accepts.
    pub fn count(&self, wanted: impl Fn(&Stack) -> bool) -> u64 {
        self.stacks
            .iter()
            .filter(|stack| wanted(stack))
            .map(|stack| stack.count)
            .sum()
    }

    /// Judges each stack that has the frame `leaf`.
    pub fn score(&self, leaf: &str, is_right: impl Fn(&Stack) -> bool) -> Score {
        self.score_where(|stack| stack.has(leaf), is_right)
    }

    /// Judges each stack that `wanted` accepts.
    pub fn score_where(
        &self,
        wanted: impl Fn(&Stack) -> bool,
        is_right: impl Fn(&Stack) -> bool,
    ) -> Score {
        let mut score = Score::default();
        for stack in self.stacks.iter().filter(|stack| wanted(stack)) {
            if stack.admits_loss() {
                score.unknown += stack.count;
            } else if is_right(stack) {
                score.right += stack.count;
            } else {
                score.wrong.push(stack.clone());
            }
        }
        score
    }
}
