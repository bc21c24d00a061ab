//! The environment of tests and of the benchmark.

use anyhow::Result;

use crate::setup;
use crate::shell::target;

/// What sudo would take away.
const KEPT: [&str; 6] = [
    "PATH",
    "HOME",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "RUST_BACKTRACE",
    "AWAITSCOPE_DOTNET",
];

/// `NAME=value` for all that they need to run the agent of `profile`.
pub fn variables(profile: &str) -> Result<Vec<String>> {
    let built = [
        (
            "AWAITSCOPE_AGENT",
            target()?.join(profile).join("awaitscope"),
        ),
        ("AWAITSCOPE_PROGRAMS", target()?.join("service")),
        ("AWAITSCOPE_CACHE_DIR", target()?.join("cache")),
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
