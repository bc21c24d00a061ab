//! Why sampling cannot start. Each message is one line, with the cause and the remedy.

use std::error::Error;
use std::io;

use aya::programs::ProgramError;

/// See the module's description.
#[derive(Debug, thiserror::Error)]
pub enum SamplerError {
    /// The machine is of another kind.
    #[error("sampling is not available on {0}; run awaitscope on x86_64 or aarch64")]
    Architecture(&'static str),
    /// The named capabilities are missing.
    #[error(
        "sampling needs {0}, which this process lacks; run it with sudo, or grant CAP_BPF, CAP_PERFMON, CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    )]
    Privilege(&'static str),
    /// The kernel refused although the capabilities are there.
    #[error(
        "the kernel did not permit this process to {0}; allow bpf and perf_event_open in its seccomp and security profiles, as docker run --privileged does"
    )]
    Forbidden(&'static str),
    /// Its capabilities are those of a user namespace.
    #[error(
        "the kernel does not permit sampling from inside a user namespace; run it as root of the host"
    )]
    UserNamespace,
    /// `kernel.perf_event_paranoid` has this level.
    #[error(
        "at kernel.perf_event_paranoid={0} this kernel leaves perf events to CAP_SYS_ADMIN; run it with sudo, or run sudo sysctl kernel.perf_event_paranoid=2"
    )]
    Paranoid(i32),
    /// The buffers of the clocks are past what its user may lock.
    #[error(
        "this user's other profilers hold all the memory that it may lock for perf events; grant CAP_IPC_LOCK, or raise ulimit -l"
    )]
    LockedMemory,
    /// The kernel keeps its memory from root.
    #[error(
        "the kernel is locked down for confidentiality, so BPF cannot read its tasks; boot it with lockdown=integrity"
    )]
    Lockdown,
    /// The kernel does not describe its types.
    #[error(
        "this kernel has no BTF at /sys/kernel/btf/vmlinux; boot one built with CONFIG_DEBUG_INFO_BTF=y, as those of Debian 12 and Ubuntu 22.04 are, or mount /sys in the container"
    )]
    NoBtf,
    /// The kernel is too old, or was built without something.
    #[error(
        "Linux {release} has no {feature}; boot Linux 5.17 or later, built with CONFIG_BPF_EVENTS=y"
    )]
    Missing {
        /// The kernel's release.
        release: String,
        /// What it lacks.
        feature: &'static str,
    },
    /// The kernel of this release has a known bug.
    #[error(
        "Linux {0} can lock up when BPF reads user memory; boot 6.1.36, 6.3.10 or later, or pass --allow-unsafe-kernel if your vendor has mended it"
    )]
    UnsafeKernel(String),
    /// The kernel would drop most of the samples.
    #[error(
        "{wanted} Hz is above this kernel's limit of {limit} Hz; lower -F, or run sudo sysctl kernel.perf_event_max_sample_rate={wanted}"
    )]
    Frequency {
        /// What was asked for.
        wanted: u32,
        /// What the kernel allows.
        limit: u32,
    },
    /// Anything else.
    #[error("cannot {action}: {cause}; {remedy}")]
    System {
        /// What was tried.
        action: &'static str,
        /// What came of it.
        cause: String,
        /// What may help.
        remedy: &'static str,
    },
}

impl SamplerError {
    /// For `map_err`.
    pub(crate) fn at<E: Error + 'static>(action: &'static str) -> impl Fn(E) -> Self {
        move |error| {
            let chain = || std::iter::successors(Some(&error as &dyn Error), |&e| e.source());
            let of_system = || chain().filter_map(of_system);
            if of_system().any(|error| error.kind() == io::ErrorKind::QuotaExceeded) {
                return Self::LockedMemory;
            }
            let code = of_system().find_map(io::Error::raw_os_error);
            let text = chain().last().map_or_else(String::new, ToString::to_string);
            // The verifier also refuses with EACCES, and gives its reason at the end of its log.
            let log = error.to_string();
            let (_, log) = log.split_once("Verifier output:").unwrap_or_default();
            let verdict = (log.lines().map(str::trim)).rfind(|line| !is_verifier_total(line));
            let remedy = match code {
                Some(libc::EPERM | libc::EACCES) if verdict.is_none() => {
                    return Self::Forbidden(action);
                }
                Some(libc::ENOSYS) => {
                    "boot a kernel with CONFIG_BPF_SYSCALL and CONFIG_PERF_EVENTS"
                }
                Some(libc::EMFILE) => "raise the limit on open files with ulimit -n",
                Some(libc::ENOMEM) => "raise the memory limit of this process",
                _ => "please report this, with the output of awaitscope doctor",
            };
            Self::System {
                action,
                cause: verdict.map_or(text, str::to_owned),
                remedy,
            }
        }
    }
}

fn of_system<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a io::Error> {
    match error.downcast_ref() {
        // It does not give that as its source.
        Some(ProgramError::IOError(inner)) => Some(inner),
        _ => error.downcast_ref(),
    }
}

fn is_verifier_total(line: &str) -> bool {
    let totals = ["processed ", "verification time", "stack depth"];
    line.is_empty() || totals.iter().any(|total| line.starts_with(total))
}

#[cfg(test)]
mod tests {
    use aya_obj::VerifierLog;

    use super::*;

    #[test]
    fn the_verifiers_refusal_is_not_taken_for_a_missing_permission() {
        let message = |log: &str| {
            let error = ProgramError::LoadError {
                io_error: io::Error::from_raw_os_error(libc::EACCES),
                verifier_log: VerifierLog::new(log.into()),
            };
            SamplerError::at("load")(error).to_string()
        };
        let verdict = "combined stack size of 8 calls is 544. Too large";
        for before in ["", "0: (b7) r0 = 0\n"] {
            let refused = message(&format!("{before}{verdict}\nprocessed 9098 insns\n"));
            assert!(refused.contains(verdict), "{refused}");
        }
        assert!(message("").contains("did not permit"));
    }
}
