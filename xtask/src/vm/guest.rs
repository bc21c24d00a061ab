//! One boot of a machine.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::debian::Debian;
use super::machine::{Machine, SYSTEMD};
use super::{Options, console};
use crate::build::Suite;
use crate::jobs::Job;
use crate::shell::{command, run, script, target};

/// No test takes this long, even with only the CPU time that the host's suites leave.
const PATIENCE: Duration = Duration::from_secs(600);

/// An oops ends the guest. The plan brings up the second CPU. Mitigations would only slow the emulation.
const KERNEL_OPTIONS: &str = "quiet oops=panic panic=-1 mitigations=off tsc=reliable maxcpus=1";

/// A guest's clock counts instructions, 4 ns each, and skips idle time. So a busy host costs it no
/// samples, and its interrupts can land on any instruction.
const OWN_CLOCK: &str = "shift=2,sleep=off";

/// With that clock the CPUs take turns, and a busy one can stall the other for 100 ms. Suites that
/// would take this for a slow agent run with the second CPU offline.
const ON_TWO_CPUS: [&str; 6] = [
    "ebpf/verifier",
    "machine",
    "protocol/ring",
    "sdk/records",
    "sdk/tokio",
    "sdk/unit",
];

/// What was built for an architecture.
#[derive(Default)]
pub struct Built {
    pub programs: Vec<PathBuf>,
    pub fixtures: Option<PathBuf>,
    /// The Debian package of the agent.
    pub package: Option<PathBuf>,
    pub suites: Vec<Suite>,
}

pub fn job(machine: &Machine, built: &Built, options: &Options) -> Result<Job> {
    let architecture = machine.architecture;
    let debian = Debian::of(architecture)?;
    let folder = target()?.join("vm").join(machine.name);
    let _ = fs::remove_dir_all(&folder);
    let steps = stage(&folder.join("files"), machine, built, options)?;

    // The kernel unpacks one archive after another.
    let image = folder.join("initramfs");
    fs::copy(debian.root(), &image)?;
    let mut archives = File::options().append(true).open(&image)?;
    if steps.iter().any(|step| step == SYSTEMD) {
        std::io::copy(&mut File::open(debian.systemd())?, &mut archives)?;
    }
    let pack = "find -L . | cpio --quiet --create --dereference --format=newc --owner=0:0";
    run(script(pack)
        .current_dir(folder.join("files"))
        .stdout(archives))?;

    let mut qemu = command(format!("qemu-system-{}", architecture.name));
    let common = "-accel tcg -smp 2 -m 2048 -nodefaults -display none -serial stdio -no-reboot";
    qemu.args(["-machine", architecture.board, "-cpu", machine.cpu]);
    qemu.args(common.split(' '));
    if !options.real_time {
        qemu.args(["-icount", OWN_CLOCK]);
    }
    qemu.arg("-kernel").arg(debian.kernel(machine));
    qemu.arg("-initrd").arg(image).arg("-append");
    let fixed = if machine.has_random_addresses {
        ""
    } else {
        "norandmaps"
    };
    qemu.arg(format!(
        "console={} {KERNEL_OPTIONS} {fixed}",
        architecture.console
    ));

    let (is_script, is_filtered) = (options.shell.is_some(), !options.arguments.is_empty());
    let judge = move |console: &str| {
        let counts = console::tests_passed(console, &steps)?;
        let total: usize = counts.iter().sum();
        ensure!(is_script || total > 0, "no test ran");
        for (step, count) in steps.iter().zip(counts) {
            ensure!(is_script || is_filtered || count > 0, "{step} ran no test");
        }
        Ok(format!("{total} passed"))
    };
    Ok(Job {
        name: format!("vm/{}", machine.name),
        command: qemu,
        patience: Some(PATIENCE),
        judge: Box::new(judge),
    })
}

/// Lays out what the guest has beside Debian's files. Returns the names of its steps.
fn stage(root: &Path, machine: &Machine, built: &Built, options: &Options) -> Result<Vec<String>> {
    let (programs, suites) = (root.join("opt/programs"), root.join("opt/suites"));
    fs::create_dir_all(&programs)?;
    fs::create_dir_all(&suites)?;
    for program in &built.programs {
        let name = program.file_name().unwrap_or_default();
        symlink(program, programs.join(name))?;
    }
    for (source, name) in [
        (&built.fixtures, "fixtures"),
        (&built.package, "awaitscope.deb"),
    ] {
        if let Some(source) = source {
            symlink(source, root.join("opt").join(name))?;
        }
    }
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;

    let arguments: Vec<_> = options.arguments.iter().map(|word| quote(word)).collect();
    let mut steps = Vec::new();
    for (name, filters) in options.suites_of(machine) {
        let suite = built.suites.iter().find(|suite| suite.name == name);
        let suite = suite.with_context(|| format!("there is no suite {name}"))?;
        let file = name.replace('/', "-");
        symlink(&suite.binary, suites.join(&file))?;
        let call = format!(
            "/opt/suites/{file} --color=never {filters} {}",
            arguments.join(" ")
        );
        steps.push((name, format!("env RUST_TEST_THREADS=1 {call}")));
    }
    if let Some(shell) = &options.shell {
        steps = vec![("script", format!("sh -c {}", quote(shell)))];
    }
    let plan = |under_systemd: bool| {
        let steps = steps.iter().filter(|it| (it.0 == SYSTEMD) == under_systemd);
        let lines = steps.map(|(name, call)| {
            let online = u8::from(options.real_time || ON_TWO_CPUS.contains(name));
            format!("second_cpu {online}\nstep {name} {call}\n")
        });
        lines.collect::<String>()
    };
    fs::write(root.join("opt/plan"), plan(false))?;
    fs::write(root.join("opt/plan-under-systemd"), plan(true))?;
    fs::write(root.join("opt/systemd.sh"), include_str!("systemd.sh"))?;
    Ok(steps.into_iter().map(|(name, _)| name.into()).collect())
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
