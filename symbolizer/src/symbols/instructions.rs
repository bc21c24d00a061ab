//! The few instructions that say where code without a symbol leads.

use crate::Binary;

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const BTI_C: u32 = 0xd503_245f;
const BR_X17: u32 = 0xd61f_0220;
/// With `bti c` before it and `autia1716` in it.
const LONGEST_AARCH64_ENTRY: u64 = 6;

/// The slot that the PLT entry around `address` jumps through.
///
/// An entry of 8 bytes is `[bnd] jmp *slot(%rip)` and padding. One of 16 can have `endbr64`
/// before that, and mold's has `mov $index, %r11d`.
pub(super) fn x86_64_plt_slot(binary: &Binary, address: u64) -> Option<u64> {
    let entry = |size: u64| {
        let start = address - address % size;
        let whole = binary.code_at(start)?;
        let code = whole.strip_prefix(&ENDBR64).unwrap_or(whole);
        let code = match code {
            [0x41, 0xbb, _, _, _, _, rest @ ..] | [0xf2, rest @ ..] => rest,
            _ => code,
        };
        let (distance, after) = code.strip_prefix(&[0xff, 0x25])?.split_first_chunk()?;
        let length = (whole.len() - after.len()) as u64;
        let next = start.checked_add(length).filter(|_| length <= size)?;
        next.checked_add_signed(i32::from_le_bytes(*distance).into())
    };
    entry(8).or_else(|| entry(16))
}

/// The same for aarch64, where each entry has `adrp x16, page; ldr x17, [x16, #offset]`, and
/// ends with `br x17`.
pub(super) fn aarch64_plt_slot(binary: &Binary, address: u64) -> Option<u64> {
    let word = |at| Some(u32::from_le_bytes(*binary.code_at(at)?.first_chunk()?));
    let mut at = address - address % 4;
    if word(at)? == BTI_C {
        at = at.checked_add(4)?;
    }
    for _ in 0..LONGEST_AARCH64_ENTRY {
        let adrp = word(at)?;
        if adrp & 0x9f00_001f == 0x9000_0010 {
            let ldr = word(at.checked_add(4)?).filter(|ldr| ldr & 0xffc0_03ff == 0xf940_0211)?;
            let pages = signed(((adrp >> 5 & 0x7_ffff) << 2) | (adrp >> 29 & 3), 21);
            let offset = i64::from(ldr >> 10 & 0xfff) * 8;
            return (at & !0xfff).checked_add_signed(pages * 4096 + offset);
        }
        at = at
            .checked_sub(4)
            .filter(|&before| word(before) != Some(BR_X17))?;
    }
    None
}

fn signed(field: u32, bits: u32) -> i64 {
    i64::from((field << (32 - bits)).cast_signed() >> (32 - bits))
}
