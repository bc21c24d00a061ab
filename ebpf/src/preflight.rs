//! Checks the machine before anything is loaded, so that an error names the real cause.

use std::path::Path;

use rustix::thread::{CapabilitySet, capabilities};

use crate::{Options, SamplerError};

pub fn check(options: &Options) -> Result<(), SamplerError> {
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return Err(SamplerError::Architecture(std::env::consts::ARCH));
    }
    check_capabilities()?;
    if !Path::new("/sys/kernel/btf/vmlinux").exists() {
        return Err(SamplerError::NoBtf);
    }
    let system = rustix::system::uname();
    let build = system.version().to_string_lossy();
    if !options.allow_unsafe_kernel && can_lock_up(&release(), &build) {
        return Err(SamplerError::UnsafeKernel(release()));
    }
    let limit = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate");
    match limit.ok().and_then(|text| text.trim().parse().ok()) {
        Some(limit) if options.frequency > limit => Err(SamplerError::Frequency {
            wanted: options.frequency,
            limit,
        }),
        _ => Ok(()),
    }
}

/// Asked only after a load has failed: vendors bring new features to old releases.
pub fn too_old() -> Option<SamplerError> {
    let old = version(&release()).is_some_and(|version| version < [5, 17, 0]);
    old.then(|| SamplerError::OldKernel(release()))
}

fn release() -> String {
    let system = rustix::system::uname();
    system.release().to_string_lossy().into_owned()
}

fn check_capabilities() -> Result<(), SamplerError> {
    let Ok(sets) = capabilities(None) else {
        return Ok(());
    };
    let has = |wanted| sets.effective.intersects(wanted | CapabilitySet::SYS_ADMIN);
    match (has(CapabilitySet::BPF), has(CapabilitySet::PERFMON)) {
        (true, true) => Ok(()),
        (true, false) => Err(SamplerError::Privilege("CAP_PERFMON")),
        (false, true) => Err(SamplerError::Privilege("CAP_BPF")),
        (false, false) => Err(SamplerError::Privilege("CAP_BPF and CAP_PERFMON")),
    }
}

/// In these kernels a read of user memory takes a lock that the interrupted code may hold.
fn can_lock_up(release: &str, build: &str) -> bool {
    // Debian's release says 6.1.0 for ever; its build string has the real version.
    let debian = build
        .split_once("Debian ")
        .and_then(|(_, rest)| version(rest));
    debian.or_else(|| version(release)).is_some_and(|version| {
        ([5, 19, 0]..[6, 1, 36]).contains(&version) || ([6, 2, 0]..[6, 3, 10]).contains(&version)
    })
}

fn version(text: &str) -> Option<[u32; 3]> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    let mut next = || numbers.next()?.ok();
    Some([next()?, next()?, next().unwrap_or(0)])
}

#[cfg(test)]
mod tests {
    use super::can_lock_up;

    #[test]
    fn only_kernels_with_the_bug_are_refused() {
        for (release, build, refused) in [
            ("5.18.19", "#1 SMP", false),
            ("5.19.0-50-generic", "#50-Ubuntu SMP", true),
            ("6.1.35", "#1 SMP", true),
            ("6.1.36", "#1 SMP", false),
            ("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)", true),
            (
                "6.1.0-37-amd64",
                "#1 SMP Debian 6.1.140-1 (2025-05-22)",
                false,
            ),
            ("6.3.9", "#1 SMP", true),
            ("6.3.10", "#1 SMP", false),
            ("unknown", "", false),
        ] {
            assert_eq!(can_lock_up(release, build), refused, "{release}");
        }
    }
}
