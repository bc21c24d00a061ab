//! Puts a file together again from what a process has loaded of it.
//!
//! That is its code, its unwind rules, its build id and its exported names. Its data is left out,
//! so all processes give the same bytes.

use awaitscope_proc::memory;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, U64, pod};

use crate::binary::SECTION_FIELDS;

/// Reading makes the process's pages resident.
const MOST_BYTES: u64 = 64 << 20;
/// Linkers put the program headers right after the file's header.
const HEADER_BYTES: usize = 4096;
/// The entries that lead to names. The loader makes addresses in the process of them.
const TABLES: [elf::DynamicTag; 6] = [
    elf::DT_SYMTAB,
    elf::DT_STRTAB,
    elf::DT_HASH,
    elf::DT_GNU_HASH,
    elf::DT_JMPREL,
    elf::DT_RELA,
];

/// The file whose first byte is at `start`, for [`Binary::from_bytes`](crate::Binary::from_bytes).
/// `code_origin` is an address of its code less that code's file offset. `read` fills a buffer from
/// an address.
pub fn file_from_memory(
    start: u64,
    code_origin: u64,
    read: impl Fn(u64, &mut [u8]) -> Option<()>,
) -> Option<Vec<u8>> {
    let mut head = vec![0; HEADER_BYTES];
    read(start, &mut head)?;
    let header = FileHeader64::<Endianness>::parse(&*head).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, &*head).ok()?;
    let is = |segment: &ProgramHeader64<_>, kind| segment.p_type(endian) == kind;
    let shift = |it: &ProgramHeader64<_>| it.p_vaddr(endian).wrapping_sub(it.p_offset(endian));
    let first = segments.iter().find(|it| is(it, elf::PT_LOAD))?;
    let bias = start.wrapping_sub(shift(first));
    // Otherwise `start` is of another mapping of the file.
    let mut loaded = segments.iter().filter(|it| is(it, elf::PT_LOAD));
    loaded.find(|it| bias.wrapping_add(shift(it)) == code_origin)?;

    let most = MOST_BYTES.min(memory::share(8) as u64);
    let (mut file, mut budget) = (Vec::new(), most);
    for segment in segments {
        let is_constant = is(segment, elf::PT_LOAD) && !segment.p_flags(endian).contains(elf::PF_W);
        if !is_constant && !is(segment, elf::PT_DYNAMIC) {
            continue;
        }
        let (offset, length) = segment.file_range(endian);
        let end = offset.checked_add(length).filter(|&end| end <= most)? as usize;
        budget = budget.checked_sub(length)?;
        file.resize(file.len().max(end), 0);
        let bytes = &mut file[offset as usize..end];
        read(bias.wrapping_add(segment.p_vaddr(endian)), bytes)?;
        if !is_constant {
            restore_dynamic(pod::slice_from_all_bytes_mut(bytes).ok()?, endian, bias);
        }
    }
    for field in SECTION_FIELDS {
        file.get_mut(field)?.fill(0);
    }
    Some(file)
}

fn restore_dynamic(entries: &mut [Dyn64<Endianness>], endian: Endianness, bias: u64) {
    for entry in entries {
        let (tag, value) = (entry.d_tag(endian), entry.d_val(endian));
        // Not every loader moves them, and others that it moves would differ between processes.
        let original = match value.checked_sub(bias) {
            Some(original) if TABLES.contains(&tag) => original,
            Some(_) if bias > MOST_BYTES => 0,
            _ => value,
        };
        entry.d_val = U64::new(endian, original);
    }
}
