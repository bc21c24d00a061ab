//! Runs the BPF program's unwinder in this process, on a copy of a stack. The JIT's code and
//! unwind info are read from the live process; if there is none, frame pointers stand in.

use std::cell::Cell;
use std::ffi::c_void;

use crate::abi::{MAX_FRAMES, WALK_FROM_STUB, WALK_GUESSED, Walk};
use crate::machine::{REGISTERS, STACK_POINTER, address_mask};
use crate::{End, MappingList, Pid, Pool};

/// A read that misses the copy by more than this was astray, and not in a deeper stack.
const LARGEST_FRAME: u64 = 8 << 20;

/// A walk that stopped at code without a table, and the stack memory that it needs to go on.
#[derive(Clone, Debug)]
pub struct UnfinishedWalk {
    walk: Walk,
    /// Addresses and bytes, rising. Pages that could not be read leave gaps.
    pieces: Vec<(u64, Vec<u8>)>,
    /// The last address outside them that the walk has tried to read.
    missed: Cell<Option<u64>>,
}

struct Context<'a> {
    process: Option<Pid>,
    pool: &'a Pool,
    stack: &'a UnfinishedWalk,
}

#[repr(C)]
struct Memory {
    context: *const c_void,
    pool_word: unsafe extern "C" fn(*const c_void, u32) -> u32,
    stack_word: unsafe extern "C" fn(*const c_void, u64, &mut u64) -> bool,
    process_bytes: unsafe extern "C" fn(*const c_void, u64, *mut c_void, u32) -> bool,
}

unsafe extern "C" {
    fn awaitscope_walk(
        memory: &Memory,
        list: u32,
        count: u32,
        walk: &mut Walk,
        frames: *mut u64,
        room: u32,
    ) -> u32;
}

