//! The command and the perf plugin, as they are released.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::shell::run;
use crate::vm::{self, Architecture};

pub const PLUGIN: &str = "libawaitscope_perf.so";

pub struct Binaries {
    pub architecture: &'static Architecture,
    pub agent: PathBuf,
    pub plugin: PathBuf,
}

impl Binaries {
    pub fn in_folder(architecture: &'static Architecture, folder: &Path) -> Self {
        Self {
            architecture,
            agent: folder.join("awaitscope"),
            plugin: folder.join(PLUGIN),
        }
    }

    pub fn for_release(architecture: &'static Architecture) -> Result<Self> {
        let mut cargo = vm::cargo_for(architecture)?;
        cargo.unoptimized = &[];
        let mut plugin = cargo.command("build", "release");
        run(plugin.args(["--package", "awaitscope-perf"]))?;
        // The flag reaches the last crate alone, so all others are those of the plugin, which perf
        // loads and which cannot be static.
        let words = "--package awaitscope --bin awaitscope -- -Ctarget-feature=+crt-static";
        run(cargo.command("rustc", "release").args(words.split(' ')))?;
        Ok(Self::in_folder(architecture, &cargo.folder("release")?))
    }
}
