//! Makes the ring: a sealed memfd that the agent finds through `/proc`.
//!
//! Any refusal leaves the process without a ring, and tasks run as usual.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use awaitscope_protocol::layout::Header;
use awaitscope_protocol::{Geometry, Ring};

use super::{loader, trampolines};
use crate::intern::INTERNER;
use crate::thread::Thread;
use crate::waits;

/// The largest page.
const SLOTS_AT_ONCE: u32 = 512;
/// Under a lower limit on open files, the app may need each of them.
const FEWEST_DESCRIPTORS: u64 = 64;

struct Shared {
    ring: Ring<'static>,
    base: usize,
    descriptor: AtomicI32,
    inode: AtomicU64,
    writable_slots: AtomicU32,
    /// How many rings this process and its ancestors have made.
    rings_made: AtomicU32,
    /// The same if the ring is this process's. The kernel clears it in a child, however that was made.
    generation: &'static AtomicU32,
}

static SHARED: OnceLock<Option<Shared>> = OnceLock::new();

/// Runs before `main`: an agent then finds the ring as soon as it finds the process, and an app
/// that restricts its own system calls has not done so yet.
#[used]
#[unsafe(link_section = ".init_array")]
static CREATE_AT_LOAD: extern "C" fn() = {
    extern "C" fn create_at_load() {
        ring();
    }
    create_at_load
};

#[inline]
fn shared() -> Option<&'static Shared> {
    let shared = SHARED.get_or_init(create).as_ref();
    shared.filter(|shared| shared.generation.load(Relaxed) != 0)
}

#[inline]
pub fn ring() -> Option<Ring<'static>> {
    shared().map(|shared| shared.ring)
}

/// Tells the ring from those before a `fork`. It turns 0 in a child that has no ring of its own.
pub fn ring_generation() -> Option<&'static AtomicU32> {
    shared().map(|shared| shared.generation)
}

/// Lanes start inaccessible, so that `mlockall` does not fill all of them with memory.
pub fn make_lane_writable(index: u32) -> bool {
    shared().is_some_and(|shared| {
        let range = shared.ring.geometry().lane_range(index);
        make_writable(shared.base + range.start, range.len())
    })
}

/// Makes the first `count` slots of the task table writable, for the same reason.
pub fn make_slots_writable(count: u32) -> bool {
    shared().is_some_and(|shared| {
        count <= shared.writable_slots.load(Acquire) || shared.open_slots(count)
    })
}

impl Shared {
    fn open_slots(&self, count: u32) -> bool {
        let count = count.next_multiple_of(SLOTS_AT_ONCE);
        let range = self.ring.geometry().slots_range(count);
        let is_open = make_writable(self.base + range.start, range.len());
        self.writable_slots
            .fetch_max(if is_open { count } else { 0 }, Release);
        is_open
    }
}

fn create() -> Option<Shared> {
    let geometry = choose_geometry()?;
    (limit(libc::RLIMIT_NOFILE as i32) >= FEWEST_DESCRIPTORS).then_some(())?;
    let generation = word_cleared_by_fork()?;
    let file = sealed_file(geometry)?;
    let (ring, base) = map(&file, geometry, None)?;
    let (before, in_parent) = (loader::before_fork, loader::after_fork_in_parent);
    // SAFETY: the last handler makes only calls that are safe in the child of a threaded process.
    if unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(after_fork)) } != 0 {
        return None;
    }
    let shared = Shared {
        ring,
        base,
        inode: AtomicU64::new(inode_of(file.as_raw_fd())?),
        descriptor: AtomicI32::new(file.into_raw_fd()),
        writable_slots: AtomicU32::new(0),
        rings_made: AtomicU32::new(0),
        generation,
    };
    initialize(&shared);
    Some(shared)
}

fn initialize(shared: &Shared) {
    let (ring, process) = (shared.ring, std::process::id());
    ring.header().process.store(process.into(), Relaxed);
    (ring.header().promises).store(Header::NEEDS_NO_RECORDS, Relaxed);
    ring.initialize(&trampolines::table());
    let before = shared.rings_made.fetch_add(1, Relaxed);
    shared.generation.store(before.wrapping_add(1), Relaxed);
}

fn word_cleared_by_fork() -> Option<&'static AtomicU32> {
    let rights = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the page is new, holds zeros, and is never unmapped.
    unsafe {
        let page = libc::mmap(null_mut(), 1, rights, flags, -1, 0);
        (page != libc::MAP_FAILED).then(|| {
            // Where this is refused, `after_fork` still clears it.
            libc::madvise(page, 1, libc::MADV_WIPEONFORK);
            AtomicU32::from_ptr(page.cast())
        })
    }
}

/// Address space that is limited belongs to the app.
fn choose_geometry() -> Option<Geometry> {
    let address_space = limit(libc::RLIMIT_AS as i32);
    [Geometry::DEFAULT, Geometry::SMALL]
        .into_iter()
        .find(|geometry| {
            geometry.total_bytes() as u64 <= address_space / 32 && file_size_allowed(*geometry)
        })
}

