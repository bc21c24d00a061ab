//! A Rust toolchain for a guest's architecture.

use std::path::Path;

use anyhow::{Context, Result};

use super::debian::Debian;
use super::machine::Architecture;
use crate::build::Cargo;
use crate::setup;
use crate::shell::{announce, line, output, succeeds};

/// conda-forge has the standard library for other architectures in few versions.
const FALLBACK: setup::Environment = (
    "rust",
    "--no-deps rust=1.94.0 rust-std-aarch64-unknown-linux-gnu=1.94.0 \
     rust-std-x86_64-unknown-linux-gnu=1.94.0",
);

/// A guest has no .NET, no network, no compressed debug info and no code of x86_64.
const IDLE_IN_GUESTS: &[&str] = &[
    "awaitscope-dotnet",
    "iced-x86",
    "lzma-rust2",
    "ring",
    "ruzstd",
    "symbolic-ppdb",
    "tar",
    "tokio",
];

fn triple(architecture: &Architecture) -> String {
    format!("{}-unknown-linux-gnu", architecture.name)
}

fn has_standard_library(triple: &str) -> bool {
    let mut rustc = line("rustc --print target-libdir --target");
    output(rustc.arg(triple)).is_ok_and(|folder| Path::new(folder.trim()).exists())
}

pub fn install(architecture: &Architecture) -> Result<()> {
    let triple = triple(architecture);
    if has_standard_library(&triple) || setup::is_installed(FALLBACK)? {
        return Ok(());
    }
    announce(&format!("Installing with rustup: {triple}"));
    if succeeds(&format!("rustup target add {triple}")) && has_standard_library(&triple) {
        return Ok(());
    }
    setup::environments(&[FALLBACK])
        .with_context(|| format!("no Rust for {triple}; make `rustup target add {triple}` work"))
}

pub fn cargo(architecture: &'static Architecture) -> Result<Cargo> {
    if !architecture.is_foreign() {
        return Ok(Cargo::default());
    }
    let triple = triple(architecture);
    let suffix = triple.replace('-', "_");
    let libraries = Debian::of(architecture)?.libraries();
    let mut cargo = Cargo::default();
    cargo.variables.extend([
        (
            format!("CARGO_TARGET_{}_LINKER", suffix.to_uppercase()),
            format!("{}-gcc", architecture.gnu()),
        ),
        (
            format!("LIBBPF_SYS_LIBRARY_PATH_{suffix}"),
            libraries.display().to_string(),
        ),
    ]);
    if !has_standard_library(&triple) {
        cargo.toolchain = Some(setup::tools()?.join(FALLBACK.0).join("bin"));
    }
    cargo.triple = Some(triple);
    cargo.unoptimized = IDLE_IN_GUESTS;
    Ok(cargo)
}
