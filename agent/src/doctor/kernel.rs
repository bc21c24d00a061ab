//! What the kernel can do and allows. Features are tried, not told from the version.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use anyhow::{Result, bail};
use awaitscope_ebpf::preflight::{self, TO_LOAD, TO_SAMPLE};
use awaitscope_ebpf::{Event, Feature, Options, Pid, Sampler, SamplerError, Watch};
use awaitscope_proc::{Proc, thread_cpu_time};
use rustix::thread::CapabilitySet;

use super::finding::{Finding, Section, Status};
use super::privileges::Privileges;
use crate::cli::DEFAULT_FREQUENCY;
use crate::target;

/// Of CPU time: about 300 samples.
const PATIENCE: Duration = Duration::from_secs(3);

pub fn examine(privileges: &Privileges, allow_unsafe_kernel: bool) -> Section {
    let may_load = privileges.has(TO_LOAD);
    let may_sample = may_load && privileges.has(TO_SAMPLE);
    let mut checks = vec![Finding::required(
        "BTF",
        preflight::check_btf().map(|()| "the kernel describes its types"),
    )];
    let needs = [
        (Feature::BpfCall, may_load),
        (Feature::RingBuffer, may_load),
        (Feature::MappableArray, may_load),
        (Feature::BpfLoop, may_sample),
        (Feature::RawTracepoint, may_sample),
        (Feature::CpuClock, privileges.has(TO_SAMPLE)),
    ];
    checks.extend(needs.map(|(feature, may_try)| match feature.probe() {
        Err(_) if !may_try => Finding::unknown(feature.name(), "without the privileges below"),
        tried => Finding::required(feature.name(), tried.map(|()| "works")),
    }));
    checks.extend([
        lock_up(allow_unsafe_kernel),
        Finding::required("lockdown", preflight::check_lockdown().map(lockdown)),
        paranoia(privileges),
        sample_rate(),
        kernel_symbols(),
        seccomp(),
        match privileges.in_user_namespace {
            true => Finding::of_error(
                "user namespace",
                Status::Failed,
                SamplerError::UserNamespace,
            ),
            false => Finding::ok("user namespace", "the host's"),
        },
        Finding::required(
            "/proc",
            target::check_proc().map(|()| "shows this PID namespace"),
        ),
    ]);
    let has_failed = checks.iter().any(|it| it.status == Status::Failed);
    checks.push(match may_sample && !has_failed {
        true => Finding::required("sampler", sample_self(allow_unsafe_kernel)),
        false => Finding::unknown("sampler", "until what has failed is mended"),
    });
    checks.push(match may_sample && !has_failed {
        true => super::switches::examine(allow_unsafe_kernel),
        false => Finding::unknown(super::switches::NAME, "until what has failed is mended"),
    });
    let title = format!(
        "Linux {} on {}",
        preflight::release(),
        std::env::consts::ARCH
    );
    Section::new("kernel", title, checks)
}

fn lock_up(is_allowed: bool) -> Finding {
    let name = "lock-up bug";
    match preflight::check_lock_up() {
        Err(error) if is_allowed => Finding::of_error(name, Status::Warning, error),
        checked => Finding::required(name, checked.map(|()| "not in this release")),
    }
}

fn lockdown(mode: Option<String>) -> String {
    match mode {
        Some(mode) => format!("{mode}, which allows BPF"),
        None => "not shown here, so the sampler's own check decides".into(),
    }
}

fn paranoia(privileges: &Privileges) -> Finding {
    let name = "perf_event_paranoid";
    match preflight::setting(name) {
        None => Finding::unknown(name, "without /proc/sys"),
        Some(level) if level <= 2 => {
            Finding::ok(name, format_args!("{level}, which CAP_PERFMON overrides"))
        }
        Some(level) if privileges.has(CapabilitySet::SYS_ADMIN) => {
            Finding::ok(name, format_args!("{level}, which CAP_SYS_ADMIN overrides"))
        }
        Some(level) if Feature::CpuClock.probe().is_ok() => Finding::ok(
            name,
            format_args!("{level}, and no obstacle on this kernel"),
        ),
        Some(level) => Finding::of_error(name, Status::Warning, SamplerError::Paranoid(level)),
    }
}

fn sample_rate() -> Finding {
    let name = "max sample rate";
    match preflight::check_rate(DEFAULT_FREQUENCY) {
        Ok(Some(limit)) => Finding::ok(name, format_args!("-F may be up to {limit}")),
        Ok(None) => Finding::unknown(name, "without /proc/sys"),
        Err(error) => Finding::of_error(name, Status::Failed, error),
    }
}

fn kernel_symbols() -> Finding {
    let (name, level) = ("kptr_restrict", preflight::setting("kptr_restrict"));
    let (Ok(symbols), Some(level)) = (std::fs::File::open("/proc/kallsyms"), level) else {
        return Finding::unknown(name, "without /proc/kallsyms");
    };
    let mut lines = BufReader::new(symbols).lines().map_while(Result::ok);
    let function = lines.find(|line| line.contains(" T "));
    if function.is_some_and(|line| !line.starts_with("0000000000000000")) {
        return Finding::ok(name, format_args!("{level}, and kernel frames have names"));
    }
    let hidden = Finding::warning(
        name,
        format_args!("{level}, and kernel frames have no names"),
    );
    hidden.remedy(match level {
        ..=1 => "run it with sudo, or grant CAP_SYSLOG",
        _ => "sudo sysctl kernel.kptr_restrict=1, and run it with sudo or CAP_SYSLOG",
    })
}

/// What a filter refuses shows in the features.
fn seccomp() -> Finding {
    let status = std::fs::read("/proc/self/status").map(awaitscope_proc::Status::from);
    match status.map(|status| status.numbers("Seccomp").pop()) {
        Ok(Some(1..)) => Finding::ok(
            "seccomp",
            "a filter is on, and the checks above ran under it",
        ),
        Ok(_) => Finding::ok("seccomp", "no filter"),
        Err(_) => Finding::unknown("seccomp", "without /proc"),
    }
}

fn sample_self(allow_unsafe_kernel: bool) -> Result<&'static str> {
    let (mut sampler, _) = Sampler::load(&Options {
        frequency: Some(DEFAULT_FREQUENCY),
        switches: false,
        allow_unsafe_kernel,
    })?;
    sampler.watch(Pid(Proc::own().0), Watch::Process)?;
    sampler.start()?;
    let deadline = thread_cpu_time() + PATIENCE;
    while thread_cpu_time() < deadline {
        if (sampler.drain().iter()).any(|event| matches!(event, Event::Sample(_))) {
            return Ok("loads, and took a sample of this process");
        }
    }
    bail!("it loads, but takes no samples; please report this, with the output of uname -a")
}
