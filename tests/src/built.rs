//! The programs that tests run. `cargo xtask test` builds them and names them in the environment;
//! under plain `cargo test` they are built here.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The root of the repository.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The `awaitscope` binary.
pub fn agent() -> &'static Path {
    static AGENT: LazyLock<PathBuf> =
        LazyLock::new(|| match std::env::var_os("AWAITSCOPE_AGENT") {
            Some(path) => path.into(),
            None => build("release", &["awaitscope"]).join("release/awaitscope"),
        });
    &AGENT
}

/// `shop`, `shop-load` or `scenes`, built for release with debug info, LTO and no frame pointers.
pub fn program(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| match std::env::var_os("AWAITSCOPE_PROGRAMS") {
            Some(path) => path.into(),
            None => build("service", &["awaitscope-example", "awaitscope-scenes"]).join("service"),
        });
    FOLDER.join(name)
}

/// Compiles `tests/c/NAME.c` into `folder`, optimized and without frame pointers.
pub fn c_program(name: &str, folder: &Path, flags: &[&str]) -> PathBuf {
    let output = folder.join(name);
    let mut compiler = Command::new("cc");
    compiler.args([
        "-O2",
        "-g",
        "-fomit-frame-pointer",
        "-fno-optimize-sibling-calls",
    ]);
    compiler
        .args(["-Wall", "-Werror", "-pthread", "-o"])
        .arg(&output);
    compiler
        .arg(workspace().join(format!("tests/c/{name}.c")))
        .args(flags);
    assert!(
        compiler.status().unwrap().success(),
        "{name}.c does not compile"
    );
    output
}

/// Returns the target folder.
fn build(profile: &str, packages: &[&str]) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(workspace())
        .args(["build", "--quiet", "--profile", profile]);
    cargo.args(packages.iter().flat_map(|package| ["--package", package]));
    // What cargo sets for a test would make build scripts look out of date.
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&*name);
        }
    }
    assert!(
        cargo.status().unwrap().success(),
        "{packages:?} do not build"
    );
    let test = std::env::current_exe().unwrap();
    test.ancestors().nth(3).unwrap().into()
}
