//! The capabilities of this process, one by one.

use awaitscope_ebpf::preflight;
use rustix::thread::CapabilitySet as Set;

use super::finding::{Finding, Section, Status};

struct Need {
    name: &'static str,
    /// The capability itself, and any that stands in for it.
    any_of: Set,
    is_required: bool,
    purpose: &'static str,
    loss: &'static str,
}

const NEEDS: [Need; 7] = [
    Need {
        name: "CAP_BPF",
        any_of: preflight::TO_LOAD,
        is_required: true,
        purpose: "loads the sampler",
        loss: "the sampler cannot be loaded",
    },
    Need {
        name: "CAP_PERFMON",
        any_of: preflight::TO_SAMPLE,
        is_required: true,
        purpose: "opens the CPU clock and reads stacks",
        loss: "no sample can be taken",
    },
    Need {
        name: "CAP_SYS_PTRACE",
        any_of: Set::SYS_PTRACE,
        is_required: false,
        purpose: "reads processes of other users, or with more capabilities",
        loss: "processes of other users, or with more capabilities, cannot be read in full",
    },
    Need {
        name: "CAP_DAC_READ_SEARCH",
        any_of: Set::DAC_READ_SEARCH.union(Set::DAC_OVERRIDE),
        is_required: false,
        purpose: "opens other users' rings and files",
        loss: "other users' processes get no async callers, and their private files no names",
    },
    Need {
        name: "CAP_DAC_OVERRIDE",
        any_of: Set::DAC_OVERRIDE,
        is_required: false,
        purpose: "connects to other users' .NET runtimes",
        loss: "other users' .NET processes get no managed names and no callers",
    },
    Need {
        name: "CAP_SYSLOG",
        any_of: Set::SYSLOG,
        is_required: false,
        purpose: "reads the kernel's symbols",
        loss: "kernel frames have no names, unless the kernel shows its symbols to all",
    },
    Need {
        name: "CAP_CHECKPOINT_RESTORE",
        any_of: Set::CHECKPOINT_RESTORE.union(Set::SYS_ADMIN),
        is_required: false,
        purpose: "opens libraries that were deleted or replaced while in use",
        loss: "libraries that were deleted or replaced while in use keep only their exported names",
    },
];

pub struct Privileges {
    held: Set,
    /// Its capabilities count only for what belongs to that namespace.
    pub in_user_namespace: bool,
}

impl Privileges {
    pub fn own() -> Self {
        Self {
            held: preflight::capabilities(),
            in_user_namespace: preflight::is_in_user_namespace(),
        }
    }

    /// Whether the kernel lets it use `any_of` these.
    pub fn has(&self, any_of: Set) -> bool {
        !self.in_user_namespace && self.held.intersects(any_of)
    }

    pub fn examine(&self) -> Section {
        let missing = NEEDS.iter().filter(|it| !self.held.intersects(it.any_of));
        let remedy = remedy(&missing.map(|need| need.name).collect::<Vec<_>>());
        let finding = |need: &Need| {
            let status = match need.is_required {
                true => Status::Failed,
                false => Status::Warning,
            };
            let Need { name, loss, .. } = need;
            if !self.held.intersects(need.any_of) {
                Finding::new(name, status, format_args!("missing: {loss}")).remedy(&remedy)
            } else if self.in_user_namespace {
                Finding::new(name, status, "held only inside a user namespace")
            } else if Set::from_name(&name[4..]).is_some_and(|it| self.held.contains(it)) {
                Finding::ok(name, need.purpose)
            } else {
                let purpose = need.purpose;
                Finding::ok(name, format_args!("a wider one stands in: {purpose}"))
            }
        };
        let title = format!("Privileges of user {}", rustix::process::geteuid().as_raw());
        Section::new("privileges", title, NEEDS.iter().map(finding).collect())
    }
}

/// Never `setcap`: that would let every user read or write any file through awaitscope.
fn remedy(missing: &[&str]) -> String {
    if rustix::process::geteuid().is_root() {
        let names = missing
            .iter()
            .map(|name| format!("--cap-add={}", &name[4..]));
        return format!(
            "start the container with {}, or give the service CapabilityBoundingSet={}",
            names.collect::<Vec<_>>().join(" "),
            missing.join(" ")
        );
    }
    format!(
        "run it with sudo, or give the service AmbientCapabilities={}",
        missing.join(" ")
    )
}
