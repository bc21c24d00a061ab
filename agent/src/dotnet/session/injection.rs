//! Gets the bridge into a running process.
//!
//! A hook that fails to load ends the app. So the file is one that nobody else can change, and it
//! stays until the runtime has loaded it.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use awaitscope_dotnet::async_profiler::bridge::{ASSEMBLY, Bridge, Error, FILE_NAME};
use awaitscope_dotnet::ipc::{Client, IpcError, Ticket};
use awaitscope_ebpf::Pid;
use awaitscope_proc::Proc;
use awaitscope_proc::files::{self, Access, Found, Rights, Start};
use rustix::fs::{
    AtFlags, Mode, OFlags, Stat, StatVfsMountFlags, fstat, fstatvfs, openat, statat, unlinkat,
};
use tokio::task::spawn_blocking;

use crate::target;

/// How long the target's file system may take.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Leases the bridge of `pid`, after loading it if need be.
pub async fn lease(pid: Pid, client: &Client) -> Result<Bridge> {
    if let Some(bridge) = Bridge::find(pid.0)? {
        return Ok(bridge);
    }
    let runtime = client.clone();
    let place = spawn_blocking(move || HookFile::place(pid, &runtime));
    let placed = tokio::time::timeout(TIMEOUT, place).await;
    let mut file = placed.context("its temporary folder does not answer")???;
    // Until the ring is there, the runtime may yet open the file.
    file.needed = true;
    let cause = match client.apply_startup_hook(&file.path).await {
        Ok(()) => match Bridge::find(pid.0).transpose() {
            Some(found) => {
                let is_loaded = matches!(found, Ok(_) | Err(Error::Busy));
                file.needed = !is_loaded && !target::has_ended(pid);
                return Ok(found?);
            }
            None => "the hook made no ring, as when the app forbids hooks or memfd_create".into(),
        },
        Err(error @ (IpcError::Hang(_) | IpcError::Io(_) | IpcError::Closed)) => error.to_string(),
        Err(error @ IpcError::Interrupted) => {
            // Commands are served in turn, so an answer shows that the load is over.
            file.needed = client.process_info().await.is_err();
            return Err(error.into());
        }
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
    folder: Found,
    name: String,
    /// It keeps the inode's number from being used again.
    file: File,
    /// As the target sees it.
    path: PathBuf,
    needed: bool,
    /// The watchdog removes it if we are killed.
    _ticket: Option<Ticket>,
}

impl HookFile {
    fn place(pid: Pid, client: &Client) -> Result<Self> {
        let process = Proc(pid.0);
        let (environment, root) = (process.environment()?, process.find("root")?);
        let rights = Rights::of(process)?;
        let own = (environment.get("TMPDIR"))
            .and_then(|folder| str::from_utf8(folder).ok())
            .filter(|folder| folder.starts_with('/') && !folder.contains(':'));
        let paths = own.into_iter().chain(["/tmp", "/var/tmp"]).map(Path::new);
        let find = |path| files::find(Start::Inside(Some(root.as_fd())), path, &rights).ok();
        let mut folders = Vec::from_iter(paths.filter_map(|path| Some((path, find(path)?))));
        folders.retain(|(_, folder)| is_usable(folder));
        // Another user could put other code in the file's place. But a pod often has no better folder.
        folders.sort_by_key(|(_, folder)| is_open_to_all(folder));
        (folders.into_iter())
            .find_map(|(path, folder)| Self::create(pid, path, folder, client).ok())
            .context("no temporary folder of it takes a file that may be run; give it a TMPDIR that it can write, that is not noexec and has no link in its path")
    }

    fn create(pid: Pid, path: &Path, folder: Found, client: &Client) -> Result<Self> {
        let name = format!(".{}-{}-{FILE_NAME}", pid, awaitscope_ebpf::now());
        let _ticket = client.entrust_hook(folder.as_fd(), &name);
        let new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut placed = Self {
            file: openat(&folder, &name, new, Mode::RUSR)?.into(),
            path: path.join(&name),
            folder,
            name,
            needed: false,
            _ticket,
        };
        placed.file.write_all(ASSEMBLY)?;
        placed.file.set_permissions(Permissions::from_mode(0o444))?;
        Ok(placed)
    }

    fn still_has_its_name(&self) -> bool {
        let inode = |at: Stat| (at.st_dev, at.st_ino);
        let named = statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW);
        named.is_ok_and(|named| fstat(&self.file).map(inode) == Ok(inode(named)))
    }
}

/// The target chooses the path, and must not steer a privileged write: by links, or to where it
/// could not write itself.
fn is_usable(folder: &Found) -> bool {
    folder.link_owners().is_empty()
        && folder.permits(Access::Create).is_ok()
        && fstatvfs(folder).is_ok_and(|at| !at.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

fn is_open_to_all(folder: &Found) -> bool {
    let mode = Mode::from_raw_mode(folder.metadata().mode());
    mode.contains(Mode::WOTH) && !mode.contains(Mode::SVTX)
}

impl Drop for HookFile {
    fn drop(&mut self) {
        if !self.needed && self.still_has_its_name() {
            let _ = unlinkat(&self.folder, &self.name, AtFlags::empty());
        }
    }
}
