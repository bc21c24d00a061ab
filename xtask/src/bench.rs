//! Runs the benchmark on the release build.

use anyhow::Result;

use crate::build::Cargo;
use crate::shell::{announce, as_root, line, run, target};
use crate::{build, harness, setup};

pub fn measure(part: Option<&str>) -> Result<()> {
    setup::packages(&[setup::C_COMPILER, setup::PERF])?;
    if matches!(part, None | Some("daemon" | "dotnet" | "dotnet-waits")) {
        setup::environments(&setup::DOTNET)?;
    }
    if matches!(part, None | Some("page")) {
        setup::packages(&[&setup::BROWSER[..], &setup::NODE].concat())?;
        setup::node_modules()?;
    }
    build::release()?;
    if matches!(part, None | Some("symbols")) {
        setup::packages(&[
            ("llvm-symbolizer-19 --version", "llvm-19"),
            ("ld.lld-19 --version", "lld-19"),
        ])?;
        let peers = "--package awaitscope-bench-symbolize --features peers";
        run(Cargo::default()
            .command("build", "release")
            .args(peers.split(' ')))?;
    }
    run(&mut line("cargo build --locked --package awaitscope-bench"))?;
    if matches!(part, None | Some("polls")) {
        setup::packages(&[("valgrind --version", "valgrind")])?;
    }
    if matches!(part, None | Some("polls" | "records" | "tasks")) {
        let polls = "--package awaitscope-bench --bin polls --bin records --features peer";
        run(Cargo::default()
            .command("build", "service")
            .args(polls.split(' ')))?;
    }
    announce("Measuring as root; keep the machine otherwise idle");
    run(as_root()
        .args(harness::variables("release")?)
        .arg(target()?.join("debug/awaitscope-bench"))
        .args(part))
}
