//! Finds an app's ring through `/proc`, checks it and maps it.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};

use anyhow::{Context, Result, ensure};
use awaitscope_dotnet::async_profiler::bridge;
use awaitscope_ebpf::{MappedFile, Pid};
use awaitscope_proc::Proc;
use awaitscope_protocol::layout::{HEADER_BYTES, MAGIC};
use awaitscope_protocol::{Geometry, MEMFD_PREFIX, Ring};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, FlockOperation, SealFlags, fallocate, fcntl_get_seals, flock};

use crate::target;

pub struct RingFile {
    /// Where the app has it.
    pub address: u64,
    pub inode: u64,
    file: File,
    memory: MmapRaw,
    geometry: Geometry,
}

fn is_ring(path: &Path) -> bool {
    let name = path.as_os_str().as_bytes().strip_prefix(b"/memfd:");
    // The .NET bridge's ring is read by its session.
    let is_bridge = |name: &[u8]| name.starts_with(bridge::MEMFD_NAME.as_bytes());
    name.is_some_and(|name| name.starts_with(MEMFD_PREFIX.as_bytes()) && !is_bridge(name))
}

/// The start of each ring that `pid` has mapped.
pub fn mapped_rings(pid: Pid) -> impl Iterator<Item = MappedFile> {
    let regions = target::regions(pid).unwrap_or_default().into_iter();
    let mapped = regions.map(|region| region.mapped);
    mapped.filter(|mapped| mapped.offset == 0 && is_ring(&mapped.path))
}

impl RingFile {
    /// `None` if the app has not finished making the ring, or has ended.
    pub fn open(pid: Pid, mapped: &MappedFile) -> Result<Option<Self>> {
        let Some(file) = open_for_writing(pid, mapped) else {
            ensure!(
                !mapped_rings(pid).any(|still| still.file == mapped.file),
                "its ring cannot be opened; run awaitscope with sudo, or grant it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
            );
            return Ok(None);
        };
        ensure!(
            fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)),
            "its ring is not sealed against shrinking; make it with the SDK"
        );
        // The kernel copies bytes in any order, so the header counts only after its magic number.
        let mut magic = [0; 8];
        if file.read_exact_at(&mut magic, 0).is_err() || magic != MAGIC.to_le_bytes() {
            return Ok(None);
        }
        fence(Ordering::Acquire);
        let mut header = [0; HEADER_BYTES];
        let size = file
            .read_exact_at(&mut header, 0)
            .and_then(|()| file.metadata());
        let geometry = Geometry::parse(&header, size.map_or(0, |file| file.len()))?;
        let memory = MmapOptions::new()
            .len(geometry.total_bytes())
            .map_raw(&file);
        Ok(Some(Self {
            address: mapped.addresses.start,
            inode: mapped.file.inode,
            memory: memory.context("its ring cannot be mapped")?,
            file,
            geometry,
        }))
    }

    pub fn ring(&self) -> Ring<'_> {
        let base = NonNull::new(self.memory.as_mut_ptr()).expect("a mapping is never at 0");
        // SAFETY: the mapping is aligned, has the geometry's size and lives as long as `self`; the
        // file is at least that long and sealed against shrinking.
        unsafe { Ring::from_raw(base, self.geometry) }
    }

    /// Only one agent may read the lanes. The lock ends with the agent, however that ends.
    pub fn try_lock(&self) -> bool {
        flock(&self.file, FlockOperation::NonBlockingLockExclusive).is_ok()
    }

    pub fn unlock(&self) {
        // If it fails, the next agent is told that the ring is taken.
        let _ = flock(&self.file, FlockOperation::Unlock);
    }

    /// Gives the app back the memory that records have taken.
    pub fn free_lanes(&self) {
        let lanes = self.geometry.lanes_range();
        let (start, length) = (lanes.start as u64, lanes.len() as u64);
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // If it fails, the next agent uses the same pages again.
        let _ = fallocate(&self.file, punch, start, length);
    }
}

/// `map_files` is quicker and works after the app has closed its descriptor, but needs more rights.
fn open_for_writing(pid: Pid, mapped: &MappedFile) -> Option<File> {
    let descriptors = std::iter::once_with(|| target::links_to(pid, mapped));
    std::iter::once(target::mapping_link(mapped))
        .chain(descriptors.flatten())
        .filter(|link| Proc(pid.0).link(link).is_ok_and(|path| is_ring(&path)))
        .filter_map(|link| target::find_link(pid, &link))
        .filter(|found| found.metadata().ino() == mapped.file.inode)
        .find_map(|found| found.share_memory().ok())
}
