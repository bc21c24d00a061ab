//! A dispatcher's own copy of the app's frames.
//!
//! A continuation that has suspended can be resumed and freed by another thread before it has
//! returned to its dispatcher. So the app's frames are read only just before one of them runs, and
//! sync points, spawns and the sampler read this copy.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::null;

use awaitscope_protocol::MAX_CHAIN_FRAMES;

use super::{Frame, Task};
use crate::dispatch::Node;

/// A chain up to this long needs no heap.
const SHORT: usize = 32;
/// A chain is copied anew after it has grown by this much or, if it is cut, shrunk.
const SHORT_SLACK: usize = 16;
const LONG_SLACK: usize = 256;
/// With fewer frames than this, the copy of a cut chain would look whole.
const LEAST_OF_CUT: usize = MAX_CHAIN_FRAMES + 1;
const LONG: usize = LEAST_OF_CUT + LONG_SLACK;

struct Entry {
    node: Node,
    /// Only compared, never read.
    source: *const Frame,
}

impl Entry {
    /// # Safety
    ///
    /// `place` is valid for the write. Unless it `is_outermost`, the entry before it is written
    /// before this one is read, and stays in place.
    #[inline(always)]
    unsafe fn write(place: *mut Self, frame: &Frame, is_outermost: bool) {
        let published = awaitscope_protocol::Frame {
            address: frame.address as u64,
            state: frame.state,
        };
        // SAFETY: promised by the caller.
        unsafe {
            let caller = match is_outermost {
                true => null(),
                false => &raw const (*place.sub(1)).node,
            };
            place.write(Self {
                node: Node::new(published, caller),
                source: frame,
            });
        }
    }
}

/// Memory for one copy at a time.
pub struct Room {
    short: MaybeUninit<[Entry; SHORT + SHORT_SLACK]>,
    long: Vec<Entry>,
}

impl Room {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            short: MaybeUninit::uninit(),
            long: Vec::new(),
        }
    }
}

/// How the next continuation stands to the one that has run.
pub enum Move<'a> {
    Return,
    Call(&'a Node),
    /// It needs a copy of its own.
    Elsewhere,
}

/// A stack of entries, the outermost frame first.
pub struct Chain<'a> {
    entries: *mut Entry,
    capacity: usize,
    length: usize,
    /// The chain goes on past the outermost entry.
    cut: bool,
    /// The outermost frame's, or null.
    pub task: *const Task,
    room: PhantomData<&'a mut Room>,
}

impl<'a> Chain<'a> {
    /// `None` if there is no memory.
    ///
    /// # Safety
    ///
    /// `first` is null, or it and its callers are valid and do not change during this call.
    #[inline]
    pub unsafe fn copy(first: *const Frame, room: &'a mut Room) -> Option<Self> {
        // SAFETY: promised by the caller; each room has the size that it is said to have.
        unsafe {
            let chain = Self::fill(first, room.short.as_mut_ptr().cast(), SHORT, SHORT_SLACK);
            if !chain.cut {
                return Some(chain);
            }
            room.long.try_reserve_exact(LONG + LONG_SLACK).ok()?;
            Some(Self::fill(first, room.long.as_mut_ptr(), LONG, LONG_SLACK))
        }
    }

    /// Copies at most `most` frames to the end of the first `most` entries at `room`.
    ///
    /// # Safety
    ///
    /// As for [`copy`](Self::copy), and `room` has `most + slack` entries that last for `'a`.
    #[inline(always)]
    unsafe fn fill(first: *const Frame, room: *mut Entry, most: usize, slack: usize) -> Self {
        let (mut next, mut length, mut task) = (first, 0, null());
        // SAFETY: promised by the caller. Each entry's caller is the one that is written next.
        unsafe {
            while let Some(frame) = next.as_ref().filter(|_| length < most) {
                length += 1;
                next = frame.caller;
                let is_outermost = next.is_null() || length == most;
                Entry::write(room.add(most - length), frame, is_outermost);
                if next.is_null() {
                    task = frame.task;
                }
            }
            Self {
                entries: room.add(most - length),
                capacity: length + slack,
                length,
                cut: !next.is_null(),
                task,
                room: PhantomData,
            }
        }
    }

    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }

    /// The continuation that runs, or is next to run.
    #[inline]
    pub fn innermost(&self) -> Option<&'a Node> {
        self.inner(0).map(|entry| &entry.node)
    }

    /// Makes `next` the innermost frame, if that is one step.
    ///
    /// # Safety
    ///
    /// As for [`copy`](Self::copy).
    #[inline]
    pub unsafe fn follow(&mut self, next: *const Frame) -> Move<'a> {
        // SAFETY: promised by the caller.
        let Some(next) = (unsafe { next.as_ref() }) else {
            return Move::Elsewhere;
        };
        // SAFETY: as above.
        if let Some(caller) = unsafe { next.caller.as_ref() }
            && self.is_at(0, caller)
            && self.length < self.capacity
        {
            // The caller is copied again, because it says only now where it waits.
            // SAFETY: both entries are inside the room, and those before them are written.
            unsafe {
                Entry::write(self.entries.add(self.length - 1), caller, self.length == 1);
                Entry::write(self.entries.add(self.length), next, false);
            }
            self.length += 1;
            return self.innermost().map_or(Move::Elsewhere, Move::Call);
        }
        let is_unchanged = |entry: &Entry| entry.node.frame().address == next.address as u64;
        if self.is_at(1, next)
            && self.inner(1).is_some_and(is_unchanged)
            && (!self.cut || self.length > LEAST_OF_CUT)
        {
            self.length -= 1;
            return Move::Return;
        }
        Move::Elsewhere
    }

    /// Whether `frame` is the one that was copied `steps` out from the innermost. Its address
    /// alone could be that of a new frame in freed memory.
    #[inline]
    fn is_at(&self, steps: usize, frame: &Frame) -> bool {
        let source = |steps| self.inner(steps).map_or(null(), |entry| entry.source);
        source(steps) == frame
            && source(steps + 1) == frame.caller
            && (!frame.caller.is_null() || frame.task == self.task)
    }

    #[inline]
    fn inner(&self, steps: usize) -> Option<&'a Entry> {
        let index = self.length.checked_sub(steps + 1)?;
        // SAFETY: the first `length` entries are written.
        Some(unsafe { &*self.entries.add(index) })
    }
}
