//! Makes `perf script` print logical stacks:
//!
//! ```sh
//! perf script --dlfilter libawaitscope_perf.so --dlarg events.awaitscope
//! ```
//!
//! These are the functions that perf calls. The work is in `awaitscope::perf_script`.

mod abi;
mod perf;

use std::ffi::{c_char, c_int, c_void};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use awaitscope::perf_script::Filter;

use crate::abi::Context;
use crate::perf::Perf;

/// Tells perf to print nothing of its own for a sample.
const DROP: c_int = 1;

/// Runs `work`, which says itself why it fails. Then perf ends at once: it would ignore a failure
/// of `stop`, blame its own file for any other, and unload code that other threads still run.
fn or_exit<T>(work: impl FnOnce() -> Option<T>) -> T {
    let result = catch_unwind(AssertUnwindSafe(work)).ok().flatten();
    result.unwrap_or_else(|| std::process::exit(1))
}

/// Opens the events.
///
/// # Safety
///
/// Only perf calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn start(data: *mut *mut c_void, context: Context) -> c_int {
    // SAFETY: the context is this call's.
    let filter = or_exit(|| Filter::start(unsafe { Perf::new(context) }.arguments()));
    // SAFETY: perf passes the place of what it hands to the other calls.
    unsafe { data.write(Box::into_raw(Box::new(filter)).cast()) };
    0
}

/// Joins a sample that has passed perf's own filters.
///
/// # Safety
///
/// Only perf calls it, after `start`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn filter_event(
    data: *mut c_void,
    sample: *const c_void,
    context: Context,
) -> c_int {
    or_exit(|| {
        // SAFETY: `start` has made the filter, and perf makes one call at a time.
        let (filter, perf) = unsafe { (data.cast::<Filter>().as_mut()?, Perf::new(context)) };
        // SAFETY: the sample is this call's.
        let Some(sample) = (unsafe { perf.sample(sample.cast()) }) else {
            let line = "error: this perf tells a dlfilter too little; use awaitscope report";
            let _ = writeln!(std::io::stderr(), "{line}");
            return None;
        };
        filter.take(&sample, &perf).then_some(DROP)
    })
}

/// Prints all samples.
///
/// # Safety
///
/// Only perf calls it, last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stop(data: *mut c_void, _: Context) -> c_int {
    // perf also stops a filter that it has not started.
    if !data.is_null() {
        // SAFETY: it flushes every stream. What perf has printed, such as its header, goes first.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        // SAFETY: `start` has made the box, and no call follows.
        let filter = unsafe { Box::from_raw(data.cast::<Filter>()) };
        or_exit(|| filter.finish().then_some(()));
    }
    0
}

/// For `perf script --list-dlfilters`.
///
/// # Safety
///
/// `long` can be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn filter_description(long: *mut *const c_char) -> *const c_char {
    let usage = c"Give it the file of `awaitscope record --events-only` as --dlarg.
The samples must be those of `perf record -k mono -g`.";
    // SAFETY: promised by the caller.
    unsafe { long.write(usage.as_ptr()) };
    c"Print samples under their async callers".as_ptr()
}
