//! The tests. They load BPF, so they run as root; cargo itself never does.

use anyhow::Result;

use crate::build::{Cargo, IN_GUESTS_ONLY, Suite};
use crate::jobs::{self, Job, side_by_side};
use crate::shell::{announce, as_root, is_root, line, run, target};
use crate::timing::step;
use crate::{dist, harness, lint, setup, vm};

/// These start first. They use every core, so what runs in the background is still building then.
const BUSY: [&str; 2] = ["dotnet", "symbolizer/elf"];

pub fn all(host_alone: bool) -> Result<()> {
    let guests = (!host_alone).then(vm::Options::quick);
    let cargo = Cargo {
        lints: !host_alone,
        ..Cargo::default()
    };
    setup::packages(&setup::TEST_BUILDERS)?;
    if cargo.lints {
        setup::rust_linters()?;
        lint::formatting()?;
    }
    let mut suites = step("Installing what is missing, and building", || {
        side_by_side(
            || install(guests.as_ref()),
            || cargo.with_programs(|| cargo.all_suites()),
        )
    })?;
    dist::trial()?;
    // The builds lint all other Rust, that for the guests on the other architecture.
    if cargo.lints {
        side_by_side(lint::sdk_variants, lint::all_but_rust)?;
    }
    suites.retain(|suite| !IN_GUESTS_ONLY.contains(&&*suite.name));
    suites.sort_by_key(|suite| !BUSY.iter().any(|busy| suite.name.starts_with(busy)));
    let suites = suites.into_iter().map(on_host).collect::<Result<_>>()?;
    let mut examples = cargo.tested("test");
    examples.arg("--doc");
    let untimed = vec![loom()?, Job::of_tests("doc examples", examples)];

    // Agents race their targets, so a suite has the cores to itself. The rest gets what it leaves.
    let background = || {
        jobs::give_way()?;
        let untimed = || jobs::run_all(untimed, 1);
        side_by_side(untimed, || guests.map_or(Ok(()), |_| vm::quick_run()))
    };
    step("Running the tests as root", || {
        // Jobs cannot ask for a password.
        run(as_root().arg("true"))?;
        side_by_side(background, || jobs::run_all(suites, 1))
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
    cargo.with_programs(|| cargo.suites(&[]))?;
    dist::trial().map(drop)
}

fn install(guests: Option<&vm::Options>) -> Result<()> {
    let mut needs = [
        &setup::LINTERS[..],
        &setup::TEST_BUILDERS,
        &setup::FIXTURE_BUILDERS,
        &setup::BPF_COMPILER,
        &setup::NODE,
        &setup::BROWSER,
        &dist::PACKERS,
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
        setup::pyroscope_definitions()?;
        setup::node_modules()?;
        setup::otlp_reader()?;
        setup::kubernetes_schemas()?;
        guests.map_or(Ok(()), vm::Options::install)
    })
}

fn on_host(suite: Suite) -> Result<Job> {
    let mut command = as_root();
    command.args(harness::variables("tested")?);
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
