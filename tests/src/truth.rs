//! Holds a recording against what the workload says its logical stacks are.
//!
//! The workload, in any language, prints statements, one a line, with tabs between the fields:
//!
//! ```text
//! stack   CONSTRUCT   root;caller;leaf
//! wait    CONSTRUCT   root;caller;leaf    MICROSECONDS
//! ```
//!
//! - `CONSTRUCT` names a row of the table. Many statements may share one.
//! - Frames are named as in a `.folded` file. Only those that some statement names are compared.
//! - One path alone leads to a leaf, so a stack's innermost known frame tells its statement.
//! - `stack` says that the leaf computes under these callers. It may be repeated.
//! - `wait` says that the leaf, an async function, was suspended for so long, as the workload
//!   measured it, and after division among the branches that were pending. Repeats add up. All of
//!   that time must lie inside the recording. A leaf either computes or waits.
//!
//! Other lines are ignored.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use crate::{Recording, Stack};

/// How stacks compare with their statements, in the profile's weights.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// With every caller, in order.
    pub right: u64,
    /// Rooted at a marker that admits the loss of callers.
    pub lost: u64,
    /// Without a marker and with no false caller, but some are missing.
    pub short: u64,
    /// With a false caller.
    pub wrong: u64,
    /// The microseconds that the workload stated. Zero for samples.
    pub stated: u64,
}

impl Tally {
    /// All that was recorded.
    pub fn total(&self) -> u64 {
        self.right + self.lost + self.short + self.wrong
    }

    /// The share that is right.
    pub fn share_right(&self) -> f64 {
        self.right as f64 / self.total() as f64
    }

    /// By what share the recorded time exceeds the stated time.
    pub fn error(&self) -> f64 {
        self.total() as f64 / self.stated as f64 - 1.0
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, other: &Self) {
        self.right += other.right;
        self.lost += other.lost;
        self.short += other.short;
        self.wrong += other.wrong;
        self.stated += other.stated;
    }
}

/// A tally for each construct, in the order of their names.
pub type Tallies = BTreeMap<String, Tally>;

/// The sum over all constructs.
pub fn sum(tallies: &Tallies) -> Tally {
    let mut sum = Tally::default();
    tallies.values().for_each(|tally| sum += tally);
    sum
}

/// The outcome of a comparison. Every stated construct has a tally, even if nothing was recorded.
#[derive(Debug, Default)]
pub struct Verdict {
    /// The leaves that compute.
    pub samples: Tallies,
    /// The leaves that wait.
    pub waits: Tallies,
    /// The stacks with a false caller, also those that end outside any leaf.
    pub wrong: Vec<Stack>,
    /// The stacks of leaves that are lost or short.
    pub incomplete: Vec<Stack>,
}

impl Verdict {
    /// Fails if any stack has a false caller.
    #[track_caller]
    pub fn assert_none_wrong(&self) {
        let show = |stack: &Stack| format!("{} {}", stack.frames.join(";"), stack.count);
        let wrong: Vec<_> = self.wrong.iter().take(20).map(show).collect();
        assert!(wrong.is_empty(), "false callers:\n{}", wrong.join("\n"));
    }
}

struct Statement {
    construct: String,
    frames: Vec<String>,
    /// Microseconds, if the leaf waits.
    waited: Option<u64>,
}

/// What a workload has stated.
#[derive(Default)]
pub struct Truth {
    by_leaf: BTreeMap<String, Statement>,
    known: BTreeSet<String>,
}

