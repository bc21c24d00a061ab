//! The tests and the benchmark. Both load BPF, so they run as root; cargo itself never does.

use anyhow::Result;

use crate::shell::{announce, as_root, is_root, line, run, target};
use crate::{build, lint, setup};

/// What sudo would take away.
const KEPT: [&str; 6] = [
    "PATH",
    "HOME",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "RUST_BACKTRACE",
    "AWAITSCOPE_DOTNET",
];

/// `NAME=value` for all that the harness needs.
fn variables() -> Result<Vec<String>> {
    let built = [
        ("AWAITSCOPE_AGENT", target()?.join("release/awaitscope")),
        ("AWAITSCOPE_PROGRAMS", target()?.join("service")),
        ("AWAITSCOPE_TOOLS", setup::tools()?),
    ];
    let built = built.map(|(name, path)| format!("{name}={}", path.display()));
    let kept = KEPT.map(|name| Some(format!("{name}={}", std::env::var(name).ok()?)));
    // Some distributions set it for every user, and neither the agent nor perf may ask a server.
    let offline = "DEBUGINFOD_URLS=".to_owned();
    Ok(kept
        .into_iter()
        .flatten()
        .chain(built)
        .chain([offline])
        .collect())
}

pub fn test(only: &[String]) -> Result<()> {
    setup::packages(
        &[
            &setup::TEST_BUILDERS[..],
            &setup::FIXTURE_BUILDERS,
            &setup::BPF_COMPILER,
            setup::TEST_TOOLS,
        ]
        .concat(),
    )?;
    setup::environments(&[&setup::DOTNET[..], &[setup::POWERSHELL]].concat())?;
    if only.is_empty() {
        lint::run_all()?;
    }
    build::release()?;
    build::Cargo::default().programs(&build::PROGRAMS)?;
    announce("Running the tests as root");
    let sudo = (!is_root()).then(|| "sudo".to_owned());
    let runner: Vec<_> = sudo
        .into_iter()
        .chain(["env".into()])
        .chain(variables()?)
        .collect();
    let mut cargo = line("cargo test --locked --workspace --no-fail-fast --config");
    run(cargo
        .arg(format!("target.'cfg(unix)'.runner={runner:?}"))
        .args(only))
}

pub fn bench(part: Option<&str>) -> Result<()> {
    setup::packages(&[setup::C_COMPILER, setup::PERF])?;
    if part != Some("native") {
        setup::environments(&setup::DOTNET)?;
    }
    announce("Building awaitscope and the example service");
    build::release()?;
    run(&mut line("cargo build --locked --package awaitscope-bench"))?;
    announce("Measuring as root; keep the machine otherwise idle");
    run(as_root()
        .args(variables()?)
        .arg(target()?.join("debug/awaitscope-bench"))
        .args(part))
}
