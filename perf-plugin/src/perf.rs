//! What perf tells during one call, in safe terms.

use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;

use awaitscope::perf_script::{Addresses, Callers, Event, Location, Sample};

use crate::abi::{self, Context, Functions};

/// perf copies its functions here when it loads the library.
#[unsafe(export_name = "perf_dlfilter_fns")]
// SAFETY: each field is a number or an optional function.
static mut FUNCTIONS: Functions = unsafe { std::mem::zeroed() };

pub struct Perf {
    context: Context,
    functions: &'static Functions,
}

impl Perf {
    /// # Safety
    ///
    /// `context` is that of the call that perf is making, and the result does not outlive it.
    pub unsafe fn new(context: Context) -> Self {
        let functions = &raw const FUNCTIONS;
        Self {
            context,
            // SAFETY: perf has written them before its first call, and does not again.
            functions: unsafe { &*functions },
        }
    }

    /// Each `--dlarg`.
    pub fn arguments(&self) -> Vec<OsString> {
        let mut count = 0;
        // SAFETY: perf returns null or `count` strings.
        unsafe {
            let list = (self.functions.arguments).map(|get| get(self.context, &raw mut count));
            let list = slice(list.unwrap_or(std::ptr::null()), count.max(0) as usize);
            let word = |&word| OsStr::from_bytes(text(word)).into();
            list.iter().map(word).collect()
        }
    }

    /// `None` if perf does not tell all of it.
    ///
    /// # Safety
    ///
    /// `sample` is that of this call.
    pub unsafe fn sample(&self, sample: *const abi::Sample) -> Option<Sample<'_>> {
        // SAFETY: a sample starts with its size. All that it and perf's answers point at is valid
        // until the call returns.
        unsafe {
            if sample.is_null() || ((*sample).size as usize) < size_of::<abi::Sample>() {
                return None;
            }
            let sample = &*sample;
            let attributes = self.functions.attributes?(self.context).as_ref()?;
            let own = self.functions.resolve_ip?(self.context);
            Some(Sample {
                pid: sample.pid.cast_unsigned(),
                thread: sample.tid.cast_unsigned(),
                thread_name: if own.is_null() {
                    &[]
                } else {
                    text((*own).thread_name)
                },
                cpu: sample.cpu.try_into().ok(),
                time: sample.time,
                period: sample.period,
                event: event(text(sample.event), attributes),
                ip: sample.ip,
                is_user_mode: sample.cpu_mode == abi::MODE_USER,
                chain: slice(sample.chain, sample.chain_length as usize),
            })
        }
    }
}

impl Addresses for Perf {
    fn resolve(&self, address: u64, take: &mut dyn FnMut(Location<'_>)) {
        let Some(resolve) = self.functions.resolve_address else {
            return;
        };
        // SAFETY: all zeros is a valid location, perf writes no more than its size, and what it
        // points at is valid until its release.
        unsafe {
            let mut found: abi::Location = std::mem::zeroed();
            found.size = size_of::<abi::Location>() as u32;
            if resolve(self.context, address, &raw mut found) != 0 {
                return;
            }
            if !found.file.is_null() {
                take(Location {
                    file: text(found.file),
                    build_id: slice(found.build_id, found.build_id_size as usize),
                    offset: found.address,
                    symbol: text(found.symbol),
                    symbol_offset: found.symbol_offset,
                });
            }
            if let Some(release) = self.functions.release {
                release(self.context, &raw mut found);
            }
        }
    }
}

fn event<'a>(name: &'a [u8], attributes: &abi::Attributes) -> Event<'a> {
    let samples = |what| attributes.sample_type & what != 0;
    let is_set = |flag| attributes.flags & flag != 0;
    Event {
        name,
        is_monotonic: samples(abi::SAMPLE_TIME)
            && is_set(abi::USE_CLOCKID)
            && attributes.clock == libc::CLOCK_MONOTONIC,
        callers: if samples(abi::SAMPLE_CALLCHAIN) && !is_set(abi::EXCLUDE_CALLCHAIN_USER) {
            Callers::FramePointers
        } else if samples(abi::SAMPLE_STACK_USER) {
            Callers::Dwarf
        } else {
            Callers::None
        },
        max_frames: attributes.max_frames,
    }
}

/// # Safety
///
/// `text` is null, or a C string that lasts for `'a`.
unsafe fn text<'a>(text: *const c_char) -> &'a [u8] {
    if text.is_null() {
        return &[];
    }
    // SAFETY: promised by the caller.
    unsafe { CStr::from_ptr(text) }.to_bytes()
}

/// # Safety
///
/// `start` is null, or the first of `length` values that last for `'a`.
unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    if start.is_null() {
        return &[];
    }
    // SAFETY: promised by the caller.
    unsafe { std::slice::from_raw_parts(start, length) }
}