/// Growing a file past this limit would raise a signal that ends the process.
fn file_size_allowed(geometry: Geometry) -> bool {
    geometry.total_bytes() as u64 <= limit(libc::RLIMIT_FSIZE as i32)
}

fn limit(resource: i32) -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` is valid for the write. If the call fails it stays 0, which allows nothing.
    unsafe { libc::getrlimit(resource as _, &mut limit) };
    limit.rlim_cur
}

fn sealed_file(geometry: Geometry) -> Option<OwnedFd> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    // SAFETY: the name is a C string, and the descriptor is new, so nothing else owns it.
    unsafe {
        let descriptor =
            libc::syscall(libc::SYS_memfd_create, c"awaitscope".as_ptr(), flags) as i32;
        let mut file = (descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor))?;
        if descriptor <= libc::STDERR_FILENO {
            // The app was started without that stream, and would print into the ring. A copy gets
            // a higher number.
            file = file.try_clone().ok()?;
        }
        let descriptor = file.as_raw_fd();
        let sealed = file_size_allowed(geometry)
            && libc::ftruncate(descriptor, geometry.total_bytes() as i64) == 0
            && libc::fcntl(descriptor, libc::F_ADD_SEALS, seals) == 0;
        sealed.then_some(file)
    }
}

/// Maps `file` for good: anywhere, or in place of the ring at `over`.
fn map(file: &OwnedFd, geometry: Geometry, over: Option<usize>) -> Option<(Ring<'static>, usize)> {
    let (hint, fixed) = over.map_or((null_mut(), 0), |base| (base as *mut _, libc::MAP_FIXED));
    let (length, flags) = (geometry.total_bytes(), libc::MAP_SHARED | fixed);
    // SAFETY: the mapping is new or replaces a ring of the same size. The file is sealed at that
    // size, and `Thread` makes a lane writable before it touches its records.
    unsafe {
        let base = libc::mmap(hint, length, libc::PROT_NONE, flags, file.as_raw_fd(), 0);
        if base == libc::MAP_FAILED {
            return None;
        }
        // A core dump would otherwise write out every page of it.
        libc::madvise(base, length, libc::MADV_DONTDUMP);
        if !make_writable(base as usize, geometry.chains_range().end) {
            libc::munmap(base, length);
            return None;
        }
        Some((
            Ring::from_raw(NonNull::new(base.cast())?, geometry),
            base as usize,
        ))
    }
}

fn make_writable(start: usize, length: usize) -> bool {
    // SAFETY: callers pass a range of the ring, and this only adds rights.
    unsafe { libc::mprotect(start as *mut _, length, libc::PROT_READ | libc::PROT_WRITE) == 0 }
}

fn inode_of(descriptor: RawFd) -> Option<u64> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: `fstat` fills `status` when it succeeds.
    unsafe {
        (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init().st_ino)
    }
}

/// The child must not write into its parent's lanes.
extern "C" fn after_fork() {
    loader::after_fork_in_child();
    if let Some(Some(shared)) = SHARED.get() {
        shared.generation.store(0, Relaxed);
        // If that fails, the child records nothing.
        let _ = replace_ring(shared);
    }
    Thread::with(Thread::move_to_new_ring);
}

/// Puts a new ring at the old address, with the chains that inherited tasks refer to.
fn replace_ring(shared: &Shared) -> Option<()> {
    let inherited = shared.descriptor.load(Relaxed);
    // It stays 0 if this fails, and the child's own children then do not try.
    let inode = Some(shared.inode.swap(0, Relaxed)).filter(|&inode| inode != 0)?;
    // A daemon may have closed the descriptor, and the number may now be one of its files.
    if inode_of(inherited) == Some(inode) {
        // SAFETY: the descriptor is ours, and is not used again.
        unsafe { libc::close(inherited) };
    }
    let geometry = shared.ring.geometry();
    let file = sealed_file(geometry)?;
    let chains = geometry.chains_range();
    let length = chains.len().min(INTERNER.used_words() * 8);
    let from = (shared.base + chains.start) as *const _;
    // SAFETY: the range is inside the parent's chain table, which is mapped and readable.
    let copied = unsafe { libc::pwrite(file.as_raw_fd(), from, length, chains.start as i64) };
    if copied != length as isize {
        return None;
    }
    let (ring, _) = map(&file, geometry, Some(shared.base))?;
    // The table starts empty. An inherited task finds that, and takes a new slot when it runs.
    let slots = waits::slots_used();
    shared.writable_slots.store(0, Relaxed);
    shared.open_slots(slots).then_some(())?;
    ring.header().slots_used.store(slots.into(), Relaxed);
    shared.inode.store(inode_of(file.as_raw_fd())?, Relaxed);
    shared.descriptor.store(file.into_raw_fd(), Relaxed);
    initialize(shared);
    Some(())
}
