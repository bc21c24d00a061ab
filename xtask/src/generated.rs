//! The built files that are checked in, so that `cargo install` needs neither clang nor .NET.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::setup;
use crate::shell::{command, line, run, target, workspace};

pub struct Generated {
    path: &'static str,
    chore: &'static str,
    /// Writes a file of the same name into a folder.
    build: fn(&Path) -> Result<()>,
}

pub const EBPF: Generated = Generated {
    path: "ebpf/obj/sampler.x86_64.o",
    chore: "build-ebpf",
    build: build_ebpf,
};

pub const BRIDGE: Generated = Generated {
    path: "dotnet/bridge/Awaitscope.Bridge.dll",
    chore: "build-bridge",
    build: build_bridge,
};

impl Generated {
    pub fn rebuild(&self) -> Result<()> {
        Ok(std::fs::write(workspace().join(self.path), self.fresh()?)?)
    }

    pub fn check(&self) -> Result<()> {
        let Self { path, chore, .. } = self;
        let same = std::fs::read(workspace().join(path))? == self.fresh()?;
        ensure!(
            same,
            "{path} is not what its sources give; run cargo xtask {chore}"
        );
        Ok(())
    }

    fn fresh(&self) -> Result<Vec<u8>> {
        let folder = target()?.join("generated");
        std::fs::create_dir_all(&folder)?;
        (self.build)(&folder)?;
        let name = self.path.rsplit('/').next().unwrap_or_default();
        Ok(std::fs::read(folder.join(name))?)
    }
}

fn build_ebpf(folder: &Path) -> Result<()> {
    setup::packages(&setup::BPF_COMPILER)?;
    let object = folder.join("sampler.x86_64.o");
    // -g gives BTF. The DWARF that comes with it is stripped, and no path of this machine is left.
    let mut clang = line(
        "clang-19 -target bpfel -mcpu=v3 -O2 -g -std=gnu17 -nostdinc -Wall -Wextra -Werror
         -fdebug-compilation-dir=. -c bpf/sampler.bpf.c -o",
    );
    run(clang.arg(&object).current_dir(workspace().join("ebpf")))?;
    run(line("llvm-strip-19 -g").arg(&object))
}

fn build_bridge(folder: &Path) -> Result<()> {
    setup::environments(&[setup::DOTNET_8])?;
    let sdk = setup::tools()?.join(setup::DOTNET_8.0).join("lib/dotnet");
    run(command("sh")
        .arg("dotnet/bridge/build.sh")
        .arg(sdk)
        .arg(folder))
}