/// # Safety
///
/// `context` points at a `Context`.
unsafe extern "C" fn pool_word(context: *const c_void, index: u32) -> u32 {
    // SAFETY: promised by the caller.
    unsafe { &*context.cast::<Context<'_>>() }.pool.word(index)
}

/// # Safety
///
/// `context` points at a `Context`.
unsafe extern "C" fn stack_word(context: *const c_void, address: u64, word: &mut u64) -> bool {
    // SAFETY: promised by the caller.
    let stack = unsafe { &*context.cast::<Context<'_>>() }.stack;
    stack.word(address).map(|found| *word = found).is_some()
}

/// # Safety
///
/// `context` points at a `Context`, and `to` at room for `size` bytes.
unsafe extern "C" fn process_bytes(
    context: *const c_void,
    address: u64,
    to: *mut c_void,
    size: u32,
) -> bool {
    // SAFETY: promised by the caller.
    unsafe {
        match (*context.cast::<Context<'_>>()).process {
            Some(process) => read_process(process, address, to, size),
            None => {
                to.write_bytes(0, size as usize);
                false
            }
        }
    }
}

/// Gives zeros if it fails, as the kernel's helper does.
///
/// # Safety
///
/// `to` has room for `size` bytes.
pub(crate) unsafe fn read_process(process: Pid, address: u64, to: *mut c_void, size: u32) -> bool {
    let [local, remote] = [to, address as *mut c_void].map(|iov_base| libc::iovec {
        iov_base,
        iov_len: size as usize,
    });
    // SAFETY: promised by the caller. The kernel checks the remote range.
    unsafe {
        let read = libc::process_vm_readv(process.0 as libc::pid_t, &local, 1, &remote, 1, 0);
        if read != size as isize {
            to.write_bytes(0, size as usize);
        }
        read == size as isize
    }
}

impl UnfinishedWalk {
    /// A walk from the instruction at `pc`. The registers are in the order of their DWARF numbers.
    pub fn at(pc: u64, registers: [u64; REGISTERS]) -> Self {
        Self::new(Walk {
            pc,
            registers,
            address_mask: address_mask(),
            known: u32::MAX >> (32 - REGISTERS),
            indirect: 0,
            flags: 0,
            end: 0,
            padding: 0,
        })
    }

    /// The same, for a recorded thread. `stack` starts at its stack pointer.
    pub fn of_copy(pc: u64, registers: [Option<u64>; REGISTERS], stack: &[u8]) -> Self {
        let mut this = Self::at(pc, registers.map(Option::unwrap_or_default));
        for (number, value) in registers.iter().enumerate() {
            this.walk.known &= !(u32::from(value.is_none()) << number);
        }
        this.add_memory(this.walk.registers[STACK_POINTER], stack);
        this
    }

    pub(crate) fn new(walk: Walk) -> Self {
        Self {
            walk,
            pieces: Vec::new(),
            missed: Cell::new(None),
        }
    }

    /// Adds stack memory above all that was added before.
    pub fn add_memory(&mut self, address: u64, bytes: &[u8]) {
        match self.pieces.last_mut() {
            Some((start, piece)) if address.wrapping_sub(*start) == piece.len() as u64 => {
                piece.extend_from_slice(bytes);
            }
            _ => self.pieces.push((address, bytes.to_vec())),
        }
    }

    /// The address that the walk stands at.
    pub fn address(&self) -> u64 {
        self.walk.pc
    }

    /// Whether a step has followed a frame pointer.
    pub fn guessed(&self) -> bool {
        self.walk.flags & WALK_GUESSED != 0
    }

    /// Whether it needed more of the stack than was copied.
    pub fn outran_copy(&self) -> bool {
        let stands_at = self.walk.registers[STACK_POINTER];
        (self.missed.get()).is_some_and(|address| address.wrapping_sub(stands_at) < LARGEST_FRAME)
    }

    /// Whether it needed the stack, and the buffer had no room for any of that.
    pub(crate) fn lacks_copy(&self) -> bool {
        self.pieces.is_empty() && self.outran_copy()
    }

    pub(crate) fn began_in_stub(&self) -> bool {
        self.walk.flags & WALK_FROM_STUB != 0
    }

    /// Appends to `frames` as far as the walk gets. After [`End::NoTable`] it can go on again.
    pub fn resume(
        &mut self,
        process: Pid,
        pool: &Pool,
        mappings: &MappingList,
        frames: &mut Vec<u64>,
    ) -> End {
        self.run(Some(process), pool, mappings, frames, MAX_FRAMES)
    }

    /// The same for a walk [`of_copy`](Self::of_copy), whose process cannot be read. It can go on
    /// after [`End::NoMapping`] too.
    pub fn resume_offline(
        &mut self,
        pool: &Pool,
        mappings: &MappingList,
        frames: &mut Vec<u64>,
    ) -> End {
        if frames.is_empty() {
            let sampled = self.walk;
            let end = self.run(None, pool, mappings, frames, 1);
            if end != End::TooDeep {
                return end;
            }
            self.take_back_popped(&sampled);
        }
        self.run(None, pool, mappings, frames, MAX_FRAMES)
    }

    /// In an epilog, a rule still has a register in the slot that it was popped from. That is below
    /// the stack pointer, and so not in the copy.
    fn take_back_popped(&mut self, sampled: &Walk) {
        for (number, register) in self.walk.registers.iter_mut().enumerate() {
            let bit = 1 << number;
            if self.walk.indirect & sampled.known & bit != 0
                && *register < sampled.registers[STACK_POINTER]
            {
                *register = sampled.registers[number];
                self.walk.indirect &= !bit;
            }
        }
    }

    /// Stops when `frames` has `most`.
    fn run(
        &mut self,
        process: Option<Pid>,
        pool: &Pool,
        mappings: &MappingList,
        frames: &mut Vec<u64>,
        most: usize,
    ) -> End {
        let mut walk = self.walk;
        let context = Context {
            process,
            pool,
            stack: self,
        };
        let memory = Memory {
            context: (&raw const context).cast(),
            pool_word,
            stack_word,
            process_bytes,
        };
        let (list, count) = mappings.index_and_count();
        let mut found = [0; MAX_FRAMES];
        let room = most.min(MAX_FRAMES).saturating_sub(frames.len()) as u32;
        // SAFETY: `found` has room for that many frames, `context` outlives the call, and the
        // unwinder reaches all other memory through the three functions, which check bounds.
        let written =
            unsafe { awaitscope_walk(&memory, list, count, &mut walk, found.as_mut_ptr(), room) };
        frames.extend(&found[..written as usize]);
        self.walk = walk;
        End::from_number(walk.end)
    }

    fn word(&self, address: u64) -> Option<u64> {
        let found = self.pieces.iter().find_map(|(start, bytes)| {
            let rest = bytes.get(usize::try_from(address.checked_sub(*start)?).ok()?..)?;
            rest.first_chunk().copied().map(u64::from_ne_bytes)
        });
        if found.is_none() {
            self.missed.set(Some(address));
        }
        found
    }
}
