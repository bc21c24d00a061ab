//! Runs suites on Debian's kernels, in QEMU.

mod console;
mod cross;
mod debian;
mod guest;
mod machine;

use std::path::Path;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use self::debian::Debian;
use self::guest::Built;
use self::machine::{AMD64, ARM64, MACHINES, Machine, SYSTEMD};
pub use self::machine::{ARCHITECTURES, Architecture};
use crate::build::{Cargo, PROGRAMS};
use crate::dist;
use crate::jobs::{self, Job, side_by_side};
use crate::setup::{self, Need};
use crate::shell::{command, line, run, target};
use crate::timing::step;

/// No quick suite records the others.
const QUICK_PROGRAMS: [&str; 2] = ["awaitscope-c", "awaitscope-example"];

/// The default is every machine, with its own suites.
#[derive(clap::Args, Default)]
pub struct Options {
    /// Only this machine; may be repeated
    #[arg(short, long = "machine", value_name = "NAME")]
    #[arg(value_parser = PossibleValuesParser::new(MACHINES.iter().map(|machine| machine.name)))]
    machines: Vec<String>,
    /// This suite in place of a machine's own, such as service or sdk/tokio; may be repeated
    #[arg(short, long = "suite", value_name = "NAME")]
    suites: Vec<String>,
    /// Only what the test chore runs
    #[arg(long, conflicts_with_all = ["suites", "shell"])]
    quick: bool,
    /// Run this script in place of the suites
    #[arg(long, value_name = "SCRIPT", conflicts_with = "arguments")]
    shell: Option<String>,
    /// Run both CPUs at once, on the host's clock; tests then need an idle host
    #[arg(long)]
    real_time: bool,
    /// Build, but boot nothing
    #[arg(long)]
    no_run: bool,
    /// For each suite: parts of the names of tests, and options such as --nocapture
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub fn chore(options: &Options) -> Result<()> {
    step("Installing what is missing", || {
        setup::packages(&options.needs())?;
        options.install()
    })?;
    let jobs = options.build()?;
    if options.no_run {
        return Ok(());
    }
    let width = if options.real_time { 1 } else { jobs::cores() };
    step("Running the guests", || jobs::run_all(jobs, width))
}

/// In a process of its own, whose CPU times are not mixed with those of what runs beside it.
pub fn quick_run() -> Result<()> {
    run(command(std::env::current_exe()?).args(["vm", "--quick"]))
}

/// For the architecture that the host is not.
pub fn foreign_cargo() -> Result<Cargo> {
    cargo_for(if ARM64.is_foreign() { &ARM64 } else { &AMD64 })
}

/// With all that it needs to build for `architecture`.
pub fn cargo_for(architecture: &'static Architecture) -> Result<Cargo> {
    if architecture.is_foreign() {
        setup::packages(&[architecture.cross_compiler])?;
        cross::install(architecture)?;
    }
    cross::cargo(architecture)
}

/// Runs `script` in a guest that has `agent`, and nothing else of this project.
pub fn run_script(architecture: &Architecture, agent: &Path, script: &str) -> Result<()> {
    let options = Options {
        machines: vec![architecture.debian.into()],
        shell: Some(script.into()),
        ..Options::default()
    };
    setup::packages(&options.needs())?;
    options.install()?;
    let built = Built {
        programs: vec![agent.into()],
        ..Built::default()
    };
    let machines = options.groups().into_iter().flat_map(|group| group.1);
    let jobs = machines.map(|machine| guest::job(machine, &built, &options));
    jobs::run_all(jobs.collect::<Result<_>>()?, 1)
}

impl Options {
    /// What fits beside the host's tests in half an hour on two cores.
    pub fn quick() -> Self {
        Self {
            quick: true,
            ..Self::default()
        }
    }