impl Truth {
    /// Reads a workload's output. Fails if it is malformed, or contradicts itself.
    pub fn parse(output: &str) -> Self {
        let mut truth = Self::default();
        for line in output.lines() {
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["stack", construct, frames] => truth.add(construct, frames, None),
                ["wait", construct, frames, time] => {
                    truth.add(construct, frames, Some(time.parse().expect(line)));
                }
                ["stack" | "wait", ..] => panic!("a malformed statement: {line}"),
                _ => {}
            }
        }
        assert!(!truth.by_leaf.is_empty(), "the workload stated nothing");
        truth
    }

    fn add(&mut self, construct: &str, frames: &str, waited: Option<u64>) {
        let frames: Vec<_> = frames.split(';').map(String::from).collect();
        self.known.extend(frames.iter().cloned());
        let leaf = frames.last().unwrap();
        let statement = self.by_leaf.entry(leaf.clone()).or_insert(Statement {
            construct: construct.into(),
            frames: frames.clone(),
            waited: waited.map(|_| 0),
        });
        assert_eq!(statement.frames, frames, "two paths lead to {leaf}");
        match (&mut statement.waited, waited) {
            (Some(sum), Some(time)) => *sum += time,
            (None, None) => {}
            _ => panic!("{leaf} both computes and waits"),
        }
    }

    /// Classes each stack of a recording, made with or without `--lines`.
    pub fn judge(&self, recording: &Recording) -> Verdict {
        self.judge_stacks(recording.stacks.iter())
    }

    /// The same without the stalls: stacks of threads that were preempted, or blocked in a runtime.
    /// A workload's clock takes one in only if it lies right beside an await.
    pub fn judge_without_stalls(&self, recording: &Recording) -> Verdict {
        let is_suspended = |stack: &&Stack| !stack.has("[runnable]") && !stack.has("[blocked]");
        let suspended = recording.stacks.iter().filter(is_suspended);
        let mut awaiting = BTreeSet::from_iter(suspended.filter_map(innermost));
        awaiting.extend(self.by_leaf.keys().map(String::as_str));
        let is_woken = |stack: &Stack| {
            stack.has("[runnable]") && innermost(stack).is_some_and(|it| awaiting.contains(it))
        };
        self.judge_stacks((recording.stacks.iter()).filter(|it| is_suspended(it) || is_woken(it)))
    }

    fn judge_stacks<'a>(&self, stacks: impl Iterator<Item = &'a Stack>) -> Verdict {
        let mut verdict = Verdict::default();
        for statement in self.by_leaf.values() {
            verdict.tally_of(statement).stated += statement.waited.unwrap_or(0);
        }
        for stack in stacks {
            self.class(stack, &mut verdict);
        }
        verdict
    }

    fn class(&self, stack: &Stack, verdict: &mut Verdict) {
        let names = stack.frames.iter().map(|frame| name(frame));
        let own: Vec<_> = names.filter(|name| self.known.contains(*name)).collect();
        let Some(innermost) = own.last() else { return };
        // Such a stack is the physical one, and claims nothing about callers.
        let is_physical = stack.has("[async context lost]");
        let Some(statement) = self.by_leaf.get(*innermost) else {
            if !is_physical && !self.by_leaf.values().any(|it| it.has_in_order(&own)) {
                verdict.wrong.push(stack.clone());
            }
            return;
        };
        let tally = verdict.tally_of(statement);
        if !is_physical && !statement.has_in_order(&own) {
            tally.wrong += stack.count;
            verdict.wrong.push(stack.clone());
        } else if !is_physical && own.len() == statement.frames.len() {
            tally.right += stack.count;
        } else {
            match stack.admits_loss() {
                true => tally.lost += stack.count,
                false => tally.short += stack.count,
            }
            verdict.incomplete.push(stack.clone());
        }
    }
}

fn name(frame: &str) -> &str {
    frame.rsplit_once(" (").map_or(frame, |it| it.0)
}

/// The last function of a stack.
fn innermost(stack: &Stack) -> Option<&str> {
    let frame = stack.frames.iter().rfind(|it| !it.starts_with('['))?;
    Some(name(frame))
}

impl Statement {
    fn has_in_order(&self, names: &[&str]) -> bool {
        let mut frames = self.frames.iter();
        names.iter().all(|name| frames.any(|frame| frame == name))
    }
}

impl Verdict {
    fn tally_of(&mut self, statement: &Statement) -> &mut Tally {
        let tallies = match statement.waited {
            Some(_) => &mut self.waits,
            None => &mut self.samples,
        };
        tallies.entry(statement.construct.clone()).or_default()
    }
}

/// A Markdown table with a row for each construct and a column for each run.
///
/// A cell of samples is `right / lost / short / wrong`. One of waits has the same in percent of the
/// recorded time, and then the error of that time.
pub fn table(columns: &[(&str, &Tallies)]) -> String {
    let row = |name: &str, cells: Vec<String>| format!("| {name} | {} |\n", cells.join(" | "));
    let each = |cell: &dyn Fn(&Tallies) -> String| columns.iter().map(|it| cell(it.1)).collect();
    let mut text = row("construct", columns.iter().map(|it| it.0.into()).collect());
    text += &format!("|{}\n", "---|".repeat(columns.len() + 1));
    let constructs: BTreeSet<_> = columns.iter().flat_map(|it| it.1.keys()).collect();
    for construct in constructs {
        let cells = each(&|tallies| tallies.get(construct).map(cell).unwrap_or_default());
        text += &row(construct, cells);
    }
    text + &row("**all**", each(&|tallies| cell(&sum(tallies))))
}

fn cell(tally: &Tally) -> String {
    let parts = [tally.right, tally.lost, tally.short, tally.wrong];
    if tally.stated == 0 {
        return parts.map(|part| part.to_string()).join(" / ");
    }
    let percent = |part| match part {
        0 => "0".into(),
        _ if part == tally.total() => "100".into(),
        _ => format!("{:.1}", 100.0 * part as f64 / tally.total() as f64),
    };
    let error = 100.0 * tally.error();
    format!("{}, {error:+.1}%", parts.map(percent).join(" / "))
}
