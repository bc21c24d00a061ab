//! Runs the benchmark on the release build.

use anyhow::Result;

use crate::shell::{announce, as_root, line, run, target};
use crate::{build, harness, setup};

pub fn measure(part: Option<&str>) -> Result<()> {
    setup::packages(&[setup::C_COMPILER, setup::PERF])?;
    if part != Some("native") {
        setup::environments(&setup::DOTNET)?;
    }
    build::release()?;
    run(&mut line("cargo build --locked --package awaitscope-bench"))?;
    announce("Measuring as root; keep the machine otherwise idle");
    run(as_root()
        .args(harness::variables("release")?)
        .arg(target()?.join("debug/awaitscope-bench"))
        .args(part))
}
