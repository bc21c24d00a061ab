//! The virtual machines, and what each runs.

use crate::setup::Need;

#[derive(PartialEq)]
pub struct Architecture {
    pub debian: &'static str,
    /// As GNU tools, Rust and QEMU call it.
    pub name: &'static str,
    pub emulator: Need,
    pub cross_compiler: Need,
    pub board: &'static str,
    pub console: &'static str,
}

pub const ARM64: Architecture = Architecture {
    debian: "arm64",
    name: "aarch64",
    emulator: ("qemu-system-aarch64 --version", "qemu-system-arm"),
    cross_compiler: ("aarch64-linux-gnu-g++ --version", "g++-aarch64-linux-gnu"),
    board: "virt",
    console: "ttyAMA0",
};

pub const AMD64: Architecture = Architecture {
    debian: "amd64",
    name: "x86_64",
    emulator: ("qemu-system-x86_64 --version", "qemu-system-x86"),
    cross_compiler: ("x86_64-linux-gnu-g++ --version", "g++-x86-64-linux-gnu"),
    board: "q35",
    console: "ttyS0",
};

pub const ARCHITECTURES: [&Architecture; 2] = [&AMD64, &ARM64];

/// The suite that runs under systemd. It installs a package, which only the host's agent can be packed into.
pub const SYSTEMD: &str = "systemd";

impl Architecture {
    pub fn of_host() -> &'static Self {
        if ARM64.is_foreign() { &AMD64 } else { &ARM64 }
    }

    pub fn is_foreign(&self) -> bool {
        self.name != std::env::consts::ARCH
    }

    /// The prefix of its tools, and the name of its library folders.
    pub fn gnu(&self) -> String {
        format!("{}-linux-gnu", self.name)
    }
}

pub struct Machine {
    pub name: &'static str,
    pub architecture: &'static Architecture,
    pub cpu: &'static str,
    /// A Debian package that depends on the current build of the kernel.
    pub kernel: &'static str,
    /// QEMU translates a program anew for each address that it is loaded at.
    pub has_random_addresses: bool,
    /// Those of a quick run. Parts of the names of the tests that it picks may follow a suite's name.
    quick_suites: &'static [&'static str],
    other_suites: &'static [&'static str],
}

impl Machine {
    /// Each with its filters.
    pub fn suites(&self, quick: bool) -> Vec<(&'static str, &'static str)> {
        let split = |&words: &&'static str| words.split_once(' ').unwrap_or((words, ""));
        let can_run =
            |(name, _): &(&str, &str)| *name != SYSTEMD || !self.architecture.is_foreign();
        let first = self.quick_suites.iter().map(split).filter(can_run);
        if quick {
            return first.collect();
        }
        let all = first.chain(self.other_suites.iter().map(split));
        all.map(|(name, _)| (name, "")).collect()
    }
}

/// It signs return addresses. The architected algorithm is very slow to emulate, and so is SVE.
const NEW_ARM: &str = "max,pauth-impdef=on,sve=off,sme=off";

/// The longest runs come first. Each kernel runs `ebpf/verifier` and `service`, in a quick run too.
pub static MACHINES: [Machine; 4] = [
    // The quickest to emulate, so it has the bulk of the suites.
    Machine {
        name: "arm64",
        architecture: &ARM64,
        cpu: "neoverse-n1",
        kernel: "linux-image-cloud-arm64",
        has_random_addresses: false,
        quick_suites: &[
            "ebpf/verifier",
            "service spawned_it",
            "protocol/ring",
            "coroutines the_example both_sides_of_a_fork",
        ],
        other_suites: &[
            "sdk/tokio",
            "native",
            "debug_build",
            "chains",
            "tasks",
            "waits",
            "processes",
            "jit",
            "doctor",
        ],
    },
    // What depends on signed return addresses.
    Machine {
        name: "arm64-pac",
        architecture: &ARM64,
        cpu: NEW_ARM,
        kernel: "linux-image-cloud-arm64",
        has_random_addresses: true,
        quick_suites: &[],
        other_suites: &[
            "service",
            "ebpf/host_walk",
            "sdk/unit",
            "sdk/records",
            "stacks",
            "layouts",
        ],
    },
    // What depends on the size of a page.
    Machine {
        name: "arm64-16k",
        architecture: &ARM64,
        cpu: NEW_ARM,
        kernel: "linux-image-6.12-arm64-16k",
        has_random_addresses: true,
        quick_suites: &[
            "ebpf/verifier",
            "service",
            "ebpf/host_walk",
            "sdk/records",
            "stacks",
            "layouts",
            "machine cpus",
        ],
        other_suites: &[],
    },
    // What depends on the kernel's version.
    Machine {
        name: "amd64",
        architecture: &AMD64,
        cpu: "qemu64",
        kernel: "linux-image-cloud-amd64",
        has_random_addresses: true,
        quick_suites: &[
            "ebpf/verifier",
            "service spawned_it",
            "machine",
            "systemd the_service",
        ],
        other_suites: &["native", "stacks"],
    },
];
