//! Kernels and files for the guests, from the host's package sources. Nothing here needs root.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::machine::{Architecture, Machine};
use crate::setup;
use crate::shell::{announce, command, output, run, script};

/// With their dependencies. BusyBox stands in for all other commands.
const ROOT: &str = "binutils busybox-static coreutils dash gzip libbpf1 libstdc++6 mount python3 \
                    sqlite3 util-linux";
/// Laid over those, for a guest that starts systemd and installs a package.
const SYSTEMD: &str = "diffutils dpkg init-system-helpers libc-bin perl-base systemd usr-is-merged";
/// Without its dependencies, which are a compiler.
const MUSL: &str = "musl-dev";

pub struct Debian {
    architecture: &'static Architecture,
    folder: PathBuf,
    has_fresh_lists: bool,
}

impl Debian {
    pub fn of(architecture: &'static Architecture) -> Result<Self> {
        Ok(Self {
            architecture,
            folder: setup::tools()?.join(format!("debian-{}", architecture.debian)),
            has_fresh_lists: false,
        })
    }

    pub fn kernel(&self, machine: &Machine) -> PathBuf {
        self.folder.join(machine.kernel).join("vmlinuz")
    }

    /// A cpio archive.
    pub fn root(&self) -> PathBuf {
        self.folder.join("root/root.cpio")
    }

    /// One more, with systemd and dpkg.
    pub fn systemd(&self) -> PathBuf {
        self.folder.join("systemd/root.cpio")
    }

    /// libbpf and what it needs, for the linker.
    pub fn libraries(&self) -> PathBuf {
        self.folder.join("root/libraries")
    }

    /// Has GCC build against musl.
    pub fn musl_specs(&self) -> PathBuf {
        self.folder.join("musl/specs")
    }

    pub fn install(&mut self, machines: &[&Machine]) -> Result<()> {
        for machine in machines {
            self.once(machine.kernel, machine.kernel, Self::unpack_kernel)?;
        }
        self.once("root", ROOT, Self::unpack_root)?;
        self.once("musl", MUSL, Self::unpack_musl)
    }

    pub fn install_systemd(&mut self) -> Result<()> {
        self.once("systemd", SYSTEMD, Self::unpack_with_dependencies)
    }

    fn once(
        &mut self,
        name: &str,
        packages: &str,
        unpack: fn(&Self, &str, &Path) -> Result<()>,
    ) -> Result<()> {
        let folder = self.folder.join(name);
        let done = folder.join(setup::INSTALLED);
        if fs::read_to_string(&done).is_ok_and(|installed| installed == packages) {
            return Ok(());
        }
        announce(&format!("Unpacking {packages} into {}", folder.display()));
        if !std::mem::replace(&mut self.has_fresh_lists, true) {
            self.update()?;
        }
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder)?;
        unpack(self, packages, &folder)?;
        Ok(fs::write(done, packages)?)
    }

    /// An apt that takes this architecture for its own, and nothing for installed.
    fn apt(&self, program: &str) -> Command {
        let (name, state) = (self.architecture.debian, self.folder.join("apt"));
        let state = state.display();
        let mut apt = command(program);
        for option in [
            format!("APT::Architecture={name}"),
            format!("APT::Architectures={name}"),
            format!("Dir::State::Lists={state}/lists"),
            format!("Dir::State::status={state}/status"),
            format!("Dir::Cache={state}"),
            "Dir::Cache::pkgcache=pkgcache.bin".into(),
        ] {
            apt.arg("-o").arg(option);
        }
        apt
    }

    fn update(&self) -> Result<()> {
        let state = self.folder.join("apt");
        for folder in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(state.join(folder))?;
        }
        fs::write(state.join("status"), "")?;
        // One unreachable source does not matter if the others have the packages.
        let _ = run(self.apt("apt-get").args(["update", "-qq"]));
        Ok(())
    }

    fn download(&self, package: &str, folder: &Path) -> Result<()> {
        let mut apt = self.apt("apt-get");
        output(apt.args(["download", package]).current_dir(folder)).map(drop)
    }

    fn unpack_kernel(&self, package: &str, folder: &Path) -> Result<()> {
        let needs = output(self.apt("apt-cache").args(["depends", package])).unwrap_or_default();
        let build = needs.split("Depends: ").nth(1);
        let build = build.and_then(|rest| rest.split_whitespace().next());
        let build = build.with_context(|| {
            format!(
                "this machine's apt sources have no {package} for {}; the virtual machines need \
                 those of Debian 12 with its security updates, so run them in a container of it, \
                 or leave them out with `cargo xtask test --host`",
                self.architecture.debian
            )
        })?;
        self.download(build, folder)?;
        // Megabytes of modules follow the kernel, and are not read.
        let unpack = "dpkg-deb --fsys-tarfile ./*.deb 2>/dev/null |
            tar -xO --occurrence --wildcards './boot/vmlinuz-*' > vmlinuz; rm ./*.deb";
        run(script(unpack).current_dir(folder))
    }

    fn unpack_with_dependencies(&self, packages: &str, folder: &Path) -> Result<()> {
        let mut apt = self.apt("apt-get");
        apt.args(["install", "--yes", "--download-only"]);
        output(apt.arg("--no-install-recommends").args(packages.split(' ')))?;
        let mut unpack = script(include_str!("root.sh"));
        unpack.arg(self.folder.join("apt/archives"));
        run(unpack.current_dir(folder))
    }

    fn unpack_root(&self, packages: &str, folder: &Path) -> Result<()> {
        self.unpack_with_dependencies(packages, folder)?;
        let all = folder.join("files/usr/lib").join(self.architecture.gnu());
        fs::create_dir(self.libraries())?;
        for name in ["libbpf.so", "libelf.so", "libz.so"] {
            symlink(all.join(format!("{name}.1")), self.libraries().join(name))?;
        }
        Ok(())
    }

    fn unpack_musl(&self, package: &str, folder: &Path) -> Result<()> {
        self.download(package, folder)?;
        run(script("dpkg-deb --extract ./*.deb .; rm ./*.deb").current_dir(folder))?;
        let name = self.architecture.name;
        let specs = folder.join(format!("usr/lib/{name}-linux-musl/musl-gcc.specs"));
        let moved = format!("{}/usr/", folder.display());
        let specs = fs::read_to_string(specs)?.replace("/usr/", &moved);
        Ok(fs::write(self.musl_specs(), specs)?)
    }
}