    /// The chosen machines, by their architecture.
    fn groups(&self) -> Vec<(&'static Architecture, Vec<&'static Machine>)> {
        let is_chosen = |machine: &&Machine| {
            let is_named = self.machines.iter().any(|name| name == machine.name);
            (is_named || self.machines.is_empty()) && !machine.suites(self.quick).is_empty()
        };
        let chosen: Vec<_> = MACHINES.iter().filter(is_chosen).collect();
        let groups = chosen.chunk_by(|one, other| one.architecture == other.architecture);
        groups
            .map(|group| (group[0].architecture, group.to_vec()))
            .collect()
    }

    /// Each with its filters.
    fn suites_of(&self, machine: &Machine) -> Vec<(&str, &str)> {
        if self.suites.is_empty() && self.shell.is_none() {
            return machine.suites(self.quick);
        }
        self.suites.iter().map(|name| (&**name, "")).collect()
    }

    pub fn needs(&self) -> Vec<Need> {
        let mut needs = [&setup::TEST_BUILDERS[..], &setup::FIXTURE_BUILDERS].concat();
        needs.push(("cpio --version", "cpio"));
        needs.extend(dist::PACKERS);
        for (architecture, _) in self.groups() {
            needs.push(architecture.emulator);
            needs.extend(
                architecture
                    .is_foreign()
                    .then_some(architecture.cross_compiler),
            );
        }
        needs
    }

    /// All but the host's packages.
    pub fn install(&self) -> Result<()> {
        for (architecture, machines) in self.groups() {
            let mut debian = Debian::of(architecture)?;
            debian.install(&machines)?;
            let mut suites = machines.iter().flat_map(|machine| self.suites_of(machine));
            if suites.any(|(name, _)| name == SYSTEMD) {
                debian.install_systemd()?;
            }
            cross::install(architecture)?;
        }
        Ok(())
    }

    /// A job for each machine.
    fn build(&self) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for (architecture, machines) in self.groups() {
            let suites = machines.iter().flat_map(|machine| self.suites_of(machine));
            let suites: Vec<_> = suites.map(|(name, _)| name).collect();
            let name = format!("Building for the {} guests", architecture.debian);
            step(&name, || {
                let built = build(architecture, &suites, self.quick)?;
                for machine in &machines {
                    jobs.push(guest::job(machine, &built, self)?);
                }
                Ok(())
            })?;
        }
        Ok(jobs)
    }
}

fn build(architecture: &'static Architecture, suites: &[&str], quick: bool) -> Result<Built> {
    let needs_package = suites.contains(&SYSTEMD);
    ensure!(
        !needs_package || !architecture.is_foreign(),
        "the suite {SYSTEMD} runs only on this machine's architecture; add -m {}",
        Architecture::of_host().debian
    );
    let mut cargo = cross::cargo(architecture)?;
    cargo.lints = quick;
    let mut packages = &PROGRAMS[..];
    if quick && architecture.is_foreign() {
        packages = &QUICK_PROGRAMS;
        // It takes half of the time of building the programs.
        (cargo.variables).push(("CARGO_PROFILE_SERVICE_LTO".into(), "off".into()));
    }
    let suites = side_by_side(|| cargo.programs(packages), || cargo.suites(suites))?;
    let service = cargo.folder("service")?;
    let names = ["shop", "shop-load", "scenes", "layers"].map(|name| service.join(name));
    let mut programs = Vec::from_iter(names.into_iter().filter(|path| path.exists()));
    programs.push(cargo.folder("tested")?.join("awaitscope"));

    let fixtures = target()?.join(format!("vm/fixtures-{}", architecture.debian));
    std::fs::create_dir_all(&fixtures)?;
    let specs = Debian::of(architecture)?.musl_specs();
    run(line("make --silent --directory=tests/c guest").args([
        format!("--jobs={}", jobs::cores()),
        format!("OUT={}", fixtures.display()),
        format!("SDK={}", service.display()),
        format!("CROSS={}-", architecture.gnu()),
        format!("MUSL_SPECS={}", specs.display()),
    ]))?;
    Ok(Built {
        programs,
        fixtures: Some(fixtures),
        package: needs_package.then(dist::trial).transpose()?,
        suites,
    })
}
