//! The replacements for tokio's spawn functions.

use tokio::task::JoinHandle;

use crate::context::Context;
use crate::dispatch::Dispatcher;
use crate::traced::spawned;
use crate::waits::Node;

/// As [`tokio::spawn`], and profiles show the task under the functions that called this one.
///
/// # Panics
///
/// Outside a tokio runtime, as `tokio::spawn` does.
#[inline(always)]
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    tokio::spawn(spawned(future))
}

/// As [`tokio::task::spawn_blocking`], and profiles show the work under the functions that called
/// this one.
///
/// # Panics
///
/// Outside a tokio runtime, as `tokio::task::spawn_blocking` does.
#[inline(always)]
#[track_caller]
pub fn spawn_blocking<F, R>(f: F) -> JoinHandle<R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    let mut context = Context::here();
    let node = Node::queued(context.origin, 0);
    tokio::task::spawn_blocking(move || {
        node.run(context.origin, || {
            Dispatcher::enter(&mut context, None, |dispatcher| dispatcher.call(f))
        })
    })
}
