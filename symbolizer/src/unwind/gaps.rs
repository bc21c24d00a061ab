//! Rules for code that toolchains ship without call frame information. It is little code, but it
//! is where a starting or ending process takes its page faults.

use std::ops::Range;

use object::{Object, ObjectSection};

use super::{Cfa, Register, Rule, Saved};
use crate::Binary;
use crate::binary::Elf;

/// The dynamic linker's entry stub, which calls all constructors, is shorter than this.
const LONGEST_ENTRY_STUB: u64 = 128;
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
/// GCC's `crtbegin.o` has frameless functions of these sizes on both sides of its destructor.
const GCC_STUBS_BEFORE: u64 = 0x70;
const GCC_STUBS_AFTER: u64 = 0x15;
const RBP_PUSHED: Rule = Rule::Frame {
    cfa: Cfa::Offset(Register(7), 16),
    return_address: Saved::AtCfa(-8),
    frame_pointer: Saved::AtCfa(-16),
    spare: Saved::Unchanged,
};

/// File offsets and their rules. They apply only where `.eh_frame` says nothing.
pub(super) fn known_code(binary: &Binary, elf: &Elf<'_>) -> Vec<(Range<u32>, Rule)> {
    let mut known = Vec::new();
    let mut add = |address: u64, length: u64, rule: Rule| {
        let start = binary
            .offset_of(address)
            .and_then(|offset| u32::try_from(offset.0).ok());
        if let Some(start) = start {
            known.push((start..start.saturating_add(length as u32), rule));
        }
    };
    // Libraries that cannot be run often name the start of their code as their entry point.
    let runnable =
        elf.section_by_name(".init").is_none() || elf.section_by_name(".interp").is_some();
    if runnable && elf.entry() != 0 {
        add(elf.entry(), LONGEST_ENTRY_STUB, Rule::Root);
    }
    for section in elf.sections() {
        let (address, size) = (section.address(), section.size());
        match section.name().unwrap_or_default() {
            // lld describes no PLT. The first entry is reached with one more word pushed.
            ".plt" => {
                let tracked = section
                    .data()
                    .is_ok_and(|code| code.get(16..20) == Some(&ENDBR64));
                add(address, 6, pushed(8));
                add(address.saturating_add(6), 10, pushed(16));
                let entries = plain(Cfa::Plt(if tracked { 9 } else { 11 }));
                add(address.saturating_add(16), size.saturating_sub(16), entries);
            }
            ".plt.sec" | ".plt.got" | ".iplt" => add(address, size, pushed(0)),
            ".init" | ".fini" => add(address, 1, pushed(0)),
            ".fini_array" => {
                let first = section.data().ok().and_then(<[u8]>::first_chunk);
                let function = first.map_or(0, |first| u64::from_le_bytes(*first));
                if let Some((push, pop)) = gcc_destructor_frame(binary, function) {
                    let start = function.saturating_sub(GCC_STUBS_BEFORE);
                    add(start, function - start + push + 1, pushed(0));
                    add(function + push + 1, pop - push, RBP_PUSHED);
                    add(function + pop + 1, GCC_STUBS_AFTER, pushed(0));
                }
            }
            _ => {}
        }
    }
    known
}

/// If `__do_global_dtors_aux` is at `address`, how far into it `push rbp` and `pop rbp` are.
fn gcc_destructor_frame(binary: &Binary, address: u64) -> Option<(u64, u64)> {
    let code = binary
        .bytes()
        .get(binary.offset_of(address)?.0 as usize..)?
        .get(..128)?;
    let start = if code.starts_with(&ENDBR64) { 4 } else { 0 };
    // cmp byte [rip + n], 0; jne; push rbp
    let [0x80, 0x3d, _, _, _, _, 0, 0x75, _, 0x55, ..] = code[start..] else {
        return None;
    };
    // The end of mov byte [rip + n], 1; pop rbp; ret
    let pop = 1 + code.windows(3).position(|bytes| bytes == [1, 0x5d, 0xc3])?;
    (pop > start + 9).then_some((start as u64 + 9, pop as u64))
}

const fn pushed(bytes: i32) -> Rule {
    plain(Cfa::Offset(Register(7), 8 + bytes))
}

const fn plain(cfa: Cfa) -> Rule {
    Rule::Frame {
        cfa,
        return_address: Saved::AtCfa(-8),
        frame_pointer: Saved::Unchanged,
        spare: Saved::Unchanged,
    }
}
