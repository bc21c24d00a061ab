//! How much of a binary its own unwind tables describe.

use object::{Architecture, Object, ObjectSection, ObjectSegment};

use super::Machine;
use super::cfi::Frames;
use crate::Binary;
use crate::binary::Elf;

/// The start files that toolchains link into everything have no tables, and one frame pointer.
const START_FILE_BYTES: u64 = 320;
/// Nor has the padding between functions.
const MOST_UNDESCRIBED_PERCENT: u64 = 25;
/// Code that keeps frame pointers sets one up every few hundred bytes, and other code hardly ever.
const MOST_BYTES_PER_FRAME_POINTER: u64 = 2048;

/// See the module's description.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    code_bytes: u64,
    undescribed_bytes: u64,
    frame_pointers: u64,
}

impl Coverage {
    /// Reads all of the code that has no table.
    pub fn of(binary: &Binary) -> Self {
        let Some(elf) = binary.elf() else {
            return Self::default();
        };
        let (start, code) = code(&elf).unwrap_or_default();
        let offset = |address: u64| address.saturating_sub(start).min(code.len() as u64) as usize;
        let mut coverage = Self {
            code_bytes: code.len() as u64,
            ..Self::default()
        };
        let frames = Machine::of(&elf).and_then(|machine| Frames::of(&elf, machine));
        let mut functions = frames.map(|it| it.functions()).unwrap_or_default();
        functions.sort_by_key(|function| function.start);
        functions.push(u64::MAX..u64::MAX);
        let mut covered = 0;
        for function in functions {
            let gap = code
                .get(covered..offset(function.start))
                .unwrap_or_default();
            coverage.undescribed_bytes += gap.len() as u64;
            coverage.frame_pointers += frame_pointers(gap, elf.architecture()) as u64;
            covered = covered.max(offset(function.end));
        }
        coverage
    }

    /// Whether no more is missing than in any binary that was built with tables.
    pub fn is_whole(&self) -> bool {
        let missing = self.undescribed_bytes.saturating_sub(START_FILE_BYTES);
        missing * 100 <= self.code_bytes * MOST_UNDESCRIBED_PERCENT
    }

    /// The share of the code that has a table.
    pub fn percent(&self) -> u64 {
        (self.code_bytes - self.undescribed_bytes) * 100 / self.code_bytes.max(1)
    }

    /// Whether the rest seems to have been built with frame pointers.
    pub fn keeps_frame_pointers(&self) -> bool {
        self.frame_pointers.saturating_sub(1) * MOST_BYTES_PER_FRAME_POINTER
            >= self.undescribed_bytes
    }
}

/// With its address. A segment may hold constants too, so it is the second choice.
fn code<'a>(elf: &Elf<'a>) -> Option<(u64, &'a [u8])> {
    if let Some(text) = elf.section_by_name(".text") {
        return Some((text.address(), text.data().ok()?));
    }
    let segment = elf.segments().find(|it| it.permissions().executable())?;
    Some((segment.address(), segment.data().ok()?))
}

/// How often `code` copies the stack pointer into the frame pointer.
fn frame_pointers(code: &[u8], architecture: Architecture) -> usize {
    const MOV_RBP_RSP: [u8; 3] = [0x48, 0x89, 0xe5];
    const ADD_X29_SP: u32 = 0x9100_03fd;
    const IMMEDIATE: u32 = 0xfff << 10;
    match architecture {
        Architecture::Aarch64 => {
            let words = code.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it));
            words.filter(|word| word & !IMMEDIATE == ADD_X29_SP).count()
        }
        _ => code.windows(3).filter(|it| *it == MOV_RBP_RSP).count(),
    }
}
