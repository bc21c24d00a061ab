//! The formats, and the names of files that ask for them.

use std::io::{self, Write};
use std::path::PathBuf;

use super::file::STANDARD_OUTPUT;
use super::{Shown, firefox, folded, html, otlp, perf_script, pprof, speedscope, svg};
use crate::profile::{Detail, Spelling};
use crate::saved;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Capture,
    Firefox,
    Folded,
    Html,
    Otlp,
    PerfScript,
    Pprof,
    Speedscope,
    Svg,
}

/// The first is the default.
const EXTENSIONS: &[(&str, Format)] = &[
    (".html", Format::Html),
    (".svg", Format::Svg),
    (".folded", Format::Folded),
    (".pb.gz", Format::Pprof),
    (".speedscope.json", Format::Speedscope),
    (".firefox.json", Format::Firefox),
    (".otlp.pb", Format::Otlp),
    (".perf", Format::PerfScript),
    (".awaitscope", Format::Capture),
];

impl Format {
    pub fn write(self, shown: Shown<'_>, to: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Capture => saved::write(shown, to),
            Self::Firefox => firefox::write(shown, to),
            Self::Otlp => otlp::write(shown, to),
            Self::Folded => folded::write(shown, to),
            Self::Html => html::write(shown, to),
            Self::PerfScript => perf_script::write(shown.profile, to),
            Self::Pprof => pprof::write(shown, to),
            Self::Speedscope => speedscope::write(shown, to),
            Self::Svg => svg::write(shown, to),
        }
    }

    pub fn detail(self) -> Detail {
        match self {
            Self::Folded | Self::Pprof | Self::Svg => Detail::Totals,
            Self::Firefox | Self::Html | Self::Otlp | Self::Speedscope => Detail::Timeline,
            Self::Capture | Self::PerfScript => Detail::EverySample,
        }
    }

    pub fn spelling(self) -> Spelling {
        match self {
            Self::Capture | Self::Html | Self::PerfScript => Spelling::Tree,
            Self::Firefox | Self::Otlp | Self::Pprof | Self::Speedscope => Spelling::Numbers,
            Self::Folded | Self::Svg => Spelling::Text,
        }
    }

    pub fn shows_diffs(self) -> bool {
        matches!(
            self,
            Self::Folded | Self::Html | Self::Pprof | Self::Speedscope | Self::Svg
        )
    }

    /// The extensions of those that are `wanted`, for a message.
    pub fn list(wanted: impl Fn(Self) -> bool) -> String {
        let extensions = EXTENSIONS.iter().filter(|(_, format)| wanted(*format));
        Vec::from_iter(extensions.map(|(extension, _)| *extension)).join(", ")
    }
}

/// A path, and the format that its extension names.
#[derive(Clone, Debug)]
pub struct Destination {
    pub path: PathBuf,
    pub format: Format,
}

impl Destination {
    pub fn new(path: PathBuf) -> Result<Self, String> {
        let name = path.to_string_lossy().to_lowercase();
        if name == STANDARD_OUTPUT {
            let format = Format::PerfScript;
            return Ok(Self { path, format });
        }
        let mut known = EXTENSIONS.iter();
        match known.find(|(extension, _)| name.ends_with(extension)) {
            Some(&(_, format)) => Ok(Self { path, format }),
            None => Err(format!(
                "the name does not say which format to write; end it in one of {}",
                Format::list(|_| true)
            )),
        }
    }

    /// The default format, under a name that no file has yet.
    pub fn free() -> Self {
        let (extension, format) = EXTENSIONS[0];
        let path = Self::free_path("awaitscope", extension);
        Self { path, format }
    }

    pub fn free_path(stem: &str, extension: &str) -> PathBuf {
        let numbers = std::iter::once(String::new()).chain((2..).map(|it| format!("-{it}")));
        let mut paths = numbers.map(|number| PathBuf::from(format!("{stem}{number}{extension}")));
        let free = paths.find(|path| path.symlink_metadata().is_err());
        free.unwrap_or_default()
    }
}
