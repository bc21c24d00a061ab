//! A dispatcher's own copy of the app's frames.
//!
//! A continuation that has suspended can be resumed and freed by another thread before it has
//! returned to its dispatcher. So the app's frames are read only just before one of them runs, and
//! sync points, spawns and the sampler read this copy.

use std::iter::successors;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::null;

use awaitscope_protocol::MAX_CHAIN_FRAMES;

use super::{Frame, Task};
use crate::dispatch::Node;

/// A chain that fits in this many entries needs no heap.
const SHORT: usize = 32;
/// A longer one is copied anew after it has grown by this much, or, if it is cut, shrunk.
const SLACK: usize = 256;
/// With fewer frames than this, the copy of a cut chain would look whole.
const LEAST_OF_CUT: usize = MAX_CHAIN_FRAMES + 1;

struct Entry {
    node: Node,
    /// Only compared, never read.
    source: *const Frame,
}

/// Memory for one copy at a time.
pub struct Room {
    short: MaybeUninit<[Entry; SHORT]>,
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

    /// The start and the number of entries of room for more than `frames`.
    #[inline]
    fn take(&mut self, frames: usize) -> Option<(*mut Entry, usize)> {
        if frames < SHORT {
            return Some((self.short.as_mut_ptr().cast(), SHORT));
        }
        self.long.try_reserve_exact(frames + SLACK).ok()?;
        Some((self.long.as_mut_ptr(), self.long.capacity()))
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
        // SAFETY: promised by the caller.
        let frames = || unsafe { successors(first.as_ref(), |frame| frame.caller.as_ref()) };
        let copied = frames().take(LEAST_OF_CUT + SLACK);
        let (length, outermost) = copied.fold((0, None), |(n, _), frame| (n + 1, Some(frame)));
        let (entries, capacity) = room.take(length)?;
        let root = outermost.filter(|frame| frame.caller.is_null());
        let chain = Self {
            entries,
            capacity,
            length,
            cut: outermost.is_some() && root.is_none(),
            task: root.map_or(null(), |root| root.task),
            room: PhantomData,
        };
        for (index, frame) in (0..length).rev().zip(frames()) {
            chain.put(index, frame);
        }
        Some(chain)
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
            // The caller says only now where it waits.
            self.put(self.length - 1, caller);
            self.put(self.length, next);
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

    #[inline]
    fn put(&self, index: usize, frame: &Frame) {
        assert!(index < self.capacity);
        let published = awaitscope_protocol::Frame {
            address: frame.address as u64,
            state: frame.state,
        };
        // SAFETY: the entries are inside the room, which stays in place while it is borrowed. The
        // caller's entry is written before the dispatcher is given this one.
        unsafe {
            let caller = index.checked_sub(1);
            let caller = caller.map_or(null(), |at| &raw const (*self.entries.add(at)).node);
            self.entries.add(index).write(Entry {
                node: Node::new(published, caller),
                source: frame,
            });
        }
    }
}
