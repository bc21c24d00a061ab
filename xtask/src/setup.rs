//! Installs what a chore lacks.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{announce, as_root, line, run, script, succeeds, target, workspace};

/// A command that succeeds if the thing is there, and its Debian package.
pub type Need = (&'static str, &'static str);

pub const C_COMPILER: Need = ("cc --version", "build-essential");
pub const PERF: Need = ("perf --version", "linux-perf");
/// Its package would start a server on every address, now and at each boot.
const PROMETHEUS: Need = ("prometheus --version", "prometheus");
pub const BPF_COMPILER: [Need; 2] = [
    ("clang-19 --version", "clang-19"),
    ("llvm-strip-19 --version", "llvm-19"),
];
/// libbpf is the second loader of the tests, so even linting them needs it.
pub const TEST_BUILDERS: [Need; 4] = [
    C_COMPILER,
    ("pkg-config --version", "pkg-config"),
    ("pkg-config libbpf", "libbpf-dev"),
    ("pkg-config libelf", "libelf-dev"),
];
pub const LINTERS: [Need; 4] = [
    ("git --version", "git"),
    ("clang-format-19 --version", "clang-format-19"),
    ("shellcheck --version", "shellcheck"),
    ("yamllint --version", "yamllint"),
];
pub const NODE: [Need; 2] = [("node --version", "nodejs"), ("npm --version", "npm")];
pub const BROWSER: [Need; 1] = [("chromium --version", "chromium")];
pub const FIXTURE_BUILDERS: [Need; 6] = [
    ("make --version", "make"),
    ("c++ --version", "g++"),
    ("ld.lld-19 --version", "lld-19"),
    ("llvm-objcopy-19 --version", "llvm-19"),
    ("mold --version", "mold"),
    ("musl-gcc --version", "musl-tools"),
];
pub const TEST_TOOLS: &[Need] = &[
    (
        "aarch64-linux-gnu-ld.bfd --version",
        "binutils-aarch64-linux-gnu",
    ),
    (
        "test -e /usr/aarch64-linux-gnu/lib/libc.so.6",
        "libc6-arm64-cross",
    ),
    ("dwz --version", "dwz"),
    ("xz --version", "xz-utils"),
    ("eu-strip --version", "elfutils"),
    ("debuginfod --version", "debuginfod"),
    ("openssl version", "openssl"),
    ("curl --version", "curl"),
    ("ip -V", "iproute2"),
    PERF,
    ("go version", "golang-go"),
    PROMETHEUS,
    ("/usr/bin/gzip --version", "gzip"),
    ("/usr/bin/python3 --version", "python3"),
    ("/usr/bin/sqlite3 --version", "sqlite3"),
    ("script --version", "bsdutils"),
    ("tmux -V", "tmux"),
    ("valgrind --version", "valgrind"),
    ("zsh --version", "zsh"),
    ("man --version", "man-db"),
    ("/usr/bin/python3 -m ensurepip --version", "python3-venv"),
];

/// A folder under `tools()`, and its conda-forge packages.
pub type Environment = (&'static str, &'static str);

/// The bridge's bytes depend on the exact compiler.
pub const DOTNET_8: Environment = ("dotnet-8", "dotnet=8.0.408");
pub const DOTNET: [Environment; 3] = [
    DOTNET_8,
    ("dotnet-9", "dotnet=9"),
    ("dotnet-10", "dotnet=10"),
];
pub const POWERSHELL: Environment = ("powershell", "powershell");

pub fn packages(needs: &[Need]) -> Result<()> {
    let missing = needs.iter().filter(|(check, _)| !succeeds(check));
    let mut missing: Vec<_> = missing
        .map(|(_, package)| for_this_system(package))
        .collect();
    missing.sort();
    missing.dedup();
    if missing.is_empty() {
        return Ok(());
    }
    let list = missing.join(" ");
    ensure!(
        succeeds("apt-get --version"),
        "install what Debian calls {list}, and run this again"
    );
    announce(&format!("Installing with apt-get, as root: {list}"));
    // One unreachable source does not matter if the others have the packages.
    let _ = run(as_root().args(["apt-get", "update", "-qq"]));
    // An offline systemctl starts no service.
    let install = "SYSTEMD_OFFLINE=1 DEBIAN_FRONTEND=noninteractive \
                   apt-get install -qq --yes --no-install-recommends";
    run(as_root().args(install.split(' ')).args(&missing))?;
    if missing.iter().any(|package| package == PROMETHEUS.1) {
        run(as_root().args(["update-rc.d", PROMETHEUS.1, "disable"]))?;
    }
    Ok(())
}

fn for_this_system(package: &str) -> String {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    if package == PERF.1
        && read("/etc/os-release")
            .lines()
            .any(|line| line == "ID=ubuntu")
    {
        return format!("linux-tools-{}", read("/proc/sys/kernel/osrelease").trim());
    }
    package.into()
}

pub fn rust_linters() -> Result<()> {
    if succeeds("cargo fmt --version") && succeeds("cargo clippy --version") {
        return Ok(());
    }
    announce("Installing with rustup: rustfmt clippy");
    run(&mut line("rustup component add rustfmt clippy"))
}

