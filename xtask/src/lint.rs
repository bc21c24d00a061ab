//! The linters of every language here. C# is linted by its compiler, whose warnings are errors.

use anyhow::{Result, ensure};

use crate::build::Cargo;
use crate::shell::{line, run};
use crate::timing::step;
use crate::{generated, setup, vm};

pub fn run_all() -> Result<()> {
    setup::packages(&setup::TEST_BUILDERS)?;
    setup::rust_linters()?;
    let foreign = vm::foreign_cargo()?;
    all_but_rust()?;
    step("Linting Rust", || {
        formatting()?;
        clippy(&Cargo::default(), "--workspace --all-targets", "")?;
        sdk_variants()
    })?;
    // Without tests, so the agent also has to do without the features that they turn on.
    step("Linting Rust for the other architecture", || {
        clippy(&foreign, "--package awaitscope --package awaitscope-c", "")
    })
}

pub fn formatting() -> Result<()> {
    run(&mut line("cargo fmt --all --check"))
}

/// The SDK without tokio, and as it is off Linux.
pub fn sdk_variants() -> Result<()> {
    let host = Cargo::default();
    clippy(&host, "--package awaitscope-sdk --no-default-features", "")?;
    let portable = "--package awaitscope-sdk --features c --no-deps";
    clippy(&host, portable, "--cfg awaitscope_portable")
}

pub fn all_but_rust() -> Result<()> {
    setup::packages(&[&setup::LINTERS[..], &setup::BPF_COMPILER].concat())?;
    step("Linting C and shell", c_and_shell)?;
    step("Linting YAML", yaml)?;
    setup::node_modules()?;
    step("Linting JavaScript, and checking its types", javascript)?;
    step("Checking the built files against their sources", || {
        generated::API.check()?;
        generated::EBPF.check()?;
        generated::BRIDGE.check()
    })
}

fn c_and_shell() -> Result<()> {
    run(line("clang-format-19 --dry-run --Werror").args(files(&["*.c", "*.h", "*.cpp", "*.hpp"])?))?;
    for folder in ["ebpf/bpf/x86_64", "ebpf/bpf/aarch64"] {
        run(line("cc -fsyntax-only -Wall -Wextra -Werror ebpf/bpf/host.c -I").arg(folder))?;
    }
    let scripts = files(&["*.sh", "perf-plugin/scripts/*", "deploy/debian/p*"])?;
    run(line("shellcheck .ci/run").args(scripts))
}

fn yaml() -> Result<()> {
    let rules = "{extends: default, rules: {document-start: disable, line-length: {max: 120}}}";
    run(line("yamllint --strict --config-data")
        .arg(rules)
        .args(files(&["deploy/*.yaml"])?))
}

fn javascript() -> Result<()> {
    let tool = |words: &str| line(&format!("node tests/web/node_modules/.bin/{words}"));
    let scripts = files(&["agent/web/*.js", "tests/web/*.js"])?;
    run(tool("prettier --check --print-width 100 --log-level warn")
        .args(&scripts)
        .args(files(&["agent/web/*.css"])?))?;
    run(tool("eslint --config tests/web/eslint.config.js --max-warnings 0").args(scripts))?;
    run(&mut tool("tsc --project tests/web"))
}

/// In the profile of the tests, which then need not build macros and C libraries again.
fn clippy(cargo: &Cargo, what: &str, flags: &str) -> Result<()> {
    let words = format!("{what} -- -D warnings {flags}");
    run(cargo
        .command("clippy", "tested")
        .args(words.split_whitespace()))
}

fn files(patterns: &[&str]) -> Result<Vec<String>> {
    let listed = line("git ls-files --cached --others --exclude-standard")
        .args(patterns)
        .output()?;
    ensure!(
        listed.status.success(),
        "git cannot list the files; lint in a clone that this user owns"
    );
    Ok(String::from_utf8(listed.stdout)?
        .lines()
        .map(Into::into)
        .collect())
}
