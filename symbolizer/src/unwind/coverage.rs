//! How much of a binary's code has unwind rules, and how much of that from its own tables.

use std::ops::Range;

use object::{Architecture, Object, ObjectSection, ObjectSegment};

use super::{Builder, EhFrameSource, Machine, fill_gaps};
use crate::Binary;
use crate::binary::Elf;

/// The start files that toolchains link into everything have no tables.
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
    /// Of those, the ones for which no rule is inferred either.
    ruleless_bytes: u64,
    frame_pointers: u64,
}

impl Coverage {
    /// Does the work of [`UnwindTable::compile`](super::UnwindTable::compile).
    pub fn of(binary: &Binary) -> Self {
        let Some(elf) = binary.elf() else {
            return Self::default();
        };
        let code = code(binary, &elf).unwrap_or_default();
        let missing = |builder: &Builder| -> Vec<_> {
            let bytes = |gap: Range<u32>| &binary.bytes()[gap.start as usize..gap.end as usize];
            builder.table.missing(code.clone()).map(bytes).collect()
        };
        let size = |gaps: &[&[u8]]| gaps.iter().map(|gap| gap.len() as u64).sum();
        let machine = Machine::of(&elf);
        let described = machine.map(|machine| EhFrameSource::of(&elf, machine).compile(binary));
        let mut builder = described.unwrap_or_else(Builder::new);
        let undescribed_bytes = size(&missing(&builder));
        if let Some(machine) = machine {
            fill_gaps(binary, &elf, machine, &mut builder);
        }
        let gaps = missing(&builder);
        let count = |gap: &&[u8]| frame_pointers(gap, elf.architecture()) as u64;
        Self {
            code_bytes: code.len() as u64,
            undescribed_bytes,
            ruleless_bytes: size(&gaps),
            frame_pointers: gaps.iter().map(count).sum(),
        }
    }

    /// Whether its tables leave out no more than in any binary that was built with them.
    pub fn has_tables(&self) -> bool {
        self.is_little(self.undescribed_bytes.saturating_sub(START_FILE_BYTES))
    }

    /// Whether as much has rules, with the inferred ones.
    pub fn has_rules(&self) -> bool {
        self.is_little(self.ruleless_bytes)
    }

    /// The share of the code that has rules.
    pub fn percent(&self) -> u64 {
        (self.code_bytes - self.ruleless_bytes) * 100 / self.code_bytes.max(1)
    }

    /// Whether the rest seems to have been built with frame pointers.
    pub fn keeps_frame_pointers(&self) -> bool {
        self.frame_pointers * MOST_BYTES_PER_FRAME_POINTER >= self.ruleless_bytes
    }

    fn is_little(&self, bytes: u64) -> bool {
        bytes * 100 <= self.code_bytes * MOST_UNDESCRIBED_PERCENT
    }
}

/// Its file offsets. A segment may hold constants too, so it is the second choice.
fn code(binary: &Binary, elf: &Elf<'_>) -> Option<Range<u32>> {
    let (start, size) = match elf.section_by_name(".text") {
        Some(text) => text.file_range()?,
        None => (elf.segments().find(|it| it.permissions().executable())?).file_range(),
    };
    let end = start.checked_add(size)?.min(binary.bytes().len() as u64);
    Some(start.min(end).try_into().ok()?..end.try_into().ok()?)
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
