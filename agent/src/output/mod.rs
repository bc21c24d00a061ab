//! The files that a profile is written to.

mod file;
mod folded;
mod pprof;
mod svg;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use self::file::OutputFile;
pub use self::folded::label;
use crate::cli::View;
use crate::console;
use crate::naming::unnamed;
use crate::profile::{About, Profile};
use crate::stats::Stats;
use crate::worst::Worst;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Folded,
    Pprof,
    Svg,
}

const EXTENSIONS: [(&str, Format); 3] = [
    (".svg", Format::Svg),
    (".folded", Format::Folded),
    (".pb.gz", Format::Pprof),
];

impl Format {
    fn write(
        self,
        profile: &Profile,
        about: &About,
        view: View,
        to: &mut dyn Write,
    ) -> io::Result<()> {
        match self {
            Self::Folded => folded::write(profile, about.scale, view.lines, to),
            Self::Pprof => pprof::write(profile, about, to),
            Self::Svg => svg::write(profile, about, view.lines, to),
        }
    }
}

/// A path, and the format that its extension names.
#[derive(Clone, Debug)]
pub struct Destination {
    path: PathBuf,
    format: Format,
}

impl Destination {
    pub fn new(path: PathBuf) -> Result<Self, String> {
        let name = path.to_string_lossy().to_lowercase();
        match EXTENSIONS
            .iter()
            .find(|(extension, _)| name.ends_with(extension))
        {
            Some(&(_, format)) => Ok(Self { path, format }),
            None => {
                let known = EXTENSIONS.map(|(extension, _)| extension).join(", ");
                Err(format!(
                    "the name does not say which format to write; end it in one of {known}"
                ))
            }
        }
    }
}

#[derive(Serialize)]
struct Figures<'a> {
    #[serde(flatten)]
    stats: &'a Stats,
    #[serde(flatten)]
    worst: Option<Worst>,
}

/// The files of one run. They are opened first, so that a bad path costs no recording.
pub struct Outputs {
    profiles: Vec<(OutputFile, Format)>,
    stats: Option<OutputFile>,
}

impl Outputs {
    pub fn open(destinations: &[Destination], stats: Option<&Path>) -> Result<Self> {
        Ok(Self {
            profiles: open_all(destinations)?,
            stats: stats.map(OutputFile::open).transpose()?,
        })
    }

    /// Writes every file that can be written, and ends with the summary. False if one could not.
    pub fn write(self, profile: &Profile, about: &About, stats: &Stats, view: View) -> bool {
        let profiles = self.profiles.into_iter();
        let profiles =
            profiles.map(|(file, format)| file.write(|to| format.write(profile, about, view, to)));
        let worst = about.scale.mode.has_waits().then(|| Worst::of(profile));
        let figures = Figures { stats, worst };
        let json = |to: &mut dyn Write| writeln!(to, "{}", serde_json::to_string_pretty(&figures)?);
        let mut all_written = true;
        for result in profiles.chain(self.stats.map(|file| file.write(json))) {
            all_written &= result.is_ok();
            match result {
                Ok(path) => console::say(format_args!("Wrote {}", path.display())),
                Err(error) => console::say(format_args!("error: {error}")),
            }
        }
        warn_of_problems(profile);
        if let Some(advice) = unnamed::advice(profile) {
            console::say(format_args!("note: {advice}"));
        }
        if let Some(cost) = stats.cost() {
            console::say(format_args!("note: {cost}"));
        }
        stats.warnings().iter().for_each(console::warn);
        (figures.worst.iter().flat_map(Worst::lines)).for_each(console::say);
        console::say(&about.summary);
        all_written
    }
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

/// Opens each destination, or without any, a flame graph under a name that is still free.
fn open_all(destinations: &[Destination]) -> Result<Vec<(OutputFile, Format)>> {
    if destinations.is_empty() {
        let numbered = (2..).map(|number| format!("awaitscope-{number}.svg"));
        let mut names = std::iter::once("awaitscope.svg".into())
            .chain(numbered)
            .map(PathBuf::from);
        let free = names.find(|path| path.symlink_metadata().is_err());
        return Ok(vec![(
            OutputFile::open(&free.unwrap_or_default())?,
            Format::Svg,
        )]);
    }
    let open = |to: &Destination| Ok((OutputFile::open(&to.path)?, to.format));
    destinations.iter().map(open).collect()
}
