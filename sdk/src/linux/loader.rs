//! What the dynamic loader has mapped.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// The threads that we have sent into the loader, plus `FORK` for each `fork` under way.
///
/// The loader holds a lock while it lists its objects. A child that inherits the lock as taken
/// hangs at its next `dlopen`, so a `fork` and our visits keep out of each other's way.
static VISITS: AtomicU32 = AtomicU32::new(0);
const FORK: u32 = 1 << 16;
/// A visitor may itself be waiting for the thread that forks.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub extern "C" fn before_fork() {
    VISITS.fetch_add(FORK, SeqCst);
    let start = Instant::now();
    while !VISITS.load(SeqCst).is_multiple_of(FORK) && start.elapsed() < LONGEST_WAIT {
        std::thread::yield_now();
    }
}

pub extern "C" fn after_fork_in_parent() {
    VISITS.fetch_sub(FORK, SeqCst);
}

pub fn after_fork_in_child() {
    VISITS.store(0, SeqCst);
}

/// The loader cannot be asked just now.
pub struct Forking;

/// The first answer that `ask` gives for an object. The program itself comes first.
pub fn find_map<T, F>(ask: F) -> Result<Option<T>, Forking>
where
    F: FnMut(&LoadedObject<'_>) -> Option<T>,
{
    unsafe extern "C" fn visit<T, F: FnMut(&LoadedObject<'_>) -> Option<T>>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and our pair back.
        let (info, (ask, answer)) = unsafe { (&*info, &mut *search.cast::<(F, Option<T>)>()) };
        *answer = ask(&LoadedObject(info));
        answer.is_some().into()
    }

    let enter = |visits| (visits < FORK).then_some(visits + 1);
    VISITS
        .fetch_update(SeqCst, SeqCst, enter)
        .map_err(|_| Forking)?;
    let mut search = (ask, None::<T>);
    // SAFETY: `visit` treats its argument as the pair that it is.
    unsafe { libc::dl_iterate_phdr(Some(visit::<T, F>), (&raw mut search).cast()) };
    VISITS.fetch_sub(1, SeqCst);
    Ok(search.1)
}

/// How many objects have been unloaded so far.
pub fn unloads() -> Option<u64> {
    find_map(|object| Some(object.0.dlpi_subs)).ok()?
}

/// An executable or library that the loader keeps mapped while it lends us this description.
pub struct LoadedObject<'a>(&'a libc::dl_phdr_info);

impl LoadedObject<'_> {
    pub fn holds(&self, address: u64) -> bool {
        self.segment_at(address).is_some()
    }

    /// Whether it outlives this code: it is the program, the C library, or this code's own file.
    pub fn is_permanent(&self) -> bool {
        // SAFETY: `getauxval` has no preconditions.
        let program = unsafe { libc::getauxval(libc::AT_ENTRY) };
        let functions = [libc::dl_iterate_phdr as *const (), unloads as *const ()];
        self.holds(program) || functions.iter().any(|&code| self.holds(code as u64))
    }

    /// The address of its `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<u64> {
        let (_, address) = self.headers(libc::PT_GNU_EH_FRAME).next()?;
        Some(address)
    }

    /// The bytes from `address` to the end of its segment. Sections have no size in memory.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let (header, start) = self.segment_at(address)?;
        let length = (start + header.p_memsz - address) as usize;
        // SAFETY: the range is inside a readable segment of the object.
        (header.p_flags & libc::PF_R != 0)
            .then(|| unsafe { std::slice::from_raw_parts(address as *const u8, length) })
    }

    fn headers(&self, kind: u32) -> impl Iterator<Item = (&libc::Elf64_Phdr, u64)> {
        // SAFETY: the loader gives the program headers and their number.
        let all = unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        let of_kind = all.iter().filter(move |header| header.p_type == kind);
        of_kind.map(|header| (header, self.0.dlpi_addr.wrapping_add(header.p_vaddr)))
    }

    fn segment_at(&self, address: u64) -> Option<(&libc::Elf64_Phdr, u64)> {
        let mut segments = self.headers(libc::PT_LOAD);
        segments.find(|(header, start)| address.wrapping_sub(*start) < header.p_memsz)
    }
}
