//! The daemon's settings. `docs/daemon.md` lists them.

mod file;
mod layers;
pub mod values;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::layers::Layers;
use super::pipeline::Sampling;
use super::targets::Selection;
use super::{history, http, push};
use crate::cli::Daemon;
use crate::console;

/// Far above any real file of settings or of keys, and below what `/dev/zero` gives.
const MOST_FILE_BYTES: u64 = 1 << 20;

pub struct Config {
    pub sampling: Sampling,
    pub selection: Selection,
    pub history: history::Settings,
    pub http: http::Settings,
    pub push: push::Settings,
}

impl Config {
    /// Also reads the files that the settings name. An error has one mistake on each line.
    pub fn read(arguments: &Daemon) -> Result<Self> {
        let named = std::env::var_os("AWAITSCOPE_CONFIG").filter(|it| !it.is_empty());
        let path = arguments.config.clone().or(named.map(PathBuf::from));
        let file = path
            .as_deref()
            .map(|path| file::read(path).map(|it| (path, it)));
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut layers = Layers::new(arguments.flags(), variables, file.transpose()?);
        let history = history::Settings::read(&mut layers);
        let config = Self {
            sampling: Sampling::read(&mut layers),
            selection: Selection::read(&mut layers),
            http: http::Settings::read(&mut layers),
            push: push::Settings::read(&mut layers, history.directory.as_deref()),
            history,
        };
        layers.finish()?.iter().for_each(console::warn);
        Ok(config)
    }
}

/// A small file that a user has written, without the mark that Windows puts first.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(MOST_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MOST_FILE_BYTES {
        return Err(io::Error::other(
            "it has over a megabyte; name the right file",
        ));
    }
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    let text =
        text.ok_or_else(|| io::Error::other("it is not in UTF-8; save it in that encoding"))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
