//! Runs the benchmark or the soak on the release build.

use anyhow::Result;

use crate::build::Cargo;
use crate::shell::{announce, as_root, line, run, target};
use crate::{build, harness, setup};

pub fn measure(part: Option<&str>) -> Result<()> {
    setup::packages(&[setup::C_COMPILER, setup::PERF])?;
    if matches!(
        part,
        None | Some("daemon" | "dotnet" | "dotnet-heap" | "dotnet-waits")
    ) {
        setup::environments(&setup::DOTNET)?;
    }
    if matches!(part, None | Some("page")) {
        setup::packages(&[&setup::BROWSER[..], &setup::NODE].concat())?;
        setup::node_modules()?;
    }
    if matches!(part, None | Some("kernel")) {
        install_kernel_peers()?;
    }
    if matches!(part, None | Some("tables")) {
        setup::packages(&[("/usr/bin/python3 --version", "python3")])?;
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
    start(part.as_slice())
}

pub fn soak(minutes: u32) -> Result<()> {
    setup::packages(&setup::TEST_BUILDERS)?;
    setup::environments(&setup::DOTNET)?;
    build::release()?;
    Cargo::default().programs(&["awaitscope-c", "awaitscope-scenes"])?;
    run(&mut line("cargo build --locked --package awaitscope-bench"))?;
    announce(&format!("Soaking as root for {minutes} minutes"));
    start(&["soak", &minutes.to_string()])
}

fn start(arguments: &[&str]) -> Result<()> {
    run(as_root()
        .args(harness::variables("release")?)
        .arg(target()?.join("debug/awaitscope-bench"))
        .args(arguments))
}

fn install_kernel_peers() -> Result<()> {
    setup::packages(&[("bpftrace --version", "bpftrace")])?;
    let folder = setup::tools()?.join("lightswitch");
    if folder.join("bin/lightswitch").exists() {
        return Ok(());
    }
    setup::packages(&[&setup::BPF_COMPILER[..], &setup::TEST_BUILDERS].concat())?;
    announce(&format!("Building lightswitch into {}", folder.display()));
    // Only its BPF programs are timed, and clang optimizes those in any profile.
    let mut install = line(
        r#"cargo install lightswitch@0.7.0 --locked --no-default-features --debug
           --config profile.dev.package."*".opt-level=0 --config profile.dev.debug=false --root"#,
    );
    // It calls `clang` by that name.
    let path = format!("{}:/usr/lib/llvm-19/bin", std::env::var("PATH")?);
    run(install.arg(folder).env("PATH", path))
}
