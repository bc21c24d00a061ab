//! Where the user says that debug info is.

pub mod debuginfod;
mod unpacked;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use awaitscope_symbolizer::{DebugFolder, DebugSearch};
use clap::Args;

use self::unpacked::UnpackedSections;
use crate::console::cause;

/// The options of every command that names native code.
#[derive(Debug, Args)]
pub struct DebugOptions {
    /// Also look for debug files and unstripped binaries in and below this folder; may be repeated
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_dirs: Vec<PathBuf>,
}

impl DebugOptions {
    pub fn of(debug_dirs: Vec<PathBuf>) -> Self {
        Self { debug_dirs }
    }

    /// A search that stays on this machine.
    pub fn local_search(&self) -> Result<DebugSearch> {
        let open = |path: &PathBuf| {
            DebugFolder::open(path).map_err(|error| {
                let (path, cause) = (path.display(), cause(&error));
                anyhow!(
                    "cannot read --debug-dir {path}: {cause}; name a folder that this user can read"
                )
            })
        };
        Ok(DebugSearch {
            folders: self.debug_dirs.iter().map(open).collect::<Result<_>>()?,
            server: None,
            unpacked: UnpackedSections::of_user().map(|it| Arc::new(it) as _),
        })
    }
}
