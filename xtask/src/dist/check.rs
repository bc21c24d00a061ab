//! Tries a release as its users get it, outside the checkout.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::deb;
use crate::build::Cargo;
use crate::shell::{as_root, line, output, run, target, workspace};
use crate::timing::step;
use crate::vm::{self, Architecture};
use crate::{harness, setup};

const RECORDS: &str = include_str!("records.sh");

/// A temporary folder.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

pub fn all(release: &Path, architectures: &[&'static Architecture]) -> Result<()> {
    let tools = [
        ("git --version", "git"),
        ("ip -V", "iproute2"),
        ("lintian --version", "lintian"),
        ("man --version", "man-db"),
        ("openssl version", "openssl"),
        setup::PERF,
    ];
    setup::packages(&[&tools[..], &setup::TEST_BUILDERS].concat())?;
    let scratch = Scratch(output(&mut line("mktemp --directory"))?.trim().into());
    for architecture in architectures {
        let package = release.join(deb::name(architecture));
        let name = format!("Trying the package for {}", architecture.debian);
        let root = scratch.0.join(architecture.debian);
        step(&name, || try_package(&package, architecture, &root))?;
    }
    step("Running the suite package on them", || run_suite(release))?;
    step("Trying cargo install --git", || try_install(&scratch.0))
}

fn try_package(package: &Path, architecture: &Architecture, root: &Path) -> Result<()> {
    run(line("lintian --allow-root --fail-on error,warning").arg(package))?;
    run(line("dpkg-deb --extract").args([package, root]))?;
    let agent = root.join("usr/bin/awaitscope");
    let headers = output(line("readelf --program-headers --dynamic").arg(&agent))?;
    ensure!(
        !headers.contains("INTERP") && !headers.contains("NEEDED"),
        "the command in {} is not static",
        package.display()
    );
    match architecture.is_foreign() {
        true => vm::run_script(architecture, &agent, RECORDS),
        false => records(&root.join("usr/bin")),
    }
}

fn records(folder: &Path) -> Result<()> {
    let mut shell = as_root();
    shell.arg(format!("PATH={}:/usr/bin:/bin", folder.display()));
    run(shell.args(["sh", "-c", RECORDS]).current_dir(folder))
}

fn run_suite(release: &Path) -> Result<()> {
    let cargo = Cargo::default();
    let mut suites = (cargo.with_programs(|| cargo.suites(&["package"]))?).into_iter();
    let suite = suites.find(|suite| suite.name == "package");
    let mut command = as_root();
    command.args(harness::variables("tested")?);
    command.arg(format!("AWAITSCOPE_DIST={}", release.display()));
    run(command.arg(suite.context("there is no suite package")?.binary))
}

/// Of the last commit. It shares the target folder, where the dependencies are built already.
fn try_install(scratch: &Path) -> Result<()> {
    let (clone, root) = (scratch.join("clone"), scratch.join("installed"));
    run(line("git clone --quiet").arg(workspace()).arg(&clone))?;
    let mut cargo = line("cargo install --locked awaitscope --git");
    cargo.arg(format!("file://{}", clone.display()));
    cargo.arg("--root").arg(&root);
    cargo.arg("--target-dir").arg(target()?);
    forget_own_crates()?;
    let installed = run(cargo.current_dir(scratch));
    forget_own_crates().and(installed)?;
    fs::remove_dir_all(clone)?;
    records(&root.join("bin"))
}

/// In a shared target folder, cargo takes the checkout's crates for the clone's, and the reverse.
fn forget_own_crates() -> Result<()> {
    let tree = "cargo tree --locked --package awaitscope --edges normal --prefix none";
    let tree = output(&mut line(tree))?;
    let names = tree.lines().filter_map(|it| it.split(' ').next());
    let own = names.filter(|name| name.starts_with("awaitscope"));
    run(line("cargo clean --quiet --release").args(own.flat_map(|name| ["--package", name])))
}
