//! Checks a startup hook before it is sent: one that fails to load ends the process on .NET 9.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use awaitscope_proc::Proc;
use awaitscope_proc::files::{self, Access, Rights, Start};

use super::IpcError;
use crate::assembly::{Assembly, Bytes};

/// Whether a runtime of version `major` in that process can read, load and call the hook.
pub(super) fn check(pid: u32, path: &Path, major: Option<u32>) -> Result<(), IpcError> {
    let unusable = |why| IpcError::UnusableHook(path.into(), why);
    let hook = Bytes::read(&open(pid, path)?).and_then(Assembly::parse);
    let hook = hook.map_err(|_| unusable("it is not a .NET assembly"))?;
    let metadata = hook.metadata();
    let class = metadata.find_type("", "StartupHook");
    if class
        .and_then(|class| metadata.find_method(class, "Initialize"))
        .is_none()
    {
        return Err(unusable("it has no StartupHook.Initialize"));
    }
    let needed = metadata
        .references()
        .find(|(name, _)| *name == "System.Runtime");
    match needed.zip(major) {
        Some(((_, needed), major)) if needed > major => {
            Err(unusable("it is built for a newer runtime"))
        }
        _ => Ok(()),
    }
}

/// Fails where the process itself would. Root gets no favour: it may yet drop its capabilities.
fn open(pid: u32, path: &Path) -> Result<File, IpcError> {
    let unusable = |why| IpcError::UnusableHook(path.into(), why);
    let rights = Rights::of(Proc(pid))?.without_capabilities();
    let root = Proc(pid).find("root")?;
    let found = files::find(Start::Inside(Some(root.as_fd())), path, &rights)
        .map_err(|_| unusable("it is not there, as the process sees its files"))?;
    if found.permits(Access::Read).is_err() || !rights.allow(&found, Access::Read) {
        return Err(unusable("the process's user may not read it"));
    }
    let file = found.read().ok().flatten();
    file.ok_or_else(|| unusable("it is not a file"))
}
