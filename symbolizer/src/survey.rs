//! Where a binary's names come from, and what stands in the way of better ones.

use std::path::PathBuf;

use awaitscope_proc::files::Refusal;

/// The best that a binary has, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameSource {
    /// No function has a name.
    Nothing,
    /// Only exported functions have names.
    DynamicSymbols,
    /// As `SymbolTable`, from the packed one in `.gnu_debugdata`.
    MiniDebugInfo,
    /// All functions have names, but there are no inlined calls and no lines.
    SymbolTable,
    /// DWARF, with Rust in it that was built with `debug = "line-tables-only"`.
    LineTables,
    /// Functions, inlined calls and lines.
    Dwarf,
}

/// See [`Symbolizer::survey`](crate::Symbolizer::survey).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    /// What names come from.
    pub source: NameSource,
    /// The file that has it, unless that is the binary.
    pub debug_file: Option<PathBuf>,
    /// How many units of the DWARF are split off into `.dwo` or `.dwp` files.
    pub split_units: usize,
    /// How many of those were not found.
    pub split_units_missing: usize,
    /// The first problem of each kind.
    pub problems: Vec<Problem>,
}

/// Debug info that a binary should have and that cannot be used. Its text ends with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// A debug file, supplement, `.dwo` or `.dwp` whose id does not fit.
    #[error("{0} is of another build; replace it, or name the right one's folder with --debug-dir")]
    OtherBuild(PathBuf),
    /// The file that `.gnu_debugaltlink` or `.debug_sup` names.
    #[error("its dwz supplement {0} is missing; install it, or name its folder with --debug-dir")]
    NoSupplement(PathBuf),
    /// A `.dwo` file that is in no `.dwp` either.
    #[error(
        "its split DWARF {0} is missing; put the .dwp or .dwo files beside the binary, or name their folder with --debug-dir"
    )]
    NoSplitUnit(PathBuf),
    /// A file that is not opened for the binary's process.
    #[error("{0} is not read: {1}, or name the debug info's folder with --debug-dir")]
    Refused(PathBuf, Refusal),
    /// A file with sections that cannot be read.
    #[error(
        "the debug info in {0} is damaged, or unpacks to an implausible size; replace the file"
    )]
    Damaged(PathBuf),
    /// Of the debug info in this file.
    #[error(
        "the debug info in {0} unpacks to more than there is memory for; give awaitscope more, or a cache with room"
    )]
    TooLarge(PathBuf),
}
