//! The built files that are checked in, so that `cargo install` needs neither clang nor .NET.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell::{command, line, run, target, workspace};
use crate::{api, setup};

pub struct Generated {
    paths: &'static [&'static str],
    chore: &'static str,
    /// Writes files of the same names into a folder.
    build: fn(&Path) -> Result<()>,
}

pub const EBPF: Generated = Generated {
    paths: &["ebpf/obj/sampler.x86_64.o", "ebpf/obj/sampler.aarch64.o"],
    chore: "build-ebpf",
    build: build_ebpf,
};

pub const BRIDGE: Generated = Generated {
    paths: &["dotnet/bridge/Awaitscope.Bridge.dll"],
    chore: "build-bridge",
    build: build_bridge,
};

/// Not for a build: a change to it is one that programs may notice.
pub const API: Generated = Generated {
    paths: &["sdk/api.txt"],
    chore: "list-api",
    build: api::write,
};

impl Generated {
    pub fn rebuild(&self) -> Result<()> {
        for (path, bytes) in self.fresh()? {
            std::fs::write(workspace().join(path), bytes)?;
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        for (path, bytes) in self.fresh()? {
            ensure!(
                std::fs::read(workspace().join(path))? == bytes,
                "{path} is not what its sources give; run cargo xtask {}",
                self.chore
            );
        }
        Ok(())
    }

    fn fresh(&self) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let folder = target()?.join("generated");
        std::fs::create_dir_all(&folder)?;
        (self.build)(&folder)?;
        let read = |&path: &&'static str| {
            let name = path.rsplit('/').next().unwrap_or_default();
            Ok((path, std::fs::read(folder.join(name))?))
        };
        self.paths.iter().map(read).collect()
    }
}

fn build_ebpf(folder: &Path) -> Result<()> {
    setup::packages(&setup::BPF_COMPILER)?;
    for architecture in ["x86_64", "aarch64"] {
        let object = folder.join(format!("sampler.{architecture}.o"));
        // -g gives BTF. The DWARF that comes with it is stripped, and no path of this machine is left.
        let mut clang = line(&format!(
            "clang-19 -target bpfel -mcpu=v3 -O2 -g -std=gnu17 -nostdinc -Wall -Wextra -Werror
             -fdebug-compilation-dir=. -Ibpf/{architecture} -c bpf/sampler.bpf.c -o"
        ));
        run(clang.arg(&object).current_dir(workspace().join("ebpf")))?;
        run(line("llvm-strip-19 -g").arg(&object))?;
    }
    Ok(())
}

fn build_bridge(folder: &Path) -> Result<()> {
    setup::environments(&[setup::DOTNET_8])?;
    let sdk = setup::tools()?.join(setup::DOTNET_8.0).join("lib/dotnet");
    run(command("sh")
        .arg("dotnet/bridge/build.sh")
        .arg(sdk)
        .arg(folder))
}
