//! Reads the BPF ring buffer. Other readers map its bytes twice in a row, to spare themselves the
//! copy of a message that wraps, and all of that counts as resident.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};
use zerocopy::IntoBytes;

/// The header starts with the length, which has these flags.
const HEADER_BYTES: usize = 8;
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;

pub struct Buffer {
    map: OwnedFd,
    /// A page that starts with the reader's position.
    ours: MmapRaw,
    /// A page that starts with the writers' position, then the messages.
    theirs: MmapRaw,
    bytes: usize,
    /// For a message that wraps. Messages are read as words.
    joined: Vec<u64>,
}

impl Buffer {
    /// `map` is a ring buffer of that many `bytes`.
    pub fn open(map: OwnedFd, bytes: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let mut theirs = MmapOptions::new();
        theirs.offset(page as u64).len(page + bytes);
        Ok(Self {
            ours: MmapOptions::new().len(page).map_raw(&map)?,
            theirs: theirs.map_raw_read_only(&map)?,
            map,
            bytes,
            joined: Vec::new(),
        })
    }

    /// Gives `take` each message that is complete by now.
    pub fn read(&mut self, mut take: impl FnMut(&[u8])) {
        // SAFETY: each mapping starts with such a word, which the kernel uses atomically.
        let [read, written] =
            [&self.ours, &self.theirs].map(|it| unsafe { &*it.as_ptr().cast::<AtomicU64>() });
        let messages = (self.theirs.as_ptr()).wrapping_add(self.theirs.len() - self.bytes);
        let (mut position, end) = (read.load(Acquire), written.load(Acquire));
        while position < end {
            let at = position as usize & (self.bytes - 1);
            // SAFETY: a header is aligned, so it does not wrap, and the kernel sets it atomically.
            let header = unsafe { &*messages.add(at).cast::<AtomicU32>() }.load(Acquire);
            if header & BUSY != 0 {
                break;
            }
            let (at, length) = (at + HEADER_BYTES, (header & !DISCARDED) as usize);
            let before_end = length.min(self.bytes - at);
            // SAFETY: both are inside the buffer, and the kernel leaves them alone until `read` moves.
            let [first, rest] =
                [(at, before_end), (0, length - before_end)].map(|(at, length)| unsafe {
                    std::slice::from_raw_parts(messages.add(at), length)
                });
            if header & DISCARDED == 0 && rest.is_empty() {
                take(first);
            } else if header & DISCARDED == 0 {
                self.joined.resize(length.div_ceil(8), 0);
                let joined = &mut self.joined.as_mut_bytes()[..length];
                joined[..before_end].copy_from_slice(first);
                joined[before_end..].copy_from_slice(rest);
                take(joined);
            }
            position += (HEADER_BYTES + length).next_multiple_of(8) as u64;
            read.store(position, Release);
        }
    }
}

/// It is readable while it has messages.
impl AsFd for Buffer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}
