//! The C ABI. `sdk/c/include/awaitscope.h` is its contract, and what `# Safety` means below.
//!
//! Released layouts and signatures never change. No panic leaves these functions: they abort.

mod chain;
mod run;

use std::ffi::{c_int, c_void};
use std::ptr::null;

use awaitscope_protocol::ChainId;

use self::run::{Run, Step};
use crate::context::Context;
use crate::dispatch::Function;
use crate::platform::Site;
use crate::waits::{ChainedTask, note_wake, wants_wakes};

const ABI_VERSION: u32 = 2;

/// `awaitscope_task`. All zeros is a task that nobody spawned.
#[repr(C)]
#[derive(Default)]
struct Task {
    id: u64,
    origin: u32,
    _for_later_releases: [u32; 3],
    waits: ChainedTask,
}

/// `awaitscope_frame`.
#[repr(C)]
struct Frame {
    caller: *const Frame,
    address: *const c_void,
    task: *const Task,
    state: i32,
    _flags: u32,
}

const _: () = assert!(size_of::<Task>() == 32 && size_of::<Frame>() == 3 * size_of::<usize>() + 8);

impl Task {
    /// A copy, because the task may be freed while its dispatcher is active.
    fn context(&self) -> Context {
        Context {
            origin: ChainId(self.origin),
            // Several threads may run parts of one task, so it cannot be given an id later.
            id: match self.id {
                0 => std::ptr::from_ref(self) as u64,
                id => id,
            },
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn awaitscope_abi_version() -> u32 {
    ABI_VERSION
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn awaitscope_task_begin(task: *mut Task) {
    if task.is_null() {
        return;
    }
    // Without an agent the site is all that is kept, so it must be the app's.
    let Context { origin, id } = Context::at(&Site::of_caller());
    let begun = Task {
        id,
        origin: origin.0,
        waits: ChainedTask::begin(origin),
        ..Task::default()
    };
    // SAFETY: the caller lends the memory, which may be uninitialized.
    unsafe { task.write(begun) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn awaitscope_task_end(task: *mut Task) {
    // SAFETY: the caller lends the task.
    if let Some(task) = unsafe { task.as_mut() } {
        Run::end(task);
        task.waits.end();
        *task = Task::default();
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn awaitscope_task_wake(task: *const Task) {
    // SAFETY: the caller lends the task.
    if let Some(task) = unsafe { task.as_ref() } {
        note_wake(task.waits.0, false);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn awaitscope_frame_wake(frame: *const Frame) {
    if wants_wakes() {
        // SAFETY: the caller lends the frame, its callers and their task.
        unsafe {
            let frames = std::iter::successors(frame.as_ref(), |frame| frame.caller.as_ref());
            awaitscope_task_wake(frames.last().map_or(null(), |frame| frame.task));
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn awaitscope_will_wait_on(cause: c_int) {
    Run::running_task().will_wait_on(cause as usize);
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn awaitscope_poll(
    task: *const Task,
    function: Function,
    argument: *mut c_void,
) {
    // SAFETY: promised by the caller.
    unsafe { Run::start(Step::new(null(), function, argument), task) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn awaitscope_resume(
    frame: *const Frame,
    function: Function,
    argument: *mut c_void,
) {
    // SAFETY: promised by the caller.
    unsafe { Run::start(Step::new(frame, function, argument), null()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn awaitscope_transfer(
    from: *const c_void,
    frame: *const Frame,
    function: Function,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: promised by the caller.
    Run::transfer(from, unsafe { Step::new(frame, function, argument) }).into()
}
