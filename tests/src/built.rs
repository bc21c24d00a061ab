//! The programs that tests run. `cargo xtask test` builds them and names them in the environment;
//! under plain `cargo test` they are built here.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Once};

use rustix::fs::{FlockOperation, flock};

/// The root of the repository.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Whether this is one of the virtual machines, whose CPU is some 30 times slower than a real one.
pub fn is_guest() -> bool {
    std::env::var_os("AWAITSCOPE_GUEST").is_some_and(|value| value == "1")
}

/// For amounts of work or of time.
pub fn on_host_or_guest<T>(host: T, guest: T) -> T {
    if is_guest() { guest } else { host }
}

/// The `awaitscope` binary.
pub fn agent() -> &'static Path {
    static AGENT: LazyLock<PathBuf> =
        LazyLock::new(|| named_or_built("AWAITSCOPE_AGENT", "tested/awaitscope"));
    &AGENT
}

/// `shop`, `shop-load`, `scenes`, `layers` or one of the C SDK's libraries, built for release with debug info,
/// LTO and no frame pointers.
pub fn program(name: &str) -> PathBuf {
    named_or_built("AWAITSCOPE_PROGRAMS", "service").join(name)
}

/// A file of what `cargo xtask test` has installed.
pub fn tool(path: &str) -> PathBuf {
    let tools = std::env::var_os("AWAITSCOPE_TOOLS");
    (tools.map_or_else(|| target_folder().join("tools"), PathBuf::from)).join(path)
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

fn named_or_built(variable: &str, in_target_folder: &str) -> PathBuf {
    static BUILT: Once = Once::new();
    if let Some(path) = std::env::var_os(variable) {
        return path.into();
    }
    BUILT.call_once(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .current_dir(workspace())
            .args(["xtask", "build-programs"]);
        assert!(
            cargo.status().unwrap().success(),
            "the programs do not build"
        );
    });
    target_folder().join(in_target_folder)
}

fn target_folder() -> PathBuf {
    let program = std::env::current_exe().unwrap();
    // A test lies in `deps`, and the benchmark right in its profile's folder.
    let mut folders = program.ancestors().skip(1);
    let profile = folders.find(|folder| !folder.ends_with("deps"));
    profile.and_then(Path::parent).unwrap().into()
}
