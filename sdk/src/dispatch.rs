//! A dispatcher: the stack frame that runs a task's poll or a chain of continuations.
//!
//! Each change is recorded first and applied second, so a sync point that the record brings about
//! describes the state before it.

use std::cell::Cell;
use std::ffi::c_void;
use std::iter::successors;
use std::pin::Pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};
use std::task::{self, Poll};

use awaitscope_protocol::layout::{Dispatch, Link};
use awaitscope_protocol::{ChainId, Frame, Keywords, Record, TRAMPOLINES};

use crate::context::{self, Context};
use crate::thread::Thread;
use crate::{platform, sync_point};

/// What a trampoline calls. A panic or a C++ exception may pass through it.
pub(crate) type Function = unsafe extern "C-unwind" fn(*mut c_void);

/// A continuation as the sampler reads it. Its caller lives at least as long as it does.
#[repr(transparent)]
#[derive(Debug)]
pub(crate) struct Node(Link);

impl Node {
    /// # Safety
    ///
    /// `caller` is null, or a node that stays in place while the new one can be reached.
    #[inline]
    pub unsafe fn new(frame: Frame, caller: *const Node) -> Self {
        Self(Link {
            caller: (caller as u64).into(),
            address: frame.address.into(),
            state: frame.state.into(),
        })
    }

    #[inline]
    pub fn frame(&self) -> Frame {
        Frame {
            address: self.0.address.load(Relaxed),
            state: self.0.state.load(Relaxed),
        }
    }

    /// This continuation and all that wait for it.
    pub fn frames(first: Option<&Node>) -> impl Iterator<Item = Frame> {
        successors(first, |node| node.caller()).map(Node::frame)
    }

    #[inline]
    fn caller(&self) -> Option<&Node> {
        // SAFETY: `new` stored null or a node that outlives `self`.
        unsafe { (self.0.caller.load(Relaxed) as *const Node).as_ref() }
    }
}

fn address_of(node: Option<&Node>) -> u64 {
    node.map_or(0, |node| std::ptr::from_ref(node) as u64)
}

/// The sampler reads the start of this through the thread's pointer to its innermost dispatcher.
#[repr(C)]
pub(crate) struct Dispatcher<'a> {
    shared: Dispatch,
    thread: &'a Thread,
    id: &'a Cell<u64>,
    outer: *const Dispatcher<'static>,
    slot: Cell<u8>,
    suspended: Cell<bool>,
    /// The records stop short of the chain's end.
    cut: Cell<bool>,
}

impl<'a> Dispatcher<'a> {
    /// One that goes inside `outer`, which is the thread's innermost.
    #[inline(always)]
    fn new(
        thread: &'a Thread,
        context: &'a mut Context,
        first: Option<&Node>,
        outer: Option<&Dispatcher<'_>>,
    ) -> Self {
        Self {
            shared: Dispatch {
                current: AtomicU64::new(address_of(first)),
                origin: context.origin.0.into(),
                depth: outer.map_or(0, |outer| outer.depth() + 1),
            },
            thread,
            outer: outer.map_or(std::ptr::null(), |outer| std::ptr::from_ref(outer).cast()),
            slot: Cell::new(0),
            id: Cell::from_mut(&mut context.id),
            suspended: Cell::new(false),
            cut: Cell::new(false),
        }
    }

