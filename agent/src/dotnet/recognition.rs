//! Tells that a process runs .NET, and where its runtime is.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use awaitscope_dotnet::assembly::{Bytes, Deployment};
use awaitscope_dotnet::heap::globals_offset;
use awaitscope_ebpf::{MappedFile, Pid};
use awaitscope_proc::Proc;

use crate::target::{self, Root};

/// An executable with the runtime inside is several times as large.
const SMALLEST_HOST_BYTES: u64 = 4 << 20;

/// What one program has shown of itself so far.
#[derive(Debug, Default)]
pub struct Recognition {
    found: Option<Deployment>,
    executable_was_read: bool,
}

impl Recognition {
    pub fn note(&mut self, mapped: &MappedFile) {
        self.found = self.found.or_else(|| Deployment::of_library(&mapped.path));
    }

    pub fn is_found(&self) -> bool {
        self.found.is_some()
    }

    pub fn may_be_found(&self) -> bool {
        self.found.is_some() || !self.executable_was_read
    }

    /// The first call looks at the executable.
    pub fn deployment(&mut self, pid: Pid) -> Option<Deployment> {
        if self.found.is_none() && !std::mem::replace(&mut self.executable_was_read, true) {
            let is_large = |file: &File| {
                file.metadata()
                    .is_ok_and(|at| at.len() >= SMALLEST_HOST_BYTES)
            };
            let file = target::find_link(pid, "exe")?.read().ok()?;
            let file = file.filter(is_large)?;
            self.found = Deployment::of_executable(&Bytes::map(&file).ok()?);
        }
        self.found
    }
}

/// The main executable, as the process sees it.
pub fn executable(pid: Pid) -> Option<PathBuf> {
    Proc(pid.0).link("exe").ok()
}

/// Whether `mapped` is a part of the file in which the runtime keeps the JIT's code.
pub fn is_code_heap(mapped: &MappedFile) -> bool {
    mapped
        .path
        .as_os_str()
        .as_bytes()
        .starts_with(b"/memfd:doublemapper")
}

/// Whether `mapped` is precompiled managed code.
pub fn is_assembly(mapped: &MappedFile) -> bool {
    let path = mapped.path.as_os_str().as_bytes();
    let path = Path::new(OsStr::from_bytes(
        path.strip_suffix(b" (deleted)").unwrap_or(path),
    ));
    path.extension()
        .is_some_and(|ending| ending == "dll" || ending == "exe")
}

/// The address of the runtime's table of globals.
pub fn globals(pid: Pid, root: &Root, deployment: Deployment) -> Option<u64> {
    let executable = Proc(pid.0).metadata("exe").ok()?.ino();
    let is_runtime = |mapped: &MappedFile| match deployment {
        Deployment::SingleFile => mapped.file.inode == executable,
        _ => Deployment::of_library(&mapped.path).is_some(),
    };
    // The executable is the lowest of a single-file app's mappings of itself.
    let mut mapped = target::regions(pid)
        .ok()?
        .into_iter()
        .map(|region| region.mapped);
    let start = mapped.find(|mapped| mapped.offset == 0 && is_runtime(mapped))?;
    let file = Bytes::map(&root.open_mapped(pid, &start)?).ok()?;
    start.addresses.start.checked_add(globals_offset(&file)?)
}
