//! The 32 trampolines.
//!
//! They are assembly, so no optimizer can inline them or turn their call into a jump. Each loads its
//! own number, so no linker can fold two into one. The ring publishes their addresses, so `strip`
//! does not matter.

use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::pin::Pin;
use std::task::{Context, Poll};

use awaitscope_protocol::{TRAMPOLINES, TrampolineTable};

use super::arch::{self, TRAMPOLINE_BYTES};
use crate::dispatch::Function;

type Pointer = *mut c_void;
/// A register that the function may not need.
type Spare = MaybeUninit<Pointer>;
/// Calls its second argument with all five, and returns what that leaves in the result's register.
type Trampoline =
    unsafe extern "C-unwind" fn(Pointer, *const (), Spare, Spare, Spare) -> MaybeUninit<bool>;

macro_rules! trampolines {
    ($($name:ident = $slot:literal)*) => {
        $(
            #[unsafe(naked)]
            unsafe extern "C-unwind" fn $name(
                _: Pointer, function: *const (), _: Spare, _: Spare, _: Spare
            ) -> MaybeUninit<bool> {
                arch::trampoline!($slot)
            }
        )*
        static SLOTS: [Trampoline; TRAMPOLINES] = [$($name),*];
    };
}

trampolines! {
    slot_0 = 0 slot_1 = 1 slot_2 = 2 slot_3 = 3 slot_4 = 4 slot_5 = 5 slot_6 = 6 slot_7 = 7
    slot_8 = 8 slot_9 = 9 slot_10 = 10 slot_11 = 11 slot_12 = 12 slot_13 = 13 slot_14 = 14
    slot_15 = 15 slot_16 = 16 slot_17 = 17 slot_18 = 18 slot_19 = 19 slot_20 = 20 slot_21 = 21
    slot_22 = 22 slot_23 = 23 slot_24 = 24 slot_25 = 25 slot_26 = 26 slot_27 = 27 slot_28 = 28
    slot_29 = 29 slot_30 = 30 slot_31 = 31
}

pub fn table() -> TrampolineTable {
    TrampolineTable::new(SLOTS.map(|slot| {
        let start = slot as usize as u64;
        start..start + TRAMPOLINE_BYTES as u64
    }))
}

/// Calls `function` with the trampoline of `slot` on the stack.
///
/// # Safety
///
/// `function` may be called with `argument`.
#[inline(always)]
pub unsafe fn call_function_through(slot: u8, function: Function, argument: *mut c_void) {
    let (trampoline, none) = (SLOTS[usize::from(slot) % TRAMPOLINES], Spare::uninit());
    // SAFETY: a trampoline only makes that call, and a C function ignores further registers.
    unsafe { trampoline(argument, function as *const (), none, none, none) };
}

/// Polls `future` with the trampoline of slot 0 on the stack. All goes through registers, and the
/// optimizer cannot see which function is called, so that keeps its name without debug info.
#[inline(always)]
pub fn poll_through<F: Future>(future: Pin<&mut F>, cx: &mut Context<'_>) -> Poll<F::Output> {
    type PollOf<F> = fn(Pin<&mut F>, &mut Context<'_>) -> Poll<<F as Future>::Output>;

    #[expect(improper_ctypes_definitions, reason = "each is a pointer")]
    extern "C-unwind" fn callee<F: Future>(
        future: Pin<&mut F>,
        _: *const (),
        cx: &mut Context<'_>,
        output: &mut MaybeUninit<F::Output>,
        poll: PollOf<F>,
    ) -> bool {
        poll(future, cx).map(|it| output.write(it)).is_ready()
    }

    let mut output = MaybeUninit::<F::Output>::uninit();
    // SAFETY: `callee` gets the arguments that it declares, and has written the output if it says so.
    unsafe {
        let is_ready = slot_0(
            std::ptr::from_mut(future.get_unchecked_mut()).cast(),
            callee::<F> as *const (),
            Spare::new(std::ptr::from_mut(cx).cast()),
            Spare::new(output.as_mut_ptr().cast()),
            Spare::new(F::poll as PollOf<F> as Pointer),
        );
        match is_ready.assume_init() {
            true => Poll::Ready(output.assume_init()),
            false => Poll::Pending,
        }
    }
}

struct Call<F, R> {
    work: ManuallyDrop<F>,
    result: MaybeUninit<R>,
}

/// # Safety
///
/// `call` points at a `Call<F, R>` whose work has not been taken.
unsafe extern "C-unwind" fn callee<F: FnOnce() -> R, R>(call: *mut c_void) {
    // SAFETY: promised by the caller.
    let call = unsafe { &mut *call.cast::<Call<F, R>>() };
    // SAFETY: as above; nothing uses `work` afterwards.
    let work = unsafe { ManuallyDrop::take(&mut call.work) };
    call.result.write(work());
}

/// Runs `work` with the trampoline of `slot` on the stack. A panic passes through.
#[inline(always)]
pub fn call_through<F: FnOnce() -> R, R>(slot: u8, work: F) -> R {
    let mut call = Call {
        work: ManuallyDrop::new(work),
        result: MaybeUninit::uninit(),
    };
    // SAFETY: a trampoline calls `callee` once with its argument, and if that returns, it has
    // written the result.
    unsafe {
        call_function_through(slot, callee::<F, R>, (&raw mut call).cast());
        call.result.assume_init()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_range_is_one_whole_trampoline() {
        assert!(table().is_distinct());
        for (slot, range) in table().ranges().iter().enumerate() {
            // SAFETY: the range is code of this program.
            let code = unsafe { *(range.start as *const [u8; TRAMPOLINE_BYTES]) };
            assert_eq!(code, arch::trampoline_code(slot as u8));
        }
    }
}
