//! Compiles a binary's `.eh_frame` into rules that need no interpreter, and infers rules for the
//! code that it leaves out.

mod cfi;
mod cfi_row;
mod coverage;
mod gaps;
mod infer;
mod machine;
mod rule;
mod stored;
mod table;

use object::Object;
use object::read::elf::ProgramHeader;

use self::cfi::EhFrameSource;
pub use self::coverage::Coverage;
use self::machine::Machine;
pub use self::rule::{Cfa, Register, Rule, Saved};
pub use self::stored::TableStore;
use self::table::Builder;
pub use self::table::{Row, UnwindTable};
use crate::Binary;
use crate::binary::Elf;

/// Go's own code is one gap, and far longer. The others are those of the C code linked with it.
const LONGEST_GAP_BESIDE_GO: usize = 64 << 10;

impl UnwindTable {
    /// Never fails: what cannot be read becomes [`Rule::Missing`].
    pub fn compile(binary: &Binary) -> Self {
        Self::compile_by(binary, |source| source.compile(binary))
    }

    /// The same table. Most of a large one comes from `store`, or is left there.
    pub fn compile_with(binary: &Binary, store: &impl TableStore) -> Self {
        Self::compile_by(binary, |source| stored::rules(binary, source, store))
    }

    /// What a [`TableStore`] is given for it.
    pub fn to_stored(&self) -> Vec<u8> {
        stored::encode(self)
    }

    /// The reverse. `None` if the bytes are damaged.
    pub fn from_stored(bytes: &[u8]) -> Option<Self> {
        Some(stored::decode(bytes)?.table)
    }

    fn compile_by(binary: &Binary, describe: impl FnOnce(EhFrameSource<'_>) -> Builder) -> Self {
        let mut builder = Builder::new();
        if let Some(elf) = binary.elf()
            && let Some(machine) = Machine::of(&elf)
        {
            builder = describe(EhFrameSource::of(&elf, machine));
            fill_gaps(binary, &elf, machine, &mut builder);
        }
        builder.table
    }
}

fn fill_gaps(binary: &Binary, elf: &Elf<'_>, machine: Machine, builder: &mut Builder) {
    let is_go = is_go(elf);
    let mut gaps = gaps::find(binary, elf, &builder.table);
    gaps.retain(|gap| !is_go || gap.bytes.len() <= LONGEST_GAP_BESIDE_GO);
    builder.fill_gaps(infer::rules(binary, elf, machine, &builder.table, gaps));
    // It comes last because it need not be right in prologues and epilogues.
    if !is_go && let Some(debug) = cfi::debug_frame(binary, elf, machine) {
        let gaps = builder.table.missing(0..u32::MAX);
        builder.fill_gaps(gaps.flat_map(|gap| debug.within(gap)).collect());
    }
}

/// Go switches stacks in ways that only its frame pointers lead across.
fn is_go(elf: &Elf<'_>) -> bool {
    let headers = elf.elf_program_headers().iter();
    let mut notes = headers
        .filter_map(|it| it.notes(elf.endian(), elf.data()).ok()?)
        .flat_map(|notes| notes.map_while(Result::ok));
    elf.section_by_name(".go.buildinfo").is_some() || notes.any(|note| note.name() == b"Go")
}
