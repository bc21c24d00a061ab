//! For executors that resume a chain of continuations one after another, so that the callers of
//! the running function are on no stack.
//!
//! ```
//! use awaitscope_sdk::executor::{Chain, Continuation, Step};
//!
//! fn checkout(_: &()) -> Step<()> {
//!     Step::Return
//! }
//!
//! fn price(_: &()) -> Step<()> {
//!     // A sample taken here shows `checkout;price`.
//!     Step::Return
//! }
//!
//! let waiting = Continuation::new(checkout, 0, (), None);
//! let first = Continuation::new(price, 0, (), Some(waiting));
//! assert!(Chain::new().resume(&first).is_none());
//! ```

use std::iter::successors;
use std::sync::Arc;

use awaitscope_protocol::Frame;

use crate::context::Context;
use crate::dispatch::{Dispatcher, Node};
use crate::waits::ChainedTask;

/// What happens after a continuation has run.
#[derive(Debug)]
pub enum Step<T> {
    /// It is done; its caller runs next.
    Return,
    /// It failed, and that also ends the nearest `skipped` callers. The one after them runs next.
    Throw {
        /// How many callers have no handler.
        skipped: u32,
    },
    /// The chain waits, and will go on with this continuation.
    Suspend(Continuation<T>),
}

/// The rest of a suspended function, with the callers that wait for it. Clones share it.
#[derive(Debug)]
pub struct Continuation<T>(Arc<Suspended<T>>);

#[derive(Debug)]
struct Suspended<T> {
    node: Node,
    function: fn(&T) -> Step<T>,
    data: T,
    caller: Option<Continuation<T>>,
}

impl<T> Continuation<T> {
    /// A continuation that calls `function` with `data`. Profiles name it after `function`;
    /// `state` says which await it is at, in the executor's own numbering.
    pub fn new(function: fn(&T) -> Step<T>, state: i32, data: T, caller: Option<Self>) -> Self {
        let address = function as usize as u64;
        let caller_node = (caller.as_ref()).map_or(std::ptr::null(), |caller| &caller.0.node);
        // SAFETY: the caller's node is inside an `Arc` that the new continuation holds.
        let node = unsafe { Node::new(Frame { address, state }, caller_node) };
        Self(Arc::new(Suspended {
            node,
            function,
            data,
            caller,
        }))
    }

    /// The continuation that waits for this one.
    pub fn caller(&self) -> Option<&Self> {
        self.0.caller.as_ref()
    }

    fn link(&self) -> u64 {
        &raw const self.0.node as u64
    }
}

impl<T> Clone for Continuation<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Drop for Suspended<T> {
    /// In a loop, so that a long chain cannot overflow the stack.
    fn drop(&mut self) {
        let mut next = self.caller.take();
        while let Some(mut last_owner) = next.and_then(|caller| Arc::into_inner(caller.0)) {
            next = last_owner.caller.take();
        }
    }
}

/// One logical flow of control, from its creation to the return of its last continuation.
#[derive(Debug)]
pub struct Chain {
    context: Context,
    task: ChainedTask,
}

impl Drop for Chain {
    fn drop(&mut self) {
        self.task.end();
    }
}

impl Chain {
    /// A chain that profiles show under the functions that called this one.
    #[inline(always)]
    #[expect(clippy::new_without_default, reason = "it matters where it is called")]
    pub fn new() -> Self {
        let context = Context::here();
        let task = ChainedTask::begin(context.origin);
        Self { context, task }
    }

    /// Runs `first` and then its callers, until one suspends or none is left. Returns the
    /// continuation to resume later, if there is one. A continuation may resume other chains.
    pub fn resume<T>(&mut self, first: &Continuation<T>) -> Option<Continuation<T>> {
        let running = self.task.resume(Some(&first.0.node), first.link(), 0);
        let next = Dispatcher::enter(&mut self.context, Some(&first.0.node), |dispatcher| {
            let mut current = first;
            loop {
                let Suspended { function, data, .. } = &*current.0;
                let skipped = match dispatcher.call(|| function(data)) {
                    Step::Return => 0,
                    Step::Throw { skipped } => skipped,
                    Step::Suspend(next) => {
                        dispatcher.suspend_at(&next.0.node);
                        return Some(next);
                    }
                };
                current =
                    successors(current.caller(), |next| next.caller()).nth(skipped as usize)?;
                dispatcher.advance(skipped);
            }
        });
        if let Some(next) = &next {
            self.task.go_on(next.link(), || 0);
        }
        drop(running);
        if next.is_none() {
            std::mem::take(&mut self.task).end();
        }
        next
    }
}
