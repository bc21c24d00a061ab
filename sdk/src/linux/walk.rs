//! Walks the spawner's own stack, without frame pointers.
//!
//! It reads only between the stack pointer and the top of this thread's stack, so a wrong rule can
//! end the walk but cannot fault.

use std::arch::asm;
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::rules::{self, Rule};
use crate::origin::Addresses;

/// The registers at one instruction of a function that has not returned yet.
pub struct Site {
    address: u64,
    sp: u64,
    bp: u64,
}

impl Site {
    /// A site inside the function that this is inlined into.
    #[inline(always)]
    pub fn here() -> Self {
        let (address, sp, bp);
        // SAFETY: it only copies registers. They are named, so that none of them is rbp.
        unsafe {
            asm!(
                "2: lea rax, [rip + 2b]",
                "mov rcx, rsp",
                "mov rdx, rbp",
                out("rax") address,
                out("rcx") sp,
                out("rdx") bp,
                options(preserves_flags),
            );
        }
        Self { address, sp, bp }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// Pushes this site and its callers, up to the nearest trampoline or the start of the thread.
    /// False if it did not get that far.
    pub fn walk(&self, addresses: &mut Addresses) -> bool {
        addresses.push(self.address);
        let stack = thread_stack();
        // A fiber or a signal handler may run on a stack whose bounds we do not know.
        stack.contains(&self.sp) && self.push_callers(self.sp..stack.end, addresses).is_some()
    }

    fn push_callers(&self, live: Range<u64>, addresses: &mut Addresses) -> Option<()> {
        let read = |address: u64| {
            let readable = live.contains(&address) && address.is_multiple_of(8);
            // SAFETY: the word is in the part of this thread's stack that is in use.
            readable.then(|| unsafe { (address as *const u64).read_volatile() })
        };
        let (mut sp, mut bp) = (self.sp, self.bp);
        let mut rule = rules::at(self.address);
        loop {
            let frame = match rule {
                Rule::Frame(frame) => frame,
                Rule::Root => return Some(()),
                Rule::Trampoline | Rule::Unknown => return None,
            };
            let cfa = (if frame.from_bp { bp } else { sp }).checked_add(frame.cfa_offset)?;
            if cfa <= sp {
                return None;
            }
            let caller = read(cfa - 8)?.checked_sub(1)?;
            if frame.bp_below_cfa != 0 {
                bp = read(cfa.checked_sub(frame.bp_below_cfa)?)?;
            }
            sp = cfa;
            rule = rules::at(caller);
            if rule == Rule::Trampoline {
                return Some(());
            }
            addresses.try_push(caller).ok()?;
        }
    }
}

fn thread_stack() -> Range<u64> {
    thread_local! {
        static BOUNDS: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
    }
    let (start, end) = BOUNDS.get().unwrap_or_else(ask_thread_stack);
    BOUNDS.set(Some((start, end)));
    start..end
}

#[cold]
fn ask_thread_stack() -> (u64, u64) {
    let mut attributes = MaybeUninit::uninit();
    let (mut start, mut length) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are used and destroyed only once they have been filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut length);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    (start as u64, start as u64 + length as u64)
}

#[cfg(test)]
mod tests {
    use std::ffi::{c_int, c_void};
    use std::hint::black_box;

    use super::*;
    use crate::platform::call_through;

    unsafe extern "C" {
        fn _Unwind_Backtrace(
            visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
            argument: *mut c_void,
        ) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> u64;
    }

    /// The callers of this function by our walk and by the system's unwinder.
    #[inline(never)]
    fn both_walks() -> (Vec<u64>, Vec<u64>) {
        extern "C" fn visit(frame: *mut c_void, addresses: *mut c_void) -> c_int {
            // SAFETY: the unwinder passed `frame`, and our vector back.
            unsafe { (*addresses.cast::<Vec<u64>>()).extend(_Unwind_GetIP(frame).checked_sub(1)) };
            0
        }
        let (mut ours, mut system) = (Addresses::new(), Vec::<u64>::new());
        assert!(Site::here().walk(&mut ours));
        // SAFETY: `visit` has the signature that the unwinder expects.
        unsafe { _Unwind_Backtrace(visit, (&raw mut system).cast()) };
        (ours[1..].to_vec(), system[1..].to_vec())
    }

    #[inline(never)]
    fn through_realigned_frames(depth: u32) -> (Vec<u64>, Vec<u64>) {
        #[repr(align(128))]
        struct Aligned(u32);
        let aligned = Aligned(depth);
        black_box(match black_box(&aligned).0 {
            0 => both_walks(),
            _ => through_realigned_frames(depth - 1),
        })
    }

    #[test]
    fn the_walk_equals_the_system_unwinders_cold_and_cached() {
        for _ in 0..2 {
            let (ours, system) = through_realigned_frames(5);
            assert!(ours.len() > 8);
            assert_eq!(ours, system);
        }
    }

    #[test]
    fn the_walk_ends_below_the_nearest_trampoline() {
        let (ours, system) = call_through(3, || call_through(9, || through_realigned_frames(1)));
        assert!(system.starts_with(&ours));
        let table = crate::platform::trampolines::table();
        assert_eq!(table.slot_of(system[ours.len()]), Some(9));
    }

    #[test]
    fn a_foreign_stack_gives_the_site_alone() {
        let heap = Box::new([0u64; 8]);
        let site = Site {
            sp: heap.as_ptr() as u64,
            ..Site::here()
        };
        let mut addresses = Addresses::new();
        assert!(!site.walk(&mut addresses));
        assert_eq!(addresses[..], [site.address]);
    }
}
