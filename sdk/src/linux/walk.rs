//! Walks the spawner's own stack, without frame pointers.
//!
//! It reads only between the stack pointer and the top of this thread's stack, so a wrong rule can
//! end the walk but cannot fault.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::arch;
use super::rule_cache::Rules;
use super::rules::{FrameRule, Rule};
use crate::origin::{Addresses, Reach};

/// The registers at one instruction of a function that has not returned yet.
#[derive(Clone, Copy)]
pub struct Site {
    pub(super) address: u64,
    pub(super) sp: u64,
    pub(super) fp: u64,
}

impl Site {
    /// A site inside the function that this is inlined into.
    #[inline(always)]
    pub fn here() -> Self {
        arch::site()
    }

    /// The call of the function that this is inlined into, or else a site inside that function.
    #[cfg(feature = "c")]
    #[inline(always)]
    pub fn of_caller() -> Self {
        let here = Self::here();
        // The rule is for our own frame, so it needs no bounds, which a fiber would not have.
        let caller = match Rules::default().at(here.address) {
            Rule::Frame(frame) => here.step(frame, &(here.sp..u64::MAX)),
            _ => None,
        };
        caller.unwrap_or(here)
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Pushes this site and its callers, up to the nearest trampoline or the start of the thread.
    pub fn walk(&self, addresses: &mut Addresses) -> Reach {
        addresses.push(self.address);
        let stack = thread_stack();
        // A fiber or a signal handler may run on a stack whose bounds we do not know.
        if !stack.contains(&self.sp) {
            return Reach::Part;
        }
        let reach = self.push_callers(self.sp..stack.end, addresses);
        reach.unwrap_or(Reach::Part)
    }

    fn push_callers(&self, live: Range<u64>, addresses: &mut Addresses) -> Option<Reach> {
        let (mut site, mut rules) = (*self, Rules::default());
        let mut rule = rules.at(site.address);
        while let Rule::Frame(frame) = rule {
            site = site.step(frame, &live)?;
            rule = rules.at(site.address);
            match rule {
                Rule::Trampoline => return Some(Reach::Whole),
                Rule::OtherTrampoline => return Some(Reach::OtherRing),
                _ => addresses.try_push(site.address).ok()?,
            }
        }
        (rule == Rule::Root).then_some(Reach::Whole)
    }

    /// The caller's site. `live` is the part of the stack that is in use.
    #[inline]
    fn step(&self, frame: FrameRule, live: &Range<u64>) -> Option<Self> {
        let base = if frame.from_fp { self.fp } else { self.sp };
        let cfa = (base.checked_add(frame.cfa_offset)).filter(|&cfa| cfa > self.sp)?;
        let read = |below_cfa: u64| {
            let address = cfa.checked_sub(below_cfa)?;
            let readable = live.contains(&address) && address.is_multiple_of(8);
            // SAFETY: the word is in this thread's stack.
            readable.then(|| unsafe { (address as *const u64).read_volatile() })
        };
        Some(Self {
            address: arch::unsigned(read(frame.return_below_cfa)?).checked_sub(1)?,
            sp: cfa,
            fp: match frame.fp_below_cfa {
                0 => self.fp,
                saved => read(saved)?,
            },
        })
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
        assert_eq!(Site::here().walk(&mut ours), Reach::Whole);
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

    #[inline(never)]
    fn through_a_frame_of<const BYTES: usize>() -> (Vec<u64>, Vec<u64>) {
        let room = MaybeUninit::<[u8; BYTES]>::uninit();
        black_box(&room);
        black_box(both_walks())
    }

    #[test]
    fn frames_too_large_for_the_cache_are_walked_too() {
        for walk in [
            through_a_frame_of::<300_000>,
            through_a_frame_of::<1_100_000>,
        ]
        .repeat(2)
        {
            let (ours, system) = walk();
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

    #[cfg(target_arch = "aarch64")]
    #[test]
    fn the_walk_passes_a_signed_return_address() {
        type Walks = (Vec<u64>, Vec<u64>);

        /// What GCC makes of a function under `-mbranch-protection=standard`.
        #[unsafe(naked)]
        extern "C" fn signed(walks: &mut Walks, callee: extern "C" fn(&mut Walks)) {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "hint #25",
                ".cfi_negate_ra_state",
                "stp x29, x30, [sp, #-400]!",
                ".cfi_def_cfa_offset 400",
                ".cfi_offset x29, -400",
                ".cfi_offset x30, -392",
                "mov x29, sp",
                "blr x1",
                "ldp x29, x30, [sp], #400",
                "hint #29",
                "ret",
                ".cfi_endproc",
            )
        }
        extern "C" fn walk(walks: &mut Walks) {
            *walks = through_realigned_frames(1);
        }
        let mut walks = Walks::default();
        signed(&mut walks, walk);
        assert_eq!(walks.0, walks.1);
    }

    #[test]
    fn a_foreign_stack_gives_the_site_alone() {
        let heap = Box::new([0u64; 8]);
        let site = Site {
            sp: heap.as_ptr() as u64,
            ..Site::here()
        };
        let mut addresses = Addresses::new();
        assert_eq!(site.walk(&mut addresses), Reach::Part);
        assert_eq!(addresses[..], [site.address]);
    }
}
