//! Runs commands in the workspace.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Cargo's target folder, wherever it is configured to be: this program is in its `debug`.
pub fn target() -> Result<PathBuf> {
    let own = std::env::current_exe()?;
    Ok(own
        .ancestors()
        .nth(2)
        .context("run this with cargo xtask")?
        .into())
}

pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace());
    // What cargo sets for this program would make build scripts look out of date.
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&*name);
        }
    }
    command
}

/// A command line whose words have no spaces.
pub fn line(words: &str) -> Command {
    let mut words = words.split_whitespace();
    let mut command = command(words.next().unwrap_or_default());
    command.args(words);
    command
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// `env`, as root. Variables and a program follow.
pub fn as_root() -> Command {
    line(if is_root() { "env" } else { "sudo env" })
}

pub fn run(command: &mut Command) -> Result<()> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let shown = words.take(8).collect::<Vec<_>>().join(" ".as_ref());
    let status = command
        .status()
        .with_context(|| format!("cannot run `{}`", shown.display()))?;
    ensure!(status.success(), "`{}` failed ({status})", shown.display());
    Ok(())
}

pub fn succeeds(words: &str) -> bool {
    let status = line(words)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status();
    status.is_ok_and(|status| status.success())
}

pub fn announce(step: &str) {
    eprintln!("==> {step}");
}

/// Builds the agent for release, and the programs that it records as a service would be built.
pub fn build(packages: &[&str]) -> Result<()> {
    announce("Building awaitscope and the programs to record");
    run(&mut line(
        "cargo build --locked --release --package awaitscope",
    ))?;
    let packages = packages.iter().flat_map(|package| ["--package", package]);
    run(line("cargo build --locked --profile service").args(packages))
}
