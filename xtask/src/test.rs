//! The tests. They load BPF, so they run as root; cargo itself never does.

use anyhow::Result;

use crate::build::{Cargo, Suite};
use crate::jobs::{self, Job, side_by_side};
use crate::shell::{announce, as_root, is_root, line, run, target};
use crate::timing::step;
use crate::{harness, lint, setup, vm};

/// A suite keeps two cores busy only part of the time, and a guest likewise.
const AT_ONCE: usize = 2;

/// These start first, so that short suites fill the end.
const LONG: [&str; 4] = ["dotnet", "symbolizer/elf", "processes", "coroutines"];

pub fn all(host_alone: bool) -> Result<()> {
    let guests = (!host_alone).then(vm::Options::quick);
    if host_alone {
        step("Installing what is missing", || install(None))?;
    } else {
        step("Installing what is missing, and linting Rust", || {
            setup::packages(&setup::TEST_BUILDERS)?;
            setup::rust_linters()?;
            // The build for the guests lints the other architecture.
            side_by_side(lint::rust, || install(guests.as_ref()))
        })?;
        lint::all_but_rust()?;
    }
    let cargo = Cargo::default();
    let mut suites = step("Building the agent, the tests and their programs", || {
        cargo.with_programs(|| cargo.all_suites())
    })?;
    let mut jobs = guests.map_or(Ok(Vec::new()), |guests| guests.build())?;

    suites.retain(|suite| suite.name != "machine");
    suites.sort_by_key(|suite| !LONG.iter().any(|long| suite.name.starts_with(long)));
    for suite in suites {
        jobs.push(on_host(suite)?);
    }
    let mut examples = cargo.tested("test");
    examples.arg("--doc");
    jobs.extend([Job::of_tests("doc examples", examples), loom()?]);
    step("Running the tests as root", || {
        // Jobs cannot ask for a password.
        run(as_root().arg("true"))?;
        jobs::run_all(jobs, AT_ONCE)
    })
}

/// Through `cargo test`, one suite at a time.
pub fn only(arguments: &[String]) -> Result<()> {
    install(None)?;
    programs()?;
    announce("Running the tests as root");
    let sudo = (!is_root()).then(|| "sudo".to_owned());
    let runner: Vec<_> = sudo
        .into_iter()
        .chain(["env".into()])
        .chain(harness::variables("tested")?)
        .collect();
    run(Cargo::default()
        .tested("test")
        .args(["--no-fail-fast", "--config"])
        .arg(format!("target.'cfg(unix)'.runner={runner:?}"))
        .args(arguments))
}

/// What the end-to-end suites run.
pub fn programs() -> Result<()> {
    announce("Building the agent and the programs to record");
    let cargo = Cargo::default();
    cargo.with_programs(|| cargo.suites(&[])).map(drop)
}

fn install(guests: Option<&vm::Options>) -> Result<()> {
    let mut needs = [
        &setup::LINTERS[..],
        &setup::TEST_BUILDERS,
        &setup::FIXTURE_BUILDERS,
        &setup::BPF_COMPILER,
        setup::TEST_TOOLS,
    ]
    .concat();
    needs.extend(guests.into_iter().flat_map(vm::Options::needs));
    let environments = [&setup::DOTNET[..], &[setup::POWERSHELL]].concat();
    // Before the threads, of which only one may use apt.
    setup::prepare_for(&environments)?;
    let downloads = || {
        setup::environments(&environments)?;
        run(&mut line("cargo fetch --locked --quiet"))
    };
    side_by_side(downloads, || {
        setup::packages(&needs)?;
        guests.map_or(Ok(()), vm::Options::install)
    })
}

fn on_host(suite: Suite) -> Result<Job> {
    let mut command = as_root();
    command.args(harness::variables("tested")?);
    // These race the agent against processes that live for milliseconds.
    if suite.name.starts_with("processes") {
        command.args(["nice", "-n", "-15"]);
    }
    command.arg(suite.binary).current_dir(suite.package);
    Ok(Job::of_tests(&suite.name, command))
}

/// The flag would rebuild everything, so the ring's models have a folder of their own.
fn loom() -> Result<Job> {
    let mut cargo = line("cargo test --locked --package awaitscope-protocol --lib --target-dir");
    cargo.arg(target()?.join("loom"));
    cargo.env("RUSTFLAGS", "--cfg awaitscope_loom");
    Ok(Job::of_tests("loom models", cargo))
}
