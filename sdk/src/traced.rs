//! A future that is polled through a trampoline.

use std::cell::Cell;
use std::hint::black_box;
use std::pin::Pin;
use std::task::{self, Poll};

use pin_project_lite::pin_project;

use crate::context::Context;
use crate::dispatch::Dispatcher;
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
        finished: false,
        is_spawned: false,
        future: Some(future),
        node: Node::new(),
    }
}

/// As [`traced`], for a future that goes straight to a tokio runtime.
#[cfg(feature = "tokio")]
#[inline(always)]
pub fn spawned<F: Future>(future: F) -> Traced<F> {
    let context = Context::here();
    Traced {
        node: Node::queued(context.origin, poll_of::<F>() as usize as u64),
        context,
        finished: false,
        is_spawned: true,
        future: Some(future),
    }
}

/// Through an opaque pointer the future is not inlined into its caller, so it keeps its name in a
/// binary that has symbols but no debug info.
#[inline(always)]
fn poll_of<F: Future>() -> fn(Pin<&mut F>, &mut task::Context<'_>) -> Poll<F::Output> {
    black_box(F::poll)
}

pin_project! {
    /// The future that [`traced`] returns.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are awaited or polled"]
    pub struct Traced<F> {
        context: Context,
        finished: bool,
        is_spawned: bool,
        // `None` only while it is dropped.
        #[pin]
        future: Option<F>,
        node: Node,
    }

    impl<F> PinnedDrop for Traced<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            // The destructors of a cancelled task are its work too.
            if !*this.finished {
                this.node.cancel();
                Dispatcher::enter(this.context, None, |dispatcher| {
                    dispatcher.call(|| this.future.set(None));
                });
            }
        }
    }
}

impl<F: Future> Future for Traced<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        let end = (&raw const *self).wrapping_add(1) as u64;
        let this = self.project();
        let Some(future) = this.future.as_pin_mut() else {
            return Poll::Pending;
        };
        let (origin, poll) = (this.context.origin, poll_of::<F>());
        let kind = match *this.is_spawned {
            true => Kind::Spawned(origin, poll as usize as u64, end),
            false => Kind::Traced(origin, poll as usize as u64),
        };
        // Set first, so that a panic ends the context too.
        *this.finished = true;
        this.node.poll(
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
                        let result = dispatcher.call(|| poll(future, cx));
                        if result.is_pending() {
                            *this.finished = false;
                            dispatcher.suspend();
                        }
                        result
                    },
                )
            },
        )
    }
}
