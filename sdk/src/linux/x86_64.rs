//! What is particular to x86_64. `aarch64.rs` has the same items.

use std::arch::asm;

use gimli::{Register, Vendor, X86_64};

use super::walk::Site;

pub const VENDOR: Vendor = Vendor::Default;
pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;
pub const RETURN_ADDRESS: Register = X86_64::RA;

/// The size of the six instructions below.
pub const TRAMPOLINE_BYTES: usize = 1 + 3 + 5 + 2 + 1 + 1;

/// The body of a naked function that calls its second argument. It keeps arguments and the result.
macro_rules! trampoline {
    ($slot:literal) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rbp",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset rbp, -16",
            "mov rbp, rsp",
            "mov eax, {slot}",
            "call rsi",
            "pop rbp",
            ".cfi_def_cfa_offset 8",
            ".cfi_restore rbp",
            "ret",
            ".cfi_endproc",
            slot = const $slot,
        )
    };
}
pub(super) use trampoline;

/// The machine code of trampoline `slot`.
pub fn trampoline_code(slot: u8) -> [u8; TRAMPOLINE_BYTES] {
    [
        0x55, 0x48, 0x89, 0xe5, 0xb8, slot, 0, 0, 0, 0xff, 0xd6, 0x5d, 0xc3,
    ]
}

/// A site inside the function that this is inlined into.
#[inline(always)]
pub fn site() -> Site {
    let (address, sp, fp);
    // SAFETY: it only copies registers. They are named, so that none of them is rbp.
    unsafe {
        asm!(
            "2: lea rax, [rip + 2b]",
            "mov rcx, rsp",
            "mov rdx, rbp",
            out("rax") address,
            out("rcx") sp,
            out("rdx") fp,
            options(preserves_flags),
        );
    }
    Site { address, sp, fp }
}

/// The address in a saved return address.
#[inline(always)]
pub fn unsigned(saved: u64) -> u64 {
    saved
}
