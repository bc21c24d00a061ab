//! Finds an app's ring through `/proc`, checks it, and maps its header and the state of its lanes.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use awaitscope_dotnet::async_profiler::bridge;
use awaitscope_ebpf::{MappedFile, Pid};
use awaitscope_proc::Proc;
use awaitscope_proc::files::Found;
use awaitscope_protocol::layout::{HEADER_BYTES, MAGIC, SLOT_BYTES};
use awaitscope_protocol::{Geometry, Lane, LaneCorrupt, LaneReader, MEMFD_PREFIX, Ring};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{
    AtFlags, FallocateFlags, FlockOperation, MemfdFlags, SealFlags, StatxFlags, fallocate,
    fcntl_get_seals, flock, memfd_create, statx,
};

use super::ring_copies::ChainCopies;
use crate::target;

pub struct RingFile {
    /// Where the app has it.
    pub address: u64,
    pub inode: u64,
    file: Arc<File>,
    memory: MmapRaw,
    geometry: Geometry,
}

/// All memfds of ordinary pages lie on one device.
static MEMFD_DEVICE: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
    let own = memfd_create("device", MemfdFlags::CLOEXEC).ok()?;
    identity(&own).map(|(device, _)| device)
});

/// The device and the inode. It does not ask a file's server, which may be the app.
fn identity(file: &OwnedFd) -> Option<((u32, u32), u64)> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let at = statx(file, "", flags, StatxFlags::INO).ok()?;
    Some(((at.stx_dev_major, at.stx_dev_minor), at.stx_ino))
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
        // A file can have any name. A hole in huge pages may find none, which is a deadly signal.
        ensure!(
            MEMFD_DEVICE.is_none_or(|device| device == mapped.file.device),
            "its ring is not a memfd of ordinary pages; make it with the SDK"
        );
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
            .len(geometry.head().total_bytes())
            .map_raw(&file);
        Ok(Some(Self {
            address: mapped.addresses.start,
            inode: mapped.file.inode,
            memory: memory.context("its ring cannot be mapped")?,
            file: Arc::new(file),
            geometry,
        }))
    }

    /// Its lanes and tables are empty. They are [copied](super::ring_copies).
    pub fn ring(&self) -> Ring<'_> {
        let base = NonNull::new(self.memory.as_mut_ptr()).expect("a mapping is never at 0");
        // SAFETY: the mapping is aligned, has the size of the head and lives as long as `self`; the
        // file is at least that long and sealed against shrinking.
        unsafe { Ring::from_raw(base, self.geometry.head()) }
    }

    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    pub fn lane_bytes(&self) -> u64 {
        self.geometry.lane_range(0).len() as u64
    }

    /// How many the task table has.
    pub fn slots(&self) -> usize {
        self.geometry.slots_range(u32::MAX).len() / SLOT_BYTES
    }

    /// The memory that the app has put into it. Unlike all that the ring says, this is true.
    pub fn filled_bytes(&self) -> usize {
        (self.file.metadata()).map_or(0, |at| at.blocks() as usize * 512)
    }

    pub fn chains(&self) -> ChainCopies {
        ChainCopies::new(Arc::clone(&self.file), self.geometry.chains_range())
    }

    /// Replaces `copy` by the lane's bytes up to `end`, and gives their room back to the app.
    pub fn read_lane(
        &self,
        lane: Lane<'_>,
        reader: &mut LaneReader,
        end: u64,
        copy: &mut Vec<u8>,
    ) -> Result<(), LaneCorrupt> {
        let start = self.geometry.lane_range(lane.index()).start;
        reader.copy_until(lane, self.lane_bytes(), end, copy, |part, copy| {
            let had = copy.len();
            copy.resize(had + part.len(), 0);
            self.copy(start + part.start, &mut copy[had..]);
        })
    }

    /// Zeros, if that fails, are neither a record nor a task.
    pub(super) fn copy(&self, start: usize, bytes: &mut [u8]) {
        if self.file.read_exact_at(bytes, start as u64).is_err() {
            bytes.fill(0);
        }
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
        .filter_map(|link| Proc(pid.0).find(&link).ok())
        // The app can change a descriptor at any time, so only what was found counts.
        .filter(|found| identity(found) == Some((mapped.file.device, mapped.file.inode)))
        .find_map(|found| Found::new(found).ok()?.share_memory().ok())
}
