//! The linters of every language here. C# is linted by its compiler, whose warnings are errors.

use anyhow::{Result, ensure};

use crate::shell::{announce, line, run};
use crate::{generated, setup};

pub fn run_all() -> Result<()> {
    setup::packages(
        &[
            &setup::LINTERS[..],
            &setup::TEST_BUILDERS,
            &setup::BPF_COMPILER,
        ]
        .concat(),
    )?;
    setup::rust_linters()?;

    announce("Linting C and shell");
    run(line("clang-format-19 --dry-run --Werror").args(files(&["*.c", "*.h", "*.cpp", "*.hpp"])?))?;
    run(&mut line(
        "cc -fsyntax-only -Wall -Wextra -Werror -Iebpf/bpf/x86_64 ebpf/bpf/host.c",
    ))?;
    run(line("shellcheck .ci/run").args(files(&["*.sh"])?))?;

    announce("Checking the built files against their sources");
    generated::EBPF.check()?;
    generated::BRIDGE.check()?;

    announce("Linting Rust");
    run(&mut line("cargo fmt --all --check"))?;
    let clippy = |what: &str, flags: &str| {
        run(&mut line(&format!(
            "cargo clippy --locked {what} -- -D warnings {flags}"
        )))
    };
    clippy("--workspace --all-targets", "")?;
    clippy("--package awaitscope-sdk --no-default-features", "")?;
    clippy(
        "--package awaitscope-sdk --features c --no-deps",
        "--cfg awaitscope_portable",
    )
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