/// Brings `tests/web/node_modules` up to its lock file.
pub fn node_modules() -> Result<()> {
    let folder = workspace().join("tests/web");
    let wanted = std::fs::read(folder.join("package-lock.json"))?;
    let installed = folder.join("node_modules").join(INSTALLED);
    if std::fs::read(&installed).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    packages(&NODE)?;
    announce("Installing with npm into tests/web/node_modules");
    run(line("npm ci --no-audit --no-fund --loglevel=error").current_dir(folder))?;
    Ok(std::fs::write(installed, wanted)?)
}

/// The messages of Pyroscope's API, from Grafana's own crate. Its code is only read, so it is no dependency.
pub fn pyroscope_definitions() -> Result<()> {
    const VERSION: &str = "2.1.5";
    const INSTALL: &str = r#"cargo info --quiet "pyroscope@$1" >/dev/null
        mkdir -p "$2"
        for crate in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"pyroscope-$1"; do
            cp "$crate"/src/encode/gen/*.rs "$2"
        done"#;
    let folder = tools()?.join("pyroscope-definitions");
    if std::fs::read(folder.join(INSTALLED)).is_ok_and(|it| it == VERSION.as_bytes()) {
        return Ok(());
    }
    announce(&format!(
        "Installing the definitions of pyroscope {VERSION} into {}",
        folder.display()
    ));
    run(script(INSTALL).arg(VERSION).arg(&folder))?;
    Ok(std::fs::write(folder.join(INSTALLED), VERSION)?)
}

/// OpenTelemetry's own definitions. Its profiles are still in development, so the version is pinned.
pub fn otlp_reader() -> Result<()> {
    const PACKAGE: &str = "opentelemetry-proto==1.46.2";
    let folder = tools()?.join("otlp-reader");
    if std::fs::read(folder.join(INSTALLED)).is_ok_and(|it| it == PACKAGE.as_bytes()) {
        return Ok(());
    }
    announce(&format!(
        "Installing {PACKAGE} with pip into {}",
        folder.display()
    ));
    run(line("/usr/bin/python3 -m venv --clear").arg(&folder))?;
    let install = "-m pip install --quiet --disable-pip-version-check".split(' ');
    run(Command::new(folder.join("bin/python"))
        .args(install)
        .arg(PACKAGE))?;
    Ok(std::fs::write(folder.join(INSTALLED), PACKAGE)?)
}

/// The schemas of Kubernetes's API, with a checker that needs no cluster. It borrows the reader's pip.
pub fn kubernetes_schemas() -> Result<()> {
    const PACKAGE: &str = "kubernetes-validate==1.37.0";
    let folder = tools()?.join("kubernetes-schemas");
    if std::fs::read(folder.join(INSTALLED)).is_ok_and(|it| it == PACKAGE.as_bytes()) {
        return Ok(());
    }
    otlp_reader()?;
    announce(&format!(
        "Installing {PACKAGE} with pip into {}",
        folder.display()
    ));
    let _ = std::fs::remove_dir_all(&folder);
    let install = "-m pip install --quiet --disable-pip-version-check --no-compile --target";
    let mut pip = Command::new(tools()?.join("otlp-reader/bin/python"));
    run(pip.args(install.split(' ')).arg(&folder).arg(PACKAGE))?;
    Ok(std::fs::write(folder.join(INSTALLED), PACKAGE)?)
}

/// Where the .NET SDKs, PowerShell and the files of the guests are.
pub fn tools() -> Result<PathBuf> {
    std::env::var_os("AWAITSCOPE_TOOLS")
        .map_or_else(|| Ok(target()?.join("tools")), |path| Ok(path.into()))
}

/// Written last, so an install that was cut off is done again.
pub const INSTALLED: &str = ".installed";

pub fn is_installed((folder, _): Environment) -> Result<bool> {
    Ok(tools()?.join(folder).join(INSTALLED).exists())
}

/// After this, `environments` does not use apt.
pub fn prepare_for(wanted: &[Environment]) -> Result<()> {
    for &environment in wanted {
        if !is_installed(environment)? {
            return conda_installer().map(drop);
        }
    }
    Ok(())
}

pub fn environments(wanted: &[Environment]) -> Result<()> {
    for &(folder, package) in wanted {
        if is_installed((folder, package))? {
            continue;
        }
        let prefix = tools()?.join(folder);
        let installer = conda_installer()?;
        announce(&format!(
            "Installing {package} from conda-forge into {}",
            prefix.display()
        ));
        let create =
            format!("{installer} create --quiet --yes --override-channels --channel conda-forge");
        run(line(&create)
            .arg("--prefix")
            .arg(&prefix)
            .args(package.split(' ')))?;
        std::fs::write(prefix.join(INSTALLED), package)?;
    }
    Ok(())
}

fn conda_installer() -> Result<&'static str> {
    let mut known = ["micromamba", "mamba", "conda"].into_iter();
    match known.find(|installer| succeeds(&format!("{installer} --version"))) {
        Some(installer) => Ok(installer),
        None => packages(&[("micromamba --version", "micromamba")])
            .map(|()| "micromamba")
            .context(
                "the .NET SDKs come from conda-forge; put micromamba, mamba or conda on the PATH",
            ),
    }
}
