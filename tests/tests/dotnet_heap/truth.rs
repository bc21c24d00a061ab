//! Holds a recording against the comments in a program's source; see `dotnet-apps/README.md`.

use std::collections::BTreeMap;
use std::fs;

use awaitscope_tests::{Recording, Stack, workspace};

/// The samples of one leaf.
#[derive(Debug, Default)]
pub struct Tally {
    pub whole: u64,
    /// The callers are all there, but an await has no line.
    pub without_line: u64,
    /// Frames are missing, and none is false.
    pub short: u64,
    pub wrong: Vec<Stack>,
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.whole
            + self.without_line
            + self.short
            + self.wrong.iter().map(|stack| stack.count).sum::<u64>()
    }
}

pub struct Truth {
    /// By leaf.
    stacks: BTreeMap<String, Vec<String>>,
    /// The lines of each file, by its name.
    sources: BTreeMap<String, Vec<String>>,
}

impl Truth {
    pub fn of(folder: &str) -> Self {
        let mut sources = BTreeMap::new();
        for file in workspace()
            .join(folder)
            .read_dir()
            .unwrap()
            .map(Result::unwrap)
        {
            let text = fs::read_to_string(file.path()).unwrap_or_default();
            let lines: Vec<_> = text.lines().map(String::from).collect();
            sources.insert(file.file_name().into_string().unwrap(), lines);
        }
        let comments = sources
            .values()
            .flatten()
            .filter_map(|line| line.strip_prefix("// stack: "));
        let stacks = comments.map(|stack| {
            let stack: Vec<_> = stack.split(';').map(String::from).collect();
            (stack.last().unwrap().clone(), stack)
        });
        Self {
            stacks: stacks.collect(),
            sources,
        }
    }

    /// Judges a recording made with `--lines`, prints the result, and fails on any wrong stack.
    pub fn judge(&self, recording: &Recording) -> BTreeMap<&str, Tally> {
        let mut tallies: BTreeMap<_, _> = self
            .stacks
            .keys()
            .map(|leaf| (leaf.as_str(), Tally::default()))
            .collect();
        for stack in &recording.stacks {
            let mut own: Vec<_> = stack
                .frames
                .iter()
                .filter_map(|frame| self.own(frame))
                .collect();
            // A runtime-async method that is called for its task is entered through an adapter of its own name.
            own.reverse();
            own.dedup_by(|outer, inner| {
                outer.0 == inner.0 && outer.1.is_none() && inner.1.is_some()
            });
            own.reverse();
            let Some((leaf, truth)) = own
                .last()
                .and_then(|(leaf, _)| self.stacks.get_key_value(*leaf))
            else {
                continue;
            };
            let tally = tallies.get_mut(leaf.as_str()).unwrap();
            let mut rest = truth.iter();
            let is_part = own.iter().all(|(name, _)| rest.any(|other| other == name));
            // The last async method runs, and so may those that it has called without a pause.
            let callers = &own[..own.len().saturating_sub(2)];
            let is_elsewhere = |line: &str| {
                line.contains("await") && !line.ends_with("// waits") && !line.ends_with("// calls")
            };
            if stack.has("[async context lost]") {
                tally.short += stack.count;
            } else if !is_part
                || callers
                    .iter()
                    .any(|(_, line)| line.is_some_and(is_elsewhere))
            {
                tally.wrong.push(stack.clone());
            } else if own.len() < truth.len() {
                tally.short += stack.count;
            } else if callers
                .iter()
                .all(|(_, line)| line.is_some_and(|line| line.contains("await")))
            {
                tally.whole += stack.count;
            } else {
                tally.without_line += stack.count;
            }
        }
        for (leaf, tally) in &tallies {
            let Tally {
                whole,
                without_line,
                short,
                wrong,
            } = tally;
            println!(
                "{leaf:22} {whole:5} whole, {without_line} without a line, {short} short, {} wrong",
                wrong.len()
            );
        }
        let wrong = tallies.values().find_map(|tally| tally.wrong.first());
        assert!(wrong.is_none(), "{wrong:#?}");
        tallies
    }

    /// The name and the source line of a frame that some comment names.
    fn own<'a>(&'a self, frame: &'a str) -> Option<(&'a str, Option<&'a str>)> {
        let (name, place) = frame.split_once(" (").unwrap_or((frame, ""));
        let line = || {
            let (file, number) = place.strip_suffix(')')?.rsplit_once(':')?;
            let lines = self.sources.get(file.rsplit('/').next()?)?;
            Some(lines[number.parse::<usize>().unwrap() - 1].as_str())
        };
        self.stacks
            .values()
            .flatten()
            .any(|known| known == name)
            .then(|| (name, line()))
    }
}
