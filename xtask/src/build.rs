//! Builds the agent, the programs that it records, and the test suites.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::jobs::side_by_side;
use crate::shell::{announce, line, run, target, workspace};

/// What tests record. They are built as a service would be, and have no tests of their own.
pub const PROGRAMS: [&str; 4] = [
    "awaitscope-c",
    "awaitscope-example",
    "awaitscope-layers",
    "awaitscope-scenes",
];

/// These suites change the whole machine.
pub const IN_GUESTS_ONLY: [&str; 2] = ["machine", "systemd"];

/// Cargo, for the host or for another architecture.
#[derive(Default)]
pub struct Cargo {
    pub triple: Option<String>,
    /// Folder of a toolchain's programs, to be used in place of the default one.
    pub toolchain: Option<PathBuf>,
    /// Packages that are not worth optimizing.
    pub unoptimized: &'static [&'static str],
    /// Clippy compiles the workspace's crates, which spares it a pass of its own over all dependencies.
    pub lints: bool,
    pub variables: Vec<(String, String)>,
}

/// A test binary.
#[derive(Clone)]
pub struct Suite {
    /// `service` is `tests/tests/service.rs`, `sdk/tokio` is `sdk/tests/tokio.rs`, and `sdk/unit`
    /// are the tests in `sdk/src`.
    pub name: String,
    pub binary: PathBuf,
    pub package: PathBuf,
}

impl Cargo {
    pub fn command(&self, subcommand: &str, profile: &str) -> Command {
        let mut cargo = line("env");
        if let Some(toolchain) = &self.toolchain {
            let path = std::env::var("PATH").unwrap_or_default();
            cargo.arg(format!("PATH={}:{path}", toolchain.display()));
        }
        cargo.args(["cargo", subcommand, "--locked", "--profile", profile]);
        cargo.args(self.triple.iter().flat_map(|triple| ["--target", triple]));
        for package in self.unoptimized {
            cargo.arg(format!(
                "--config=profile.tested.package.{package}.opt-level=0"
            ));
        }
        if self.lints {
            let wrapper = workspace().join("xtask/src/linting-rustc.sh");
            cargo.env("RUSTC_WORKSPACE_WRAPPER", wrapper);
            cargo.env("CLIPPY_ARGS", "-Dwarnings");
        }
        cargo.envs(self.variables.clone());
        cargo
    }

    /// For all packages that have tests. Whichever targets are then chosen, their dependencies have
    /// the same features, and are built once.
    pub fn tested(&self, subcommand: &str) -> Command {
        let mut cargo = self.command(subcommand, "tested");
        cargo.arg("--workspace");
        cargo.args(PROGRAMS.iter().flat_map(|name| ["--exclude", name]));
        cargo
    }

    pub fn folder(&self, profile: &str) -> Result<PathBuf> {
        let triple = self.triple.as_deref().unwrap_or_default();
        Ok(target()?.join(triple).join(profile))
    }

    pub fn programs(&self, packages: &[&str]) -> Result<()> {
        let packages = packages.iter().flat_map(|name| ["--package", name]);
        run(self.command("build", "service").args(packages))
    }

    /// Builds the programs to record beside `suites`. Each ends in steps that use a single core.
    pub fn with_programs(&self, suites: impl FnOnce() -> Result<Vec<Suite>>) -> Result<Vec<Suite>> {
        let programs = || {
            self.programs(&PROGRAMS)?;
            self.shop_with_frame_pointers()
        };
        side_by_side(programs, suites)
    }

    /// For `perf record -g`, which runs only on the host. The flag reaches this crate alone.
    fn shop_with_frame_pointers(&self) -> Result<()> {
        if self.triple.is_some() {
            return Ok(());
        }
        let words = "--package awaitscope-layers --example shop -- -Cforce-frame-pointers=yes";
        run(self.command("rustc", "service").args(words.split(' ')))
    }

    /// Every program but those to record, the perf plugin, and every suite.
    pub fn all_suites(&self) -> Result<Vec<Suite>> {
        let mut cargo = self.tested("build");
        cargo.args(["--lib", "--bins", "--tests"]);
        suites_of(cargo.args(IN_GUESTS_ONLY.map(|name| format!("--test={name}"))))
    }

    /// The agent and at least these suites.
    pub fn suites(&self, names: &[&str]) -> Result<Vec<Suite>> {
        let (mut cargo, mut suites) = (self.tested("build"), Vec::new());
        // Without any test, dependencies would have other features.
        cargo.args(["--bin=awaitscope", "--test=service"]);
        // The perf plugin is among the libraries.
        cargo.args(self.triple.is_none().then_some("--lib"));
        for name in names {
            match name.rsplit_once('/').unwrap_or(("", name)) {
                (folder, "unit") => {
                    let mut unit = self.command("test", "tested");
                    unit.args(["--no-run", "--lib", "--package"]);
                    suites.extend(suites_of(unit.arg(format!("awaitscope-{folder}")))?);
                }
                (_, test) => drop(cargo.arg(format!("--test={test}"))),
            }
        }
        suites.extend(suites_of(&mut cargo)?);
        Ok(suites)
    }
}

/// The agent as users get it, and the example service.
pub fn release() -> Result<()> {
    announce("Building awaitscope and the example service");
    let cargo = Cargo::default();
    run(cargo
        .command("build", "release")
        .args(["--package", "awaitscope"]))?;
    cargo.programs(&["awaitscope-example"])
}

fn suites_of(cargo: &mut Command) -> Result<Vec<Suite>> {
    let cargo = cargo.arg("--message-format=json-render-diagnostics");
    let built = cargo.stderr(Stdio::inherit()).output()?;
    ensure!(built.status.success(), "the tests do not build");
    let mut suites = Vec::new();
    for message in serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>() {
        let message = message?;
        if message["profile"]["test"] == true {
            suites.push(suite(&message).context("cargo describes a test in an unknown way")?);
        }
    }
    Ok(suites)
}

fn suite(artifact: &Value) -> Option<Suite> {
    let package = Path::new(artifact["manifest_path"].as_str()?).parent()?;
    let folder = package.strip_prefix(workspace()).ok()?.display();
    let target = &artifact["target"];
    let name = match target["kind"][0] == "test" {
        true => target["name"].as_str()?,
        false => "unit",
    };
    let name = format!("{folder}/{name}");
    Some(Suite {
        name: name.strip_prefix("tests/").unwrap_or(&name).into(),
        binary: artifact["executable"].as_str()?.into(),
        package: package.into(),
    })
}
