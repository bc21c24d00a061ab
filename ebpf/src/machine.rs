//! What differs between the architectures, outside the C code.

pub use self::this::*;

#[cfg(not(target_arch = "aarch64"))]
mod this {
    /// The compiled BPF programs.
    pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../obj/sampler.x86_64.o");
    /// How many general registers a walk starts from.
    pub const REGISTERS: usize = 16;
    pub const STACK_POINTER: usize = 7;

    pub fn address_mask() -> u64 {
        u64::MAX
    }
}

#[cfg(target_arch = "aarch64")]
mod this {
    /// The compiled BPF programs.
    pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../obj/sampler.aarch64.o");
    /// How many general registers a walk starts from.
    pub const REGISTERS: usize = 32;
    pub const STACK_POINTER: usize = 31;

    /// The bits of a return address that hold no signature. They depend on the kernel's page tables,
    /// so the CPU is asked to strip an address of user space that has all other bits set.
    pub fn address_mask() -> u64 {
        let mut address = !(1 << 55);
        // SAFETY: this is `xpaclri`, which changes the link register alone. Older CPUs skip it.
        unsafe {
            std::arch::asm!(
                "hint #7",
                inout("x30") address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        address
    }
}
