//! Checks the machine before anything is loaded, so that an error names the real cause.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::thread::CapabilitySet;

use crate::{Feature, Options, SamplerError, timer};

/// Any of these lets a process use BPF.
pub const TO_LOAD: CapabilitySet = CapabilitySet::BPF.union(CapabilitySet::SYS_ADMIN);
/// Any of these lets it open perf events, and load programs for them.
pub const TO_SAMPLE: CapabilitySet = CapabilitySet::PERFMON.union(CapabilitySet::SYS_ADMIN);
/// The inode is a constant of the kernel.
const INITIAL_USER_NAMESPACE: u64 = 0xefff_fffd;

pub(crate) fn check(options: &Options) -> Result<(), SamplerError> {
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return Err(SamplerError::Architecture(std::env::consts::ARCH));
    }
    check_capabilities()?;
    if is_in_user_namespace() {
        return Err(SamplerError::UserNamespace);
    }
    check_btf()?;
    check_lockdown()?;
    if !options.allow_unsafe_kernel {
        check_lock_up()?;
    }
    options.frequency.map(check_rate).transpose().map(drop)
}

/// The sampler finds the kernel's fields by their names.
pub fn check_btf() -> Result<(), SamplerError> {
    let is_there = Path::new("/sys/kernel/btf/vmlinux").exists();
    is_there.then_some(()).ok_or(SamplerError::NoBtf)
}

/// Returns the mode, if the kernel shows it.
pub fn check_lockdown() -> Result<Option<String>, SamplerError> {
    let modes = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    match modes.split(['[', ']']).nth(1) {
        Some("confidentiality") => Err(SamplerError::Lockdown),
        mode => Ok(mode.map(Into::into)),
    }
}

/// The one check that goes by the version: to try it could hang the machine.
pub fn check_lock_up() -> Result<(), SamplerError> {
    let system = rustix::system::uname();
    match can_lock_up(&release(), &system.version().to_string_lossy()) {
        true => Err(SamplerError::UnsafeKernel(release())),
        false => Ok(()),
    }
}

/// Returns the highest frequency that the kernel allows, if it shows that.
pub fn check_rate(wanted: u32) -> Result<Option<u32>, SamplerError> {
    match setting("perf_event_max_sample_rate").map(i32::cast_unsigned) {
        Some(limit) if wanted > limit => Err(SamplerError::Frequency { wanted, limit }),
        limit => Ok(limit),
    }
}

/// The value of the sysctl `kernel.{name}`.
pub fn setting(name: &str) -> Option<i32> {
    let text = std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?;
    text.trim().parse().ok()
}

/// As `uname -r` prints it.
pub fn release() -> String {
    let system = rustix::system::uname();
    system.release().to_string_lossy().into_owned()
}

/// The effective ones, or all if the kernel does not say.
pub fn capabilities() -> CapabilitySet {
    rustix::thread::capabilities(None).map_or(CapabilitySet::all(), |sets| sets.effective)
}

/// Whether this process's capabilities count for less than the host's.
pub fn is_in_user_namespace() -> bool {
    std::fs::metadata("/proc/self/ns/user").is_ok_and(|it| it.ino() != INITIAL_USER_NAMESPACE)
}

/// A better cause than the `error` of a load. Vendors bring new features to old releases, so the
/// kernel is asked.
pub(crate) fn explain(error: SamplerError) -> SamplerError {
    match Feature::BpfLoop.probe() {
        Err(missing @ SamplerError::Missing { .. }) => missing,
        _ => explain_refusal(error),
    }
}

/// Debian and Ubuntu add a level to `perf_event_paranoid`, at which `CAP_PERFMON` is not enough.
pub(crate) fn explain_refusal(error: SamplerError) -> SamplerError {
    let is_admin = capabilities().contains(CapabilitySet::SYS_ADMIN);
    match (error, setting("perf_event_paranoid")) {
        (SamplerError::Forbidden(timer::OPENING), Some(level @ 3..)) if !is_admin => {
            SamplerError::Paranoid(level)
        }
        (error, _) => error,
    }
}

fn check_capabilities() -> Result<(), SamplerError> {
    match [TO_LOAD, TO_SAMPLE].map(|any| capabilities().intersects(any)) {
        [true, true] => Ok(()),
        [true, false] => Err(SamplerError::Privilege("CAP_PERFMON")),
        [false, true] => Err(SamplerError::Privilege("CAP_BPF")),
        [false, false] => Err(SamplerError::Privilege("CAP_BPF and CAP_PERFMON")),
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

pub(crate) fn version(text: &str) -> Option<[u32; 3]> {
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
