//! Runs the targets of `fuzz/` under libFuzzer, each for an amount of CPU time.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::setup;
use crate::shell::{announce, command, line, output, run, succeeds, target, workspace};

const CARGO_FUZZ: &str = "cargo-fuzz@0.13.2";
/// Its code is unsafe. The others run several times faster without a sanitizer.
const WITH_SANITIZER: [&str; 1] = ["ring"];
/// The others build much sooner without the agent.
const WITH_AGENT: [&str; 2] = ["capture", "small_formats"];
/// A capture's block, an embedded PDB and a bundled file may each unpack to 256 MB.
const LIMITS: [&str; 3] = ["-timeout=20", "-malloc_limit_mb=512", "-rss_limit_mb=1024"];
/// How libFuzzer ends after SIGINT.
const INTERRUPTED: i32 = 72;
/// The unit of the times in `/proc`.
const TICKS_PER_SECOND: u64 = 100;

#[derive(clap::Args)]
pub struct Options {
    /// As in fuzz/targets [default: all]
    targets: Vec<String>,
    /// CPU time for each
    #[arg(long, default_value_t = 10.0)]
    minutes: f64,
}

struct Run {
    seconds: u64,
    is_clean: bool,
    log: PathBuf,
}

pub fn chore(options: &Options) -> Result<()> {
    let names = chosen(&options.targets)?;
    ensure!(options.minutes > 0.0, "--minutes must be more than 0");
    install()?;
    let mut table = vec![row(
        [
            "target",
            "CPU seconds",
            "inputs",
            "edges: at first",
            "at the end",
        ],
        "",
    )];
    let mut is_clean = true;
    for name in &names {
        announce(&format!("Building {name}"));
        let program = build(name)?;
        announce(&format!(
            "Fuzzing {name} for {} minutes of CPU time",
            options.minutes
        ));
        let run = fuzz(name, &program, (options.minutes * 60.0) as u64)?;
        is_clean &= run.is_clean;
        table.push(run.row(name)?);
    }
    println!("{}", table.join("\n"));
    ensure!(
        is_clean,
        "a target has failed; its log names the input, which its program takes as an argument"
    );
    Ok(())
}

fn chosen(wanted: &[String]) -> Result<Vec<String>> {
    let files = fs::read_dir(workspace().join("fuzz/targets"))?;
    let mut all = Vec::from_iter(
        files.filter_map(|it| Some(it.ok()?.path().file_stem()?.to_str()?.to_owned())),
    );
    all.sort();
    for name in wanted {
        ensure!(
            all.contains(name),
            "there is no target {name}; choose among {}",
            all.join(", ")
        );
    }
    Ok(if wanted.is_empty() {
        all
    } else {
        wanted.into()
    })
}

/// The seeds are built with C, C++ and C# compilers.
fn install() -> Result<()> {
    setup::packages(&[&setup::BPF_COMPILER[..], &setup::FIXTURE_BUILDERS].concat())?;
    setup::environments(&setup::DOTNET)?;
    if !succeeds("rustup run nightly rustc --version") {
        announce("Installing with rustup: nightly");
        run(&mut line(
            "rustup toolchain install nightly --profile minimal",
        ))?;
    }
    if !succeeds("cargo fuzz --version") {
        announce(&format!("Installing with cargo: {CARGO_FUZZ}"));
        run(line("cargo install --locked").arg(CARGO_FUZZ))?;
    }
    Ok(())
}

fn build(name: &str) -> Result<PathBuf> {
    let sanitizer = if WITH_SANITIZER.contains(&name) {
        "address"
    } else {
        "none"
    };
    let folder = target()?.join("fuzz").join(sanitizer);
    let triple = output(&mut line("rustup run nightly rustc --print host-tuple"))?;
    let mut cargo =
        line("rustup run nightly cargo fuzz build --codegen-units 16 --features libfuzzer");
    cargo.args((!WITH_AGENT.contains(&name)).then_some("--no-default-features"));
    cargo.args([name, "--sanitizer", sanitizer, "--target", triple.trim()]);
    // Its `.cargo` says what is optimized.
    run(cargo
        .arg("--target-dir")
        .arg(&folder)
        .current_dir(workspace().join("fuzz")))?;
    Ok(folder.join(triple.trim()).join("release").join(name))
}

/// libFuzzer's own limit is on the wall time, which says little on a busy machine.
fn fuzz(name: &str, program: &Path, wanted_seconds: u64) -> Result<Run> {
    let [corpus, found] = ["corpus", "found"].map(|it| Path::new("fuzz").join(it).join(name));
    let (corpus, found) = (target()?.join(corpus), target()?.join(found));
    [&corpus, &found]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    let log = found.join("log");
    let mut fuzzer = command(program);
    fuzzer.arg(&corpus).args(LIMITS).arg("-print_final_stats=1");
    fuzzer.arg(format!("-artifact_prefix={}/", found.display()));
    fuzzer
        .env("AWAITSCOPE_FUZZ_CORPUS", &corpus)
        .env("AWAITSCOPE_TOOLS", setup::tools()?);
    let mut fuzzer = fuzzer.stderr(File::create(&log)?).spawn()?;
    let mut seconds = 0;
    while fuzzer.try_wait()?.is_none() {
        seconds = cpu_seconds(fuzzer.id())?;
        if seconds >= wanted_seconds.max(1) {
            kill_process(Pid::from_child(&fuzzer), Signal::INT)?;
            break;
        }
        std::thread::sleep(Duration::from_millis(500));
    }
    let is_clean = fuzzer.wait()?.code() == Some(INTERRUPTED);
    Ok(Run {
        seconds,
        is_clean,
        log,
    })
}

/// Fields 14 and 15 of proc_pid_stat(5).
fn cpu_seconds(pid: u32) -> Result<u64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(')').context("/proc has no times")?;
    let times = after_name.split_whitespace().skip(14 - 3).take(2);
    Ok(times.map(str::parse::<u64>).sum::<Result<u64, _>>()? / TICKS_PER_SECOND)
}

impl Run {
    fn row(&self, name: &str) -> Result<String> {
        let log = String::from_utf8_lossy(&fs::read(&self.log)?).into_owned();
        let last_after = |label: &str| {
            let (_, rest) = log.rsplit_once(label).unwrap_or_default();
            rest.split_whitespace().next().unwrap_or("-")
        };
        let [inputs, first, last] =
            ["number_of_executed_units:", "INITED cov:", " cov:"].map(last_after);
        let failure = (!self.is_clean).then(|| format!("failed: see {}", self.log.display()));
        Ok(row(
            [name, &self.seconds.to_string(), inputs, first, last],
            &failure.unwrap_or_default(),
        ))
    }
}

fn row([name, seconds, inputs, first, last]: [&str; 5], remark: &str) -> String {
    format!("{name:15}{seconds:>12}{inputs:>12}{first:>17}{last:>12}  {remark}")
}
