//! Puts the names and lines of suspended functions into the ring, once each.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use awaitscope_protocol::{ChainFlags, ChainId, Label, Ring};

use crate::intern::INTERNER;

/// A line of a function with `#[frame]`.
#[derive(Debug)]
pub struct AwaitSite {
    file: &'static str,
    line: u32,
    /// The line of the function, which tells its own awaits from others.
    pub(crate) function_line: u32,
    /// A mark of the types that it last had, and their label.
    known: AtomicU64,
}

impl AwaitSite {
    /// For the macro.
    pub const fn new(file: &'static str, line: u32, function_line: u32) -> Self {
        Self {
            file,
            line,
            function_line,
            known: AtomicU64::new(0),
        }
    }

    /// A generic function has one site for all its instances, which may await different types.
    #[inline]
    pub(crate) fn label(
        &self,
        ring: Ring<'_>,
        function: &'static str,
        awaited: &'static str,
    ) -> ChainId {
        let mark = (function.as_ptr() as u32).rotate_left(16) ^ awaited.as_ptr() as u32;
        let known = self.known.load(Relaxed);
        if (known >> 32) as u32 == mark && known != 0 {
            return ChainId(known as u32);
        }
        self.publish(ring, function, awaited, mark)
    }

    #[cold]
    fn publish(&self, ring: Ring<'_>, function: &str, awaited: &str, mark: u32) -> ChainId {
        let label = Label {
            function,
            file: self.file,
            line: self.line,
            awaited,
        };
        let id = INTERNER.intern(
            ring,
            ChainId::NONE,
            ChainFlags::default(),
            &label.to_words(),
        );
        self.known
            .store(u64::from(mark) << 32 | u64::from(id.0), Relaxed);
        id
    }
}

/// A label that names no function, only one of the C ABI's causes.
#[cfg(feature = "c")]
pub(crate) fn cause_label(ring: Ring<'_>, cause: usize) -> Option<ChainId> {
    static CAUSES: [&str; 7] = [
        "delay",
        "completion source",
        "semaphore",
        "lock",
        "channel",
        "I/O",
        "task",
    ];
    static SITES: [AwaitSite; 7] = [const { AwaitSite::new("", 0, 0) }; 7];
    let index = cause.checked_sub(1)?;
    Some(SITES.get(index)?.label(ring, "", CAUSES[index]))
}
