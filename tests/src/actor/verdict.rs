//! Compares a recording of actors with the truth.

use crate::{Recording, Stack, is_rare};

/// Each with its number of steps, as in `tests/c/processes.mk`.
const COLOURS: [(&str, usize); 2] = [("red", 2), ("blue", 3)];
/// How a frame starts that should have had a name.
const OWN_FILES: [&str; 4] = ["actor", "paint", "memfd", "anon"];

/// The samples of a recording, none of which has a wrong name or caller.
#[derive(Debug, Default)]
pub struct Verdict {
    /// Whole, and in red.
    pub red: u64,
    /// Whole, and in blue.
    pub blue: u64,
    /// Truncated, or with a frame of an actor's that has no name.
    pub flawed: u64,
    /// All samples.
    pub all: u64,
}

impl Verdict {
    /// Panics at a wrong stack.
    #[track_caller]
    pub fn of(recording: &Recording) -> Self {
        assert!(recording.status.success(), "{}", recording.stderr);
        let mut verdict = Self::default();
        for stack in &recording.stacks {
            verdict.all += stack.count;
            let shows = |(colour, _): &(&str, _)| !stack.within(&format!("{colour}_")).is_empty();
            let colours: Vec<_> = COLOURS.into_iter().filter(shows).collect();
            assert!(colours.len() < 2, "{stack:?}");
            if stack.admits_loss() || stack.frames.iter().any(|it| lacks_name(it)) {
                println!("flawed: {} {}", stack.frames.join(";"), stack.count);
                verdict.flawed += stack.count;
            } else if let [(colour, steps)] = colours[..]
                && stack.has(&format!("{colour}_leaf"))
            {
                let seen = stack.within(&format!("{colour}_step")).len();
                assert!(
                    seen == steps && stack.has_in_order(&["run", "paint"]),
                    "{stack:?}"
                );
                *if colour == "red" {
                    &mut verdict.red
                } else {
                    &mut verdict.blue
                } += stack.count;
            }
        }
        println!("{verdict:?}");
        verdict
    }

    /// Asserts that 99% of the samples are whole and named, with at least so many of each colour.
    #[track_caller]
    pub fn assert_good(&self, red: u64, blue: u64) {
        assert!(self.red >= red && self.blue >= blue, "too few samples");
        assert!(is_rare(self.flawed, self.all), "under 99% whole and named");
    }

    /// For a script that races the agent, which loses a round whenever it is late to get a CPU.
    #[track_caller]
    pub fn assert_mostly_good(&self, red: u64, blue: u64) {
        assert!(self.red >= red && self.blue >= blue, "too few samples");
        assert!(3 * self.flawed <= self.all, "over a third is flawed");
    }
}

fn lacks_name(frame: &str) -> bool {
    frame.contains("+0x") && OWN_FILES.iter().any(|file| frame.starts_with(file))
}

/// Asserts that each task of the `threads` scenes stands under its own spawner.
#[track_caller]
pub fn assert_sides(recording: &Recording) {
    for side in ["left", "right"] {
        let leaf = format!("in_{side}");
        let path = |stack: &Stack| {
            let mut path = stack.within("scenes::threads::");
            path.dedup();
            let is_spawner = |name: &str| ["come_and_go", "share_an_id"].contains(&name);
            matches!(path[..], [.., spawner, own, end] if is_spawner(spawner) && own == side && end == leaf)
        };
        let score = recording.score(&format!("scenes::threads::{leaf}"), path);
        score.assert_good(&leaf, 20);
    }
}
