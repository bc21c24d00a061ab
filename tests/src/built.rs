//! The programs that tests run. `cargo xtask test` builds them and names them in the environment;
//! under plain `cargo test` they are built here.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rustix::fs::{FlockOperation, flock};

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

/// `shop`, `shop-load`, `scenes`, `layers` or one of the C SDK's libraries, built for release with debug info,
/// LTO and no frame pointers.
pub fn program(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| match std::env::var_os("AWAITSCOPE_PROGRAMS") {
            Some(path) => path.into(),
            None => build(
                "service",
                &["awaitscope-c", "awaitscope-example", "awaitscope-scenes"],
            )
            .join("service"),
        });
    FOLDER.join(name)
}

/// A file that `tests/c/Makefile` makes. Tests share it, so one that changes it copies it first.
pub fn fixture(name: &str) -> PathBuf {
    // A virtual machine has no compiler.
    if let Some(folder) = std::env::var_os("AWAITSCOPE_FIXTURES") {
        return Path::new(&folder).join(name);
    }
    let sdk = program("libawaitscope.a");
    let folder = target_folder().join("fixtures");
    std::fs::create_dir_all(&folder).unwrap();
    let lock = File::open(&folder).unwrap();
    flock(&lock, FlockOperation::LockExclusive).unwrap();
    let mut make = Command::new("make");
    make.current_dir(workspace().join("tests/c"))
        .arg("--silent")
        .arg(format!("OUT={}", folder.display()))
        .arg(format!("SDK={}", sdk.parent().unwrap().display()))
        .arg(folder.join(name));
    assert!(make.status().unwrap().success(), "{name} does not build");
    folder.join(name)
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
    target_folder()
}

fn target_folder() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    test.ancestors().nth(3).unwrap().into()
}
