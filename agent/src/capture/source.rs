//! What a process has mapped, and the module behind it.

use std::cell::OnceCell;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use awaitscope_ebpf::{MappedFile, Pid, Rules, now};

use super::Shared;
use super::modules::{Module, VDSO};
use crate::dotnet;
use crate::target::Root;

/// A file's time stamps can be one tick of the scheduler early.
const STAMP_ERROR: u64 = 10_000_000;

pub struct Source {
    pub mapped: MappedFile,
    /// Since when it is known to be there.
    pub since: u64,
    module: OnceCell<Rc<Module>>,
}

/// Whether `mapped` is code that was made at run time.
pub fn is_generated(mapped: &MappedFile) -> bool {
    mapped.file.inode == 0 && mapped.path != Path::new(VDSO) || dotnet::is_code_heap(mapped)
}

impl Source {
    pub fn new(mapped: MappedFile, since: u64) -> Self {
        let module = OnceCell::new();
        Self {
            mapped,
            since,
            module,
        }
    }

    pub fn opened(mapped: MappedFile, since: u64, module: Rc<Module>) -> Self {
        Self {
            module: module.into(),
            ..Self::new(mapped, since)
        }
    }

    pub fn file_offset(&self, address: u64) -> u64 {
        (address - self.mapped.addresses.start).wrapping_add(self.mapped.offset)
    }

    /// Whether it is code of a file that is not .NET's. Only its module tells that of a bundle.
    pub fn is_native(&self) -> bool {
        let is_managed = self.module().is_some_and(|module| module.is_managed());
        !is_generated(&self.mapped) && !dotnet::is_assembly(&self.mapped) && !is_managed
    }

    pub fn rules(&self, anonymous: Rules<'static>) -> Rules<'_> {
        match self.module() {
            Some(module) => module.rules(),
            None if dotnet::is_code_heap(&self.mapped) => Rules::Jit,
            None if is_generated(&self.mapped) => anonymous,
            None => Rules::NotReady,
        }
    }

    /// Whether `other` has the same part of the same file at each address.
    pub fn lies_like(&self, other: &MappedFile) -> bool {
        let origin = |mapped: &MappedFile| mapped.addresses.start.wrapping_sub(mapped.offset);
        self.mapped.file == other.file && origin(&self.mapped) == origin(other)
    }

    /// Whether its rules hold for `other`, which is mapped after it.
    pub fn unwinds_like(&self, other: &MappedFile) -> bool {
        let is_in_flux = || self.module().is_some_and(|module| module.is_in_flux());
        is_generated(&self.mapped) && is_generated(other) || self.lies_like(other) && !is_in_flux()
    }

    /// Once it has been opened.
    pub fn module(&self) -> Option<&Rc<Module>> {
        self.module.get()
    }

    /// Opens its module, for code that ran at `time`. Without `process`, only by its path.
    pub(super) fn open(
        &self,
        process: Option<Pid>,
        root: &Arc<Root>,
        time: u64,
        shared: &mut Shared,
    ) -> &Rc<Module> {
        let (mapped, modules, outbox) = (&self.mapped, &mut shared.modules, &mut shared.outbox);
        self.module.get_or_init(|| {
            let file = match process {
                _ if mapped.file.inode == 0 => None,
                Some(pid) => root.open_mapped(pid, mapped),
                None => root.open_by_path(mapped),
            };
            let ran = self.since.max(time.saturating_sub(STAMP_ERROR));
            match file {
                Some(file) if !was_written_after(&file, ran) => {
                    modules.open(&file, mapped, root, outbox)
                }
                Some(_) => modules.add(None, &mapped.path, root, outbox),
                None => (modules.stand_in(mapped, root, outbox))
                    .unwrap_or_else(|| modules.add(None, &mapped.path, root, outbox)),
            }
        })
    }
}

/// Whether it may have another content than at `time`, or be a new file with an old inode number.
fn was_written_after(file: &File, time: u64) -> bool {
    let Ok(at) = file.metadata() else {
        return true;
    };
    // `cp -p` sets the first stamp back, and to delete a file sets the second.
    let (seconds, nanoseconds) = match at.nlink() {
        0 => (at.mtime(), at.mtime_nsec()),
        _ => (at.ctime(), at.ctime_nsec()),
    };
    let stamp = i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds);
    let elapsed = now().saturating_sub(time);
    let today = SystemTime::now().duration_since(UNIX_EPOCH);
    let age = today.unwrap_or_default().as_nanos().cast_signed() - stamp;
    // A stamp in the future is from a file server's clock.
    (0..elapsed.into()).contains(&age)
}
