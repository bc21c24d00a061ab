//! Keeps the pages of mapped files from piling up in this process.
//!
//! A page that was read once stays resident, with the neighbours that the kernel mapped on the
//! way. Letting go of it leaves it in the page cache, so the next read costs only a minor fault.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use memmap2::{Mmap, UncheckedAdvice};

/// What the kernel maps around one byte.
pub(crate) const ONE_READ: usize = 64 << 10;
/// The kernel is asked how much is resident whenever this much more may be.
const BETWEEN_CHECKS: usize = 1 << 20;
const MOST_GROWTH: usize = 8 << 20;

static READ: AtomicUsize = AtomicUsize::new(0);
static FILES: Mutex<Files> = Mutex::new(Files {
    mappings: Vec::new(),
    limit: None,
});

struct Files {
    mappings: Vec<Weak<Mmap>>,
    limit: Option<Limit>,
}

struct Limit {
    statm: File,
    /// What was resident after the last release, such as the program's own code.
    base: usize,
}

impl Limit {
    fn resident(&self) -> usize {
        let mut text = [0; 128];
        let length = self.statm.read_at(&mut text, 0).unwrap_or(0);
        let text = std::str::from_utf8(&text[..length]).unwrap_or_default();
        let pages = text.split(' ').nth(2).and_then(|it| it.parse().ok());
        pages.unwrap_or(0) * rustix::param::page_size()
    }
}

impl Files {
    fn lock() -> MutexGuard<'static, Self> {
        FILES.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn release(&mut self) {
        for mapping in self.mappings.iter().filter_map(Weak::upgrade) {
            // SAFETY: the mapping is shared and read-only, so its bytes stay what they are.
            let _ = unsafe { mapping.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
        if let Some(limit) = &mut self.limit {
            limit.base = limit.resident();
        }
    }
}

/// From now on, [`release`] follows whenever naming has made a few megabytes of files resident.
pub fn limit() {
    let mut files = Files::lock();
    let statm = File::open("/proc/self/statm").ok();
    files.limit = statm.map(|statm| Limit { statm, base: 0 });
    files.release();
}

/// Whether [`limit`] was called.
pub fn is_limited() -> bool {
    Files::lock().limit.is_some()
}

/// Lets go of the pages of every binary and debug file.
pub fn release() {
    Files::lock().release();
}

/// Has [`release`] cover a shared, read-only mapping too.
pub fn watch(mapping: &Arc<Mmap>) {
    let mappings = &mut Files::lock().mappings;
    if mappings.len() == mappings.capacity() {
        mappings.retain(|it| it.strong_count() > 0);
        mappings.reserve(mappings.len());
    }
    mappings.push(Arc::downgrade(mapping));
}

/// Up to `bytes` more may have become resident.
pub fn note(bytes: usize) {
    if READ.fetch_add(bytes, Relaxed).saturating_add(bytes) < BETWEEN_CHECKS {
        return;
    }
    READ.store(0, Relaxed);
    let mut files = Files::lock();
    if (files.limit.as_ref()).is_some_and(|it| it.resident() > it.base + MOST_GROWTH) {
        files.release();
    }
}

/// Notes the progress of a read from front to back.
#[derive(Default)]
pub(crate) struct Scan(usize);

impl Scan {
    pub fn reach(&mut self, position: usize) {
        if position > self.0 + ONE_READ {
            note(position - std::mem::replace(&mut self.0, position));
        }
    }
}
