//! The files that a profile is written to.

mod diff;
mod file;
mod firefox;
mod folded;
mod format;
mod html;
pub mod otlp;
pub mod perf_script;
pub mod pprof;
mod speedscope;
mod svg;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

pub use self::file::OutputFile;
pub use self::folded::label;
pub use self::format::{Destination, Format};
pub use self::html::data::pack as page_data;
pub use self::html::live as live_page;
use crate::console;
use crate::naming::unnamed;
use crate::profile::{About, Detail, Profile, Spelling, TOO_MANY_STACKS};
use crate::saved::Stream;
use crate::stats::Stats;
use crate::worst::Worst;

/// All that is known of a recording that has ended.
pub struct Recording {
    pub profile: Profile,
    pub about: About,
    pub stats: Stats,
}

impl Recording {
    pub fn new(mut profile: Profile, about: About, stats: Stats) -> Self {
        profile.sort();
        Self {
            profile,
            about,
            stats,
        }
    }

    pub fn shown(&self) -> Shown<'_> {
        Shown {
            profile: &self.profile,
            about: &self.about,
            stats: &self.stats,
            base: None,
        }
    }
}

/// What a file is made of. The profile has the view and the mode.
#[derive(Clone, Copy)]
pub struct Shown<'a> {
    pub profile: &'a Profile,
    pub about: &'a About,
    pub stats: &'a Stats,
    /// The older recording of a diff.
    pub base: Option<&'a Recording>,
}

impl Shown<'_> {
    /// What the user should know beside the summary, each with its remedy.
    pub fn warnings(self) -> Vec<String> {
        let cut = self.profile.cut_weight();
        let all = self.profile.scale.shown(self.profile.total());
        let cut = (cut > 0).then(|| {
            format!(
                "{:.1}% of the profile is under {TOO_MANY_STACKS}, since its distinct stacks did not fit in memory; record for a shorter time, or give awaitscope more memory",
                100.0 * cut as f64 / all as f64
            )
        });
        self.stats.warnings().into_iter().chain(cut).collect()
    }
}

/// What `--stats` writes.
#[derive(Serialize)]
pub struct Figures<'a> {
    #[serde(flatten)]
    stats: &'a Stats,
    too_many_stacks: u64,
    #[serde(flatten)]
    worst: Option<Worst>,
}

impl<'a> Figures<'a> {
    pub fn of(profile: &Profile, stats: &'a Stats) -> Self {
        let worst = profile
            .recorded
            .mode
            .has_waits()
            .then(|| Worst::of(profile));
        Self {
            stats,
            too_many_stacks: profile.cut_weight(),
            worst,
        }
    }
}

/// The files of one run. They are opened first, so that a bad path costs no recording.
pub struct Outputs {
    profiles: Vec<(OutputFile, Format)>,
    stream: Option<Stream>,
    stats: Option<OutputFile>,
}

impl Outputs {
    pub fn open(destinations: &[Destination], stats: Option<&Path>) -> Result<Self> {
        let default = destinations.is_empty().then(Destination::free);
        let open = |to: &Destination| Ok((OutputFile::open(&to.path)?, to.format));
        Ok(Self {
            profiles: (destinations.iter().chain(&default).map(open)).collect::<Result<_>>()?,
            stream: None,
            stats: stats.map(OutputFile::open).transpose()?,
        })
    }

    /// For a profile that its caller prints itself.
    pub fn for_stats(stats: Option<&Path>) -> Result<Self> {
        Ok(Self {
            profiles: Vec::new(),
            stream: None,
            stats: stats.map(OutputFile::open).transpose()?,
        })
    }

    /// From now on the captures among them are written by this follower, as the profile grows.
    pub fn stream(&mut self, title: &str) -> Option<Stream> {
        let captures = (self.profiles).extract_if(.., |(_, format)| *format == Format::Capture);
        let files = Vec::from_iter(captures.map(|(file, _)| file));
        self.stream = (!files.is_empty()).then(|| Stream::new(files, title.into()));
        self.stream.clone()
    }

    pub fn detail(&self) -> Detail {
        let details = self.profiles.iter().map(|(_, format)| format.detail());
        let stream = self.stream.as_ref().map(|_| Detail::Stream);
        details.chain(stream).max().unwrap_or_default()
    }

    pub fn spelling(&self) -> Spelling {
        let spellings = self.profiles.iter().map(|(_, format)| format.spelling());
        spellings.max().unwrap_or_default()
    }

    /// Writes every file that can be written, and ends with the summary. False if one could not.
    pub fn write(self, shown: Shown<'_>) -> bool {
        let streamed = self
            .stream
            .map_or(Vec::new(), |stream| stream.finish(shown));
        let profiles = self.profiles.into_iter();
        let profiles = profiles.map(|(file, format)| file.write(|to| format.write(shown, to)));
        let figures = Figures::of(shown.profile, shown.stats);
        let json = |to: &mut dyn Write| writeln!(to, "{}", serde_json::to_string_pretty(&figures)?);
        let stats = self.stats.map(|file| file.write(json));
        let results = streamed.into_iter().chain(profiles).chain(stats);
        let failures = results
            .map(say_outcome)
            .filter(|is_written| !is_written)
            .count();
        summarize(shown, figures.worst);
        failures == 0
    }
}

/// Returns whether the file was written.
pub fn say_outcome(result: Result<PathBuf>) -> bool {
    match &result {
        Ok(path) => console::say(format_args!("Wrote {}", path.display())),
        Err(error) => console::say(format_args!("error: {error}")),
    }
    result.is_ok()
}

fn summarize(shown: Shown<'_>, worst: Option<Worst>) {
    warn_of_problems(shown.profile);
    if let Some(advice) = unnamed::advice(shown.profile) {
        console::say(format_args!("note: {advice}"));
    }
    if let Some(cost) = shown.stats.cost() {
        console::say(format_args!("note: {cost}"));
    }
    shown.warnings().iter().for_each(console::warn);
    let worst = worst.filter(|_| shown.about.scale.mode.has_waits());
    (worst.iter().flat_map(Worst::lines)).for_each(console::say);
    match shown.base {
        None => console::say(&shown.about.summary),
        Some(base) => {
            (diff::lines(&base.profile, shown.profile).iter()).for_each(console::say);
            console::say(format_args!("Before: {}", base.about.summary));
            console::say(format_args!("After: {}", shown.about.summary));
        }
    }
}

/// A write past `ulimit -f` then fails as on a full disk. Unlike an ignored signal, a handler does
/// not pass to a command.
pub fn survive_the_limit_on_file_size() {
    // It fails only for a signal that cannot be caught.
    let _ = signal_hook::flag::register(libc::SIGXFSZ, Arc::default());
}

pub fn warn_of_problems(profile: &Profile) {
    const MOST_SHOWN: usize = 5;
    for problem in profile.problems.iter().take(MOST_SHOWN) {
        console::warn(format_args!("names or lines are missing for {problem}"));
    }
    if let more @ 1.. = profile.problems.len().saturating_sub(MOST_SHOWN) {
        console::warn(format_args!("and for {more} more files"));
    }
}
