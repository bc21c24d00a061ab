//! Gets the bridge into a running process.
//!
//! A hook that fails to load ends the app. So the file is one that nobody else can change, and it
//! stays until the runtime has loaded it.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use awaitscope_dotnet::async_profiler::bridge::{ASSEMBLY, Bridge, FILE_NAME};
use awaitscope_dotnet::ipc::{Client, IpcError};
use awaitscope_ebpf::Pid;
use awaitscope_proc::Proc;
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, openat, openat2, unlinkat};
use tokio::task::spawn_blocking;

use crate::target;

/// How long the target's file system may take.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Leases the bridge of `pid`, after loading it if need be.
pub async fn lease(pid: Pid, client: &Client) -> Result<Bridge> {
    if let Some(bridge) = Bridge::find(pid.0)? {
        return Ok(bridge);
    }
    let placed = tokio::time::timeout(TIMEOUT, spawn_blocking(move || HookFile::place(pid))).await;
    let mut file = placed.context("its temporary folder does not answer")???;
    // Until the ring is there, the runtime may yet open the file.
    file.needed = true;
    let cause = match client.apply_startup_hook(&file.path).await {
        Ok(()) => match Bridge::find(pid.0).transpose() {
            Some(found) => {
                file.needed = found.is_err() && !target::has_ended(pid);
                return Ok(found?);
            }
            None => "the hook made no ring, as when the app forbids hooks or memfd_create".into(),
        },
        Err(error @ (IpcError::Hang(_) | IpcError::Io(_) | IpcError::Closed)) => error.to_string(),
        Err(refused) => {
            file.needed = false;
            return Err(refused.into());
        }
    };
    file.needed = !target::has_ended(pid);
    bail!("{cause}; leave {} until it has exited", file.path.display())
}

/// The bridge's assembly in the target's file system.
struct HookFile {
    folder: OwnedFd,
    name: String,
    /// As the target sees it.
    path: PathBuf,
    needed: bool,
}

impl HookFile {
    fn place(pid: Pid) -> Result<Self> {
        let environment = Proc(pid.0).environment()?;
        let own = (environment.get("TMPDIR"))
            .and_then(|folder| str::from_utf8(folder).ok())
            .filter(|folder| folder.starts_with('/') && !folder.contains(':'));
        let mut folders = own.into_iter().chain(["/tmp", "/var/tmp"]);
        folders
            .find_map(|folder| Self::create(pid, Path::new(folder)).ok())
            .context("no temporary folder of it takes a file that may be run; give it a TMPDIR that is writable and not noexec")
    }

    fn create(pid: Pid, path: &Path) -> Result<Self> {
        let find = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = Proc(pid.0).find("root")?;
        // The target chooses the path, and must not steer a privileged write by links.
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let folder = openat2(root, path, find, Mode::empty(), resolve)?;
        let mount = rustix::fs::fstatvfs(&folder)?.f_flag;
        if mount.contains(rustix::fs::StatVfsMountFlags::NOEXEC) {
            bail!("the runtime may be unable to map it");
        }
        let name = format!(".{}-{}-{FILE_NAME}", pid, awaitscope_ebpf::now());
        let new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&folder, &name, new, Mode::RUSR)?);
        let placed = Self {
            path: path.join(&name),
            folder,
            name,
            needed: false,
        };
        file.write_all(ASSEMBLY)?;
        file.set_permissions(Permissions::from_mode(0o444))?;
        Ok(placed)
    }
}

impl Drop for HookFile {
    fn drop(&mut self) {
        if !self.needed {
            let _ = unlinkat(&self.folder, &self.name, AtFlags::empty());
        }
    }
}