    /// Runs `body` with a dispatcher for `context` as the thread's innermost one. The context is
    /// complete afterwards, unless `body` suspends it.
    #[inline(always)]
    pub fn enter<R>(
        context: &mut Context,
        first: Option<&Node>,
        body: impl FnOnce(&Dispatcher<'_>) -> R,
    ) -> R {
        Thread::with(|thread| {
            let dispatcher =
                thread.innermost(|outer| Dispatcher::new(thread, context, first, outer));
            thread.record(|batch, keywords| sync_point::push_resume(batch, keywords, &dispatcher));
            let _leave = dispatcher.push();
            body(&dispatcher)
        })
    }

    /// Runs one poll of `context` on a thread that is unwatched and in no dispatcher. Also returns
    /// whether the thread is still unwatched.
    #[inline(always)]
    pub fn poll_unwatched<F: Future>(
        thread: &Thread,
        context: &mut Context,
        future: Pin<&mut F>,
        cx: &mut task::Context<'_>,
    ) -> (Poll<F::Output>, bool) {
        let dispatcher = Dispatcher::new(thread, context, None, None);
        let leave = dispatcher.push();
        let result = platform::poll_through(future, cx);
        if !thread.is_unwatched() {
            leave.after_watched_poll(result.is_pending());
            return (result, false);
        }
        std::mem::forget(leave);
        set_innermost(thread, std::ptr::null());
        (result, true)
    }

    #[inline(always)]
    fn push(&self) -> Leave<'_, 'a> {
        set_innermost(self.thread, std::ptr::from_ref(self).cast());
        Leave(self)
    }

    /// Runs `work` through the trampoline of the current continuation.
    #[inline(always)]
    pub fn call<R>(&self, work: impl FnOnce() -> R) -> R {
        platform::call_through(self.slot.get(), work)
    }

    /// As [`call`](Self::call), with no frame between the trampoline and `function`.
    ///
    /// # Safety
    ///
    /// `function` may be called with `argument`.
    #[cfg(feature = "c")]
    #[inline(always)]
    pub unsafe fn call_function(&self, function: Function, argument: *mut c_void) {
        // SAFETY: promised by the caller.
        unsafe { platform::call_function_through(self.slot.get(), function, argument) }
    }

    /// Goes on with `callee`, for which the continuation that has just run waits.
    ///
    /// That can happen every few nanoseconds, and a record would repeat the whole chain. So the
    /// sampler reads the nodes instead, until the thread's next record brings a sync point.
    /// Only an agent without a sampler is told.
    #[cfg(feature = "c")]
    #[inline]
    pub fn descend(&self, callee: &Node) {
        if self.thread.is_followed_by_time() {
            (self.thread).record(|batch, _| sync_point::push_call(batch, self.slot(), callee));
        } else {
            self.thread.leave_sync();
        }
        self.shared.current.store(address_of(Some(callee)), Relaxed);
        self.slot.set(0);
    }

    /// What runs from now on is not what the chain says, so its samples get no callers.
    #[cfg(feature = "c")]
    pub fn disown(&self) {
        let is_timed = self.thread.is_followed_by_time();
        if is_timed {
            // The records so far have held until now.
            self.thread.record(sync_point::push_time);
        }
        self.thread.leave_sync();
        self.shared.origin.store(ChainId::LOST.0, Relaxed);
        if is_timed {
            self.thread.resync();
        }
    }

    /// Moves past the continuation that has just run and `skipped` more, which an exception ends.
    #[inline]
    pub fn advance(&self, skipped: u32) {
        let passed = skipped as usize + 1;
        let index = usize::from(self.slot.get()) + passed;
        let times = (index / TRAMPOLINES) as u32;
        if skipped > 0 || times > 0 {
            self.thread.record(|batch, keywords| {
                if skipped > 0 {
                    sync_point::push_time(batch, keywords);
                    batch.push(&Record::Unwound { frames: skipped });
                }
                if times > 0 {
                    sync_point::push_time(batch, keywords);
                    batch.push(&Record::Wrapped { times });
                }
            });
        }
        let next = successors(self.current(), |node| node.caller()).nth(passed);
        self.shared.current.store(address_of(next), Relaxed);
        self.slot.set((index % TRAMPOLINES) as u8);
        if times > 0 && self.cut.get() {
            self.thread.resync();
        }
    }

    /// The context will run again.
    #[inline]
    pub fn suspend(&self) {
        self.suspended.set(true);
    }

    /// The context will run again, starting with `first`.
    pub fn suspend_at(&self, first: &Node) {
        self.suspend();
        self.thread.record(|batch, keywords| {
            if keywords.contains(Keywords::LIFECYCLE) {
                sync_point::push_suspend_callstack(batch, Node::frames(Some(first)));
            }
        });
    }

    /// The current continuation and all that wait for it.
    pub fn frames(&self) -> impl Iterator<Item = Frame> {
        Node::frames(self.current())
    }

    pub fn outer(&self) -> Option<&Dispatcher<'_>> {
        // SAFETY: the outer dispatcher is further up this thread's stack.
        unsafe { self.outer.as_ref() }
    }

    /// The context's id, given now if it has none.
    pub fn id(&self) -> u64 {
        if self.id.get() == 0 {
            self.id.set(context::new_id());
        }
        self.id.get()
    }

    #[inline]
    pub fn origin(&self) -> ChainId {
        ChainId(self.shared.origin.load(Relaxed))
    }

    #[inline]
    pub fn depth(&self) -> u32 {
        self.shared.depth
    }

    #[inline]
    pub fn slot(&self) -> u8 {
        self.slot.get()
    }

    /// The continuation that runs, or is next to run.
    #[inline]
    pub fn current(&self) -> Option<&Node> {
        // SAFETY: it is null, or a node that outlives the dispatcher.
        unsafe { (self.shared.current.load(Relaxed) as *const Node).as_ref() }
    }

    pub fn set_cut(&self, cut: bool) {
        self.cut.set(cut);
    }
}

/// The sampler interrupts this thread: what it can reach must be written by then, and still be there.
#[inline(always)]
fn set_innermost(thread: &Thread, dispatcher: *const Dispatcher<'static>) {
    compiler_fence(SeqCst);
    thread.innermost.set(dispatcher);
    compiler_fence(SeqCst);
}

/// Pops the dispatcher on every way out, a panic included.
struct Leave<'a, 'b>(&'a Dispatcher<'b>);

impl Leave<'_, '_> {
    #[cold]
    #[inline(never)]
    fn after_watched_poll(self, is_pending: bool) {
        self.0.suspended.set(is_pending);
    }
}

impl Drop for Leave<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        let Leave(dispatcher) = *self;
        dispatcher.thread.record(|batch, keywords| {
            sync_point::push_time(batch, keywords);
            if dispatcher.suspended.get() {
                batch.push(&Record::SuspendContext);
            } else {
                batch.push(&Record::CompleteContext);
            }
        });
        set_innermost(dispatcher.thread, dispatcher.outer);
    }
}
