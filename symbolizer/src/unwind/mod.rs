//! Compiles a binary's `.eh_frame` into rules that need no interpreter.

mod cfi;
mod cfi_row;
mod coverage;
mod gaps;
mod machine;
mod rule;
mod table;

pub use self::coverage::Coverage;
use self::machine::Machine;
pub use self::rule::{Cfa, Register, Rule, Saved};
use self::table::Builder;
pub use self::table::{Row, UnwindTable};
use crate::Binary;

impl UnwindTable {
    /// Never fails: what cannot be read becomes [`Rule::Missing`].
    pub fn compile(binary: &Binary) -> Self {
        let mut builder = Builder::new();
        if let Some(elf) = binary.elf()
            && let Some(machine) = Machine::of(&elf)
        {
            if let Some(frames) = cfi::Frames::of(&elf, machine) {
                frames.add_rules(binary, &mut builder);
            }
            builder.finish();
            if machine == Machine::X86_64 {
                for (range, rule) in gaps::known_code(binary, &elf) {
                    builder.fill_gap(range, rule);
                }
            }
        }
        builder.table
    }
}
