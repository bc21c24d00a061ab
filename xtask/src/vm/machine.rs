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

/// The architected algorithm for pointer authentication is very slow to emulate, and so is SVE.
pub const ARM64: Architecture = Architecture {
    debian: "arm64",
    name: "aarch64",
    emulator: ("qemu-system-aarch64 --version", "qemu-system-arm"),
    cross_compiler: ("aarch64-linux-gnu-g++ --version", "g++-aarch64-linux-gnu"),
    board: "-machine virt -cpu max,pauth-impdef=on,sve=off,sme=off",
    console: "ttyAMA0",
};

pub const AMD64: Architecture = Architecture {
    debian: "amd64",
    name: "x86_64",
    emulator: ("qemu-system-x86_64 --version", "qemu-system-x86"),
    cross_compiler: ("x86_64-linux-gnu-g++ --version", "g++-x86-64-linux-gnu"),
    board: "-machine q35 -cpu qemu64",
    console: "ttyS0",
};

impl Architecture {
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
    /// A Debian package that depends on the current build of the kernel.
    pub kernel: &'static str,
    own_suites: &'static [&'static str],
}

const EVERYWHERE: [&str; 2] = ["ebpf/verifier", "service"];

pub static MACHINES: [Machine; 3] = [
    // All that a guest can run, since no other test runs this architecture.
    Machine {
        name: "arm64",
        architecture: &ARM64,
        kernel: "linux-image-cloud-arm64",
        own_suites: &[
            "ebpf/host_walk",
            "protocol/ring",
            "sdk/unit",
            "sdk/records",
            "sdk/tokio",
            "native",
            "chains",
            "tasks",
            "coroutines",
            "layouts",
            "processes",
            "jit",
            "doctor",
        ],
    },
    // What depends on the size of a page.
    Machine {
        name: "arm64-16k",
        architecture: &ARM64,
        kernel: "linux-image-6.12-arm64-16k",
        own_suites: &["sdk/records", "layouts", "machine"],
    },
    // What depends on the kernel's version.
    Machine {
        name: "amd64",
        architecture: &AMD64,
        kernel: "linux-image-cloud-amd64",
        own_suites: &["native", "machine"],
    },
];

impl Machine {
    pub fn suites(&self) -> Vec<&'static str> {
        [&EVERYWHERE, self.own_suites].concat()
    }
}
