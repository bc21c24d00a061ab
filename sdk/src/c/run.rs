//! One call of `awaitscope_resume` or `awaitscope_poll`: a loop that runs each continuation that
//! the one before has transferred to. So transfers never grow the stack, and the chain changes
//! only while no trampoline of this loop is on it.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null;

use awaitscope_protocol::ChainId;

use super::chain::{Chain, Move, Room};
use super::{Frame, Task};
use crate::context::Context;
use crate::dispatch::{Dispatcher, Function};

/// A continuation that is about to run.
#[derive(Clone, Copy)]
pub struct Step {
    frame: *const Frame,
    function: Function,
    argument: *mut c_void,
}

impl Step {
    /// # Safety
    ///
    /// `function` may be called with `argument`. Until then `frame` is null, or it, its callers and
    /// their task are valid and do not change.
    #[inline]
    pub unsafe fn new(frame: *const Frame, function: Function, argument: *mut c_void) -> Self {
        Self {
            frame,
            function,
            argument,
        }
    }
}

thread_local! {
    static INNERMOST: Cell<*const Run> = const { Cell::new(null()) };
}

pub struct Run {
    outer: *const Run,
    /// The argument of the function that runs.
    running: Cell<*const c_void>,
    next: Cell<Option<Step>>,
    /// The task that runs, if it has not ended. Only compared, never read.
    task: Cell<Option<*const Task>>,
    /// What unwinds while this is set comes from the SDK, not from the app.
    in_sdk: Cell<bool>,
}

impl Run {
    /// Runs `first`, which is part of `task` if it has no frame, and all that it transfers to.
    ///
    /// # Safety
    ///
    /// `task` is null or valid.
    #[inline(always)]
    pub unsafe fn start(first: Step, task: *const Task) {
        let run = Self {
            outer: INNERMOST.get(),
            running: Cell::new(null()),
            next: Cell::new(None),
            task: Cell::new(None),
            in_sdk: Cell::new(true),
        };
        INNERMOST.set(&raw const run);
        let mut room = Room::new();
        let (mut next, mut task) = (Some(first), task);
        while let Some(step) = next {
            // SAFETY: promised by the caller.
            next = unsafe { run.dispatch(step, task, &mut room) };
            task = null();
        }
        run.in_sdk.set(false);
    }

    /// Accepts `next` if `from` is what this thread's innermost loop has called. Whatever the app
    /// has called by itself does not return to that loop.
    #[inline]
    pub fn transfer(from: *const c_void, next: Step) -> bool {
        // SAFETY: a run takes itself off the list before its stack frame ends.
        let run = unsafe { INNERMOST.get().as_ref() };
        let run = run.filter(|run| run.running.get() == from && run.next.get().is_none());
        run.inspect(|run| run.next.set(Some(next))).is_some()
    }

    /// If `task` is running here, its dispatcher will say that it is complete.
    pub fn end(task: *const Task) {
        // SAFETY: as in `transfer`.
        if let Some(run) = unsafe { INNERMOST.get().as_ref() } {
            run.task.set(run.task.get().filter(|&own| own != task));
        }
    }

    /// Runs continuations of one chain. Returns the next of another.
    #[inline(always)]
    unsafe fn dispatch(&self, mut step: Step, task: *const Task, room: &mut Room) -> Option<Step> {
        // SAFETY: promised when the step was made.
        let mut chain = unsafe { Chain::copy(step.frame, room) };
        let of_chain = chain.as_ref().map_or(null(), |chain| chain.task);
        let task = if task.is_null() { of_chain } else { task };
        // SAFETY: promised by the caller, or when the step was made.
        let mut context = unsafe { task.as_ref() }.map_or_else(Context::default, Task::context);
        if chain.is_none() {
            context.origin = ChainId::LOST;
        }
        self.task.set(Some(task));
        let first = chain.as_ref().and_then(Chain::innermost);
        Dispatcher::enter(&mut context, first, |dispatcher| {
            let next = loop {
                self.running.set(step.argument);
                self.in_sdk.set(false);
                // SAFETY: promised when the step was made.
                unsafe { dispatcher.call_function(step.function, step.argument) };
                self.in_sdk.set(true);
                let Some(next) = self.next.take() else {
                    break None;
                };
                // SAFETY: promised when the step was made.
                match (chain.as_mut()).map(|chain| unsafe { chain.follow(next.frame) }) {
                    Some(Move::Return) => dispatcher.advance(0),
                    Some(Move::Call(callee)) => dispatcher.descend(callee),
                    Some(Move::Elsewhere) | None => break Some(next),
                }
                step = next;
            };
            if self.task.get().is_some() {
                dispatcher.suspend();
            }
            next
        })
    }
}

impl Drop for Run {
    #[inline(always)]
    fn drop(&mut self) {
        if self.in_sdk.get() {
            std::process::abort();
        }
        INNERMOST.set(self.outer);
    }
}
