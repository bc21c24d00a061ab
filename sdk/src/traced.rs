//! A future that is polled through a trampoline.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll};

use pin_project_lite::pin_project;

use crate::context::Context;
use crate::dispatch::Dispatcher;
use crate::platform;
use crate::thread::{Generation, Thread};
use crate::waits::{Kind, Node};

/// Wraps `future` so that profiles show it under the functions that called this one, whoever polls it.
///
/// ```
/// # #[tokio::main]
/// # async fn main() {
/// let mut set = tokio::task::JoinSet::new();
/// set.spawn(awaitscope_sdk::traced(async { 6 * 7 }));
/// assert_eq!(set.join_all().await, [42]);
/// # }
/// ```
#[inline(always)]
pub fn traced<F: Future>(future: F) -> Traced<F> {
    Traced {
        context: Context::here(),
        ring: None,
        finished: false,
        is_spawned: false,
        is_queued: false,
        future: Some(future),
        node: Node::new(),
    }
}

/// As [`traced`], for a future that goes straight to a tokio runtime.
#[cfg(feature = "tokio")]
#[inline(always)]
pub fn spawned<F: Future>(future: F) -> Traced<F> {
    let context = Context::here();
    let node = Node::queued(context.origin, address_of_poll::<F>());
    Traced {
        ring: Thread::with(Thread::unwatched_ring),
        node,
        context,
        finished: false,
        is_spawned: true,
        is_queued: true,
        future: Some(future),
    }
}

#[inline(always)]
fn address_of_poll<F: Future>() -> u64 {
    F::poll as *const () as u64
}

pin_project! {
    /// The future that [`traced`] returns.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are awaited or polled"]
    pub struct Traced<F> {
        context: Context,
        // While this is the thread's unwatched ring, the node's slot is its own and a task's.
        ring: Option<Generation>,
        finished: bool,
        is_spawned: bool,
        is_queued: bool,
        // `None` only while it is dropped.
        #[pin]
        future: Option<F>,
        node: Node,
    }

    impl<F> PinnedDrop for Traced<F> {
        fn drop(this: Pin<&mut Self>) {
            if !this.finished {
                this.cancel();
            }
        }
    }
}

impl<F> Traced<F> {
    /// The destructors of a cancelled task are its work too.
    #[inline(never)]
    fn cancel(self: Pin<&mut Self>) {
        let mut this = self.project();
        this.node.cancel();
        Dispatcher::enter(this.context, None, |dispatcher| {
            dispatcher.call(|| this.future.set(None));
        });
    }
}

impl<F: Future> Future for Traced<F> {
    type Output = F::Output;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        Thread::with(
            #[inline(always)]
            |thread| {
                let end = self.end();
                let this = self.as_mut().project();
                let Some(future) = this.future.as_pin_mut() else {
                    return Poll::Pending;
                };
                let Some(slot) = this.node.unwatched_slot(thread, *this.ring) else {
                    return self.poll_in_full(cx);
                };
                if *this.is_queued {
                    *this.is_queued = false;
                    slot.end.store(end, Relaxed);
                }
                let finish = Finish(this.finished);
                finish.unless_pending(this.node.poll_unwatched(
                    thread,
                    slot,
                    cx,
                    #[inline(always)]
                    |cx| Dispatcher::poll_unwatched(thread, this.context, future, cx),
                ))
            },
        )
    }
}

impl<F: Future> Traced<F> {
    #[inline(always)]
    fn end(&self) -> u64 {
        std::ptr::from_ref(self).wrapping_add(1) as u64
    }

    /// Serves every case: timed, recorded, nested, or without a slot.
    #[inline(never)]
    fn poll_in_full(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        let end = self.end();
        let this = self.project();
        let Some(future) = this.future.as_pin_mut() else {
            return Poll::Pending;
        };
        let (origin, function) = (this.context.origin, address_of_poll::<F>());
        let kind = match *this.is_spawned {
            true => Kind::Spawned(origin, function, end),
            false => Kind::Traced(origin, function),
        };
        (*this.ring, *this.is_queued) = (None, false);
        let finish = Finish(this.finished);
        let result = finish.unless_pending(this.node.poll(
            kind,
            &Cell::new(None),
            cx,
            #[inline(always)]
            |cx| {
                Dispatcher::enter(
                    this.context,
                    None,
                    #[inline(always)]
                    |dispatcher| {
                        let result = platform::poll_through(future, cx);
                        if result.is_pending() {
                            dispatcher.suspend();
                        }
                        result
                    },
                )
            },
        ));
        *this.ring = Thread::with(|thread| this.node.unwatched_ring(thread));
        result
    }
}

/// Marks a task as finished, also if it panics.
struct Finish<'a>(&'a mut bool);

impl Finish<'_> {
    #[inline(always)]
    fn unless_pending<T>(self, result: Poll<T>) -> Poll<T> {
        if result.is_pending() {
            std::mem::forget(self);
        }
        result
    }
}

impl Drop for Finish<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.0 = true;
    }
}
