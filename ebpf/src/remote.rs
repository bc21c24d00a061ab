//! Runs the sampler's C code in this process, on a thread that is off the CPU. Nothing stops the thread.

use std::cell::Cell;
use std::ffi::c_void;
use std::os::fd::{AsFd, OwnedFd};

use zerocopy::FromBytes;

use crate::abi::{Envelope, PAGE_BYTES, Sleeper, Walk};
use crate::host_walk::read_process;
use crate::loader::{Loader, calls};
use crate::machine::STACK_POINTER;
use crate::{End, Pid, Pool, Sample, SamplerError, UnfinishedWalk, messages, now};

/// As in `bpf/stack_copy.h`.
const MAX_COPIED_PAGES: u64 = 64;
const RED_ZONE: u64 = 128;

pub struct Remote {
    /// In the order of `enum remote_map`.
    maps: [OwnedFd; 3],
}

struct Context<'a> {
    maps: &'a [OwnedFd; 3],
    thread: Pid,
    delivered: Cell<Option<(Vec<u8>, Walk)>>,
}

/// `struct remote` of `bpf/remote.c`.
#[repr(C)]
struct Calls<'a> {
    context: &'a Context<'a>,
    pool: *const u8,
    read: unsafe extern "C" fn(&Context<'_>, u64, *mut c_void, u32) -> bool,
    look_up: unsafe extern "C" fn(&Context<'_>, u32, *const c_void, *mut c_void) -> bool,
    deliver: unsafe extern "C" fn(&Context<'_>, *const u8, u64, &Walk),
}

unsafe extern "C" {
    #[allow(improper_ctypes, reason = "C only hands the context back")]
    fn awaitscope_sample_sleeper(calls: &Calls<'_>, sleeper: &Sleeper);
}

/// # Safety
///
/// `to` has room for `size` bytes.
unsafe extern "C" fn read(context: &Context<'_>, address: u64, to: *mut c_void, size: u32) -> bool {
    // SAFETY: promised by the caller.
    unsafe { read_process(context.thread, address, to, size) }
}

/// # Safety
///
/// `key` and `value` have the sizes of those of the map.
unsafe extern "C" fn look_up(
    context: &Context<'_>,
    map: u32,
    key: *const c_void,
    value: *mut c_void,
) -> bool {
    // SAFETY: promised by the caller.
    unsafe { calls::look_up(context.maps[map as usize].as_fd(), key.cast(), value.cast()) }
}

/// # Safety
///
/// `sample` points at `size` bytes.
unsafe extern "C" fn deliver(context: &Context<'_>, sample: *const u8, size: u64, walk: &Walk) {
    // SAFETY: promised by the caller.
    let sample = unsafe { std::slice::from_raw_parts(sample, size as usize) };
    context.delivered.set(Some((sample.to_vec(), *walk)));
}

impl Remote {
    pub fn new(loader: &Loader) -> Result<Self, SamplerError> {
        let [layouts, shapes, hints] = crate::dotnet::MAPS.map(|name| loader.descriptor(name));
        let maps = [layouts?, shapes?, hints?];
        Ok(Self { maps })
    }

    /// `None` if the thread is sure to be in no async code. The sample's time is after all reading.
    pub fn sample(&self, sleeper: &Sleeper, pool: &Pool) -> Option<Sample> {
        let context = Context {
            maps: &self.maps,
            thread: Pid(sleeper.thread),
            delivered: Cell::new(None),
        };
        let calls = Calls {
            context: &context,
            pool: pool.shared_bytes().as_ptr(),
            read,
            look_up,
            deliver,
        };
        // SAFETY: the kernel's verifier has proved of this code that it stays inside its buffers and
        // the pool, whatever it reads. It calls the three functions as they ask.
        unsafe { awaitscope_sample_sleeper(&calls, sleeper) };
        let (message, walk) = context.delivered.take()?;
        let lacks_table = matches!(End::from_number(walk.end), End::NoMapping | End::NoTable);
        let unfinished = lacks_table.then(|| Box::new(with_stack(walk, sleeper)));
        let (_, body) = Envelope::read_from_prefix(&message).ok()?;
        messages::sample(now(), body, unfinished)
    }
}

/// From the leaf on, because registers of `walk` can be saved in the frames that are done.
fn with_stack(walk: Walk, sleeper: &Sleeper) -> UnfinishedWalk {
    let page_of = |walk: &Walk| walk.registers[STACK_POINTER].saturating_sub(RED_ZONE) / PAGE;
    const PAGE: u64 = PAGE_BYTES as u64;
    let (leaf, reached) = (page_of(&sleeper.walk), page_of(&walk));
    let first = leaf.max(reached.saturating_sub(MAX_COPIED_PAGES));
    let mut unfinished = UnfinishedWalk::new(walk);
    let mut bytes = [0; PAGE_BYTES];
    for page in first..reached + MAX_COPIED_PAGES {
        let (address, to) = (page.wrapping_mul(PAGE), bytes.as_mut_ptr().cast());
        // SAFETY: `bytes` has this size.
        if unsafe { read_process(Pid(sleeper.thread), address, to, PAGE as u32) } {
            unfinished.add_memory(address, &bytes);
        } else if page > reached {
            break;
        }
    }
    unfinished
}
