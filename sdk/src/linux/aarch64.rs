//! What is particular to aarch64. `x86_64.rs` has the same items.
//!
//! Branch protection is spelt as hints, which a CPU without it skips.

use std::arch::asm;

use gimli::{AArch64, Register, Vendor};

use super::walk::Site;

/// Unwind tables say where the return address is signed, by an instruction of Arm's own.
pub const VENDOR: Vendor = Vendor::AArch64;
pub const STACK_POINTER: Register = AArch64::SP;
pub const FRAME_POINTER: Register = AArch64::X29;
pub const RETURN_ADDRESS: Register = AArch64::X30;

/// The size of the nine instructions below.
pub const TRAMPOLINE_BYTES: usize = 9 * 4;

/// The body of a naked function that calls its second argument. It keeps arguments and the result.
macro_rules! trampoline {
    ($slot:literal) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "hint #34", // bti c
            "hint #25", // paciasp
            ".cfi_negate_ra_state",
            "stp x29, x30, [sp, #-16]!",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset x29, -16",
            ".cfi_offset x30, -8",
            "mov x29, sp",
            "mov w9, #{slot}",
            "blr x1",
            "ldp x29, x30, [sp], #16",
            ".cfi_def_cfa_offset 0",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "hint #29", // autiasp
            ".cfi_negate_ra_state",
            "ret",
            ".cfi_endproc",
            slot = const $slot,
        )
    };
}
pub(super) use trampoline;

/// The machine code of trampoline `slot`.
pub fn trampoline_code(slot: u8) -> [u8; TRAMPOLINE_BYTES] {
    let instructions: [u32; 9] = [
        0xd503_245f,
        0xd503_233f,
        0xa9bf_7bfd,
        0x9100_03fd,
        0x5280_0009 | u32::from(slot) << 5,
        0xd63f_0020,
        0xa8c1_7bfd,
        0xd503_23bf,
        0xd65f_03c0,
    ];
    std::array::from_fn(|byte| instructions[byte / 4].to_le_bytes()[byte % 4])
}

/// A site inside the function that this is inlined into.
#[inline(always)]
pub fn site() -> Site {
    let (address, sp, fp);
    // SAFETY: it only copies registers. They are named, so that none of them is x29. One is the
    // link register, so the function has put its return address on the stack before this.
    unsafe {
        asm!(
            "2: adr x30, 2b",
            "mov x9, sp",
            "mov x10, x29",
            out("x30") address,
            out("x9") sp,
            out("x10") fp,
            options(preserves_flags),
        );
    }
    Site { address, sp, fp }
}

/// The address in a saved return address, whose top bits may hold a signature.
#[inline(always)]
pub fn unsigned(mut saved: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which changes the link register alone and checks nothing.
    unsafe {
        asm!(
            "hint #7",
            inout("x30") saved,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    saved
}
