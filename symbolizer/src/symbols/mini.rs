//! MiniDebugInfo: an ELF file, packed with xz into `.gnu_debugdata`, that has the symbols which
//! `.dynsym` lacks.

use std::io::Read;

use awaitscope_proc::memory;
use lzma_rust2::XzReader;
use object::{Object, ObjectSection};

use crate::{Binary, BinaryError};

const LARGEST: u64 = 256 << 20;
/// Enough for the dictionary of `xz -9`.
const DECODER_KIB: u32 = 80 << 10;
/// Symbols pack to about a tenth; the file's padding to next to nothing.
const MOST_GROWTH: u64 = 64;
const MOST_PADDING: u64 = 8 << 20;

/// `None` if `binary` has none.
pub(crate) fn unpack(binary: &Binary) -> Result<Option<Binary>, BinaryError> {
    let elf = binary.elf();
    let Some(section) = elf
        .as_ref()
        .and_then(|it| it.section_by_name(".gnu_debugdata"))
    else {
        return Ok(None);
    };
    let packed = section.data()?;
    let largest = LARGEST.min(memory::share(8) as u64);
    let most = largest.min(packed.len() as u64 * MOST_GROWTH + MOST_PADDING);
    let mut bytes = Vec::new();
    // One that is cut off here has lost its section headers, which come last.
    XzReader::new_mem_limit(packed, false, DECODER_KIB)
        .take(most)
        .read_to_end(&mut bytes)?;
    Binary::from_bytes(bytes).map(Some)
}
