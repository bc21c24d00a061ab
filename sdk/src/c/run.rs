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
use crate::waits::ChainedTask;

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
    dispatcher: Cell<*const Dispatcher<'static>>,
    /// The dispatcher's chain is no longer true.
    disowned: Cell<bool>,
    // The step that runs or is next to run. Copying it as a whole would stall on its fields' stores.
    frame: Cell<*const Frame>,
    argument: Cell<*mut c_void>,
    /// `None` from its call to a transfer.
    function: Cell<Option<Function>>,
    /// The argument of the function that runs.
    running: Cell<*const c_void>,
    /// The task that runs, if it has not ended. Only compared, never read.
    task: Cell<Option<*const Task>>,
    waits: Cell<ChainedTask>,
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
            dispatcher: Cell::new(null()),
            disowned: Cell::new(false),
            running: Cell::new(null()),
            frame: Cell::new(first.frame),
            argument: Cell::new(first.argument),
            function: Cell::new(Some(first.function)),
            task: Cell::new(None),
            waits: Cell::default(),
            in_sdk: Cell::new(true),
        };
        INNERMOST.set(&raw const run);
        let mut room = Room::new();
        let mut task = task;
        while run.function.get().is_some() {
            // SAFETY: promised by the caller.
            unsafe { run.dispatch(task, &mut room) };
            task = null();
        }
        run.in_sdk.set(false);
    }

    /// Accepts `next` if `from` is what this thread's innermost loop has called. Whatever the app
    /// has called by itself does not return to that loop, and now goes where we cannot follow.
    #[inline]
    pub fn transfer(from: *const c_void, next: Step) -> bool {
        // SAFETY: a run takes itself off the list before its stack frame ends.
        let Some(run) = (unsafe { INNERMOST.get().as_ref() }) else {
            return false;
        };
        if run.running.get() != from {
            // SAFETY: the app runs only inside `dispatch`, which has stored its dispatcher.
            unsafe { &*run.dispatcher.get() }.disown();
            run.disowned.set(true);
            return false;
        }
        let is_first = run.function.get().is_none();
        if is_first {
            run.frame.set(next.frame);
            run.argument.set(next.argument);
            run.function.set(Some(next.function));
        }
        is_first
    }

    /// If `task` is running here, its dispatcher will say that it is complete.
    pub fn end(task: *const Task) {
        // SAFETY: as in `transfer`.
        if let Some(run) = unsafe { INNERMOST.get().as_ref() } {
            run.task.set(run.task.get().filter(|&own| own != task));
        }
    }

    pub fn running_task() -> ChainedTask {
        // SAFETY: as in `transfer`.
        unsafe { INNERMOST.get().as_ref() }.map_or_else(ChainedTask::default, |run| run.waits.get())
    }

    /// Runs continuations until there is none, or the next is of another chain.
    #[inline(always)]
    unsafe fn dispatch(&self, task: *const Task, room: &mut Room) {
        // SAFETY: promised when the step was made.
        let mut chain = unsafe { Chain::copy(self.frame.get(), room) };
        let of_chain = chain.as_ref().map_or(null(), |chain| chain.task);
        let task = if task.is_null() { of_chain } else { task };
        // SAFETY: promised by the caller, or when the step was made.
        let own = unsafe { task.as_ref() };
        let mut context = own.map_or_else(Context::default, Task::context);
        self.waits
            .set(own.map_or_else(ChainedTask::default, |task| task.waits));
        if chain.is_none() {
            context.origin = ChainId::LOST;
        }
        self.task.set(Some(task));
        let first = chain.as_ref().and_then(Chain::innermost);
        let function = self
            .function
            .get()
            .map_or(0, |function| function as usize as u64);
        let _running = (self.waits.get()).resume(first, self.frame.get() as u64, function);
        Dispatcher::enter(
            &mut context,
            first,
            #[inline(always)]
            |dispatcher| {
                self.run_chain(dispatcher, &mut chain);
                if self.task.get().is_some() {
                    dispatcher.suspend();
                }
            },
        );
    }

    #[inline(always)]
    fn run_chain(&self, dispatcher: &Dispatcher<'_>, chain: &mut Option<Chain<'_>>) {
        self.dispatcher.set(std::ptr::from_ref(dispatcher).cast());
        while let Some(function) = self.function.take() {
            self.running.set(self.argument.get());
            self.in_sdk.set(false);
            // SAFETY: promised when the step was made.
            unsafe { dispatcher.call_function(function, self.argument.get()) };
            self.in_sdk.set(true);
            let goes_on = !self.disowned.take() && self.function.get().is_some();
            let Some(chain) = chain.as_mut().filter(|_| goes_on) else {
                return;
            };
            // SAFETY: promised when the step was made.
            match unsafe { chain.follow(self.frame.get()) } {
                Move::Return => dispatcher.advance(0),
                Move::Call(callee) => dispatcher.descend(callee),
                Move::Elsewhere => return,
            }
            self.waits
                .get()
                .go_on(self.frame.get() as u64, || chain.length());
        }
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
