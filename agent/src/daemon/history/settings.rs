//! The table `[history]`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::folder::Folder;
use crate::console;
use crate::daemon::config::{Layers, values};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Each capture repeats the names, and each query reads whole captures.
const LONGEST_CAPTURE: Duration = Duration::from_secs(60);
const MOST_BYTES_IN_A_CAPTURE: u64 = 4 << 20;
/// The oldest capture goes as a whole, so it must be a small part of either limit.
const FEWEST_CAPTURES: u32 = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub directory: Option<PathBuf>,
    /// The user has not named the folder, so the daemon does without it if it must.
    is_default: bool,
    pub max_size: u64,
    pub max_age: Duration,
}

impl Settings {
    pub fn read(layers: &mut Layers<'_>) -> Self {
        let directory = layers.path_or_off("history.directory");
        let ages = Duration::from_secs(1)..=3650 * DAY;
        Self {
            is_default: directory.is_none(),
            directory: directory.unwrap_or_else(default_directory),
            max_size: (layers.get("history.max_size", values::size(16 << 10)))
                .unwrap_or(256_000_000),
            max_age: (layers.get("history.max_age", values::duration(ages))).unwrap_or(DAY),
        }
    }

    pub fn check(&self) -> Result<()> {
        let named = self.directory.as_deref().filter(|_| !self.is_default);
        named.map_or(Ok(()), Folder::check)
    }

    pub fn open(&self) -> Result<Option<Folder>> {
        match self.directory.as_deref().map(Folder::open).transpose() {
            Err(error) if self.is_default => {
                console::warn(format_args!("the history is kept in memory alone: {error}"));
                Ok(None)
            }
            opened => opened,
        }
    }

    /// Whether a capture of this age and size should end.
    pub fn is_full(&self, age: Duration, bytes: u64) -> bool {
        age >= (self.max_age / FEWEST_CAPTURES).min(LONGEST_CAPTURE)
            || bytes >= (self.max_size / u64::from(FEWEST_CAPTURES)).min(MOST_BYTES_IN_A_CAPTURE)
    }
}

fn default_directory() -> Option<PathBuf> {
    let first = |name| std::env::split_paths(&std::env::var_os(name)?).find(|it| it.is_absolute());
    let of_user = || first("XDG_STATE_HOME").or_else(|| Some(first("HOME")?.join(".local/state")));
    let state = first("STATE_DIRECTORY").or_else(|| match rustix::process::geteuid().is_root() {
        true => Some("/var/lib/awaitscope".into()),
        false => Some(of_user()?.join("awaitscope")),
    });
    Some(state?.join("history"))
}
