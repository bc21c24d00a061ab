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

/// A shell script that stops at its first failure. Its arguments follow.
pub fn script(text: &str) -> Command {
    let mut shell = command("sh");
    shell.args(["-ec", text, "sh"]);
    shell
}

fn shown(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words = words.take(8).collect::<Vec<_>>().join(" ".as_ref());
    format!("`{}`", words.display())
}

pub fn run(command: &mut Command) -> Result<()> {
    let shown = shown(command);
    let status = command
        .status()
        .with_context(|| format!("cannot run {shown}"))?;
    ensure!(status.success(), "{shown} failed ({status})");
    Ok(())
}

/// What it prints. Its complaints are shown only if it fails.
pub fn output(command: &mut Command) -> Result<String> {
    let shown = shown(command);
    let done = command
        .output()
        .with_context(|| format!("cannot run {shown}"))?;
    let complaints = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "{shown} failed: {complaints}");
    Ok(String::from_utf8(done.stdout)?)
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
