//! Which method was at an address, and when.
//!
//! **Strategy.** A session with [`KEYWORDS`] tells of code as it comes and goes. A second, short
//! one, stopped with [`RUNDOWN_KEYWORDS`] once the first runs, lists the code that is there already.
//! [`CodeMap`] takes the events of both, in any order, and keeps old versions.
//!
//! **Assumptions.** A 64-bit CoreCLR, version 8 or later.
//!
//! **Gaps.** The runtime's hand-made stubs (precode, call counting, interface dispatch) have no
//! events. ReadyToRun code has no IL map; if it first runs after the rundown, it has no module or
//! token either until the next one. Calls that the JIT inlined are not seen.

mod events;
mod il_map;
mod index;
mod map;
mod method;
mod module;
mod repair;

pub use events::RuntimeInfo;
pub use map::CodeMap;
pub use method::{Code, CodeId, MethodId, Origin, Tier};
pub use module::{Module, ModuleId, PdbReference};

/// The provider to ask for, with [`KEYWORDS`] and [`LEVEL`].
pub const PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";
/// The provider of the events that come when a session stops. It is never asked for by name.
pub const RUNDOWN_PROVIDER: &str = "Microsoft-Windows-DotNETRuntimeRundown";
/// Methods have names only at the verbose level.
pub const LEVEL: u32 = 5;

const LOADER: u64 = 0x8;
const JIT: u64 = 0x10;
const PRECOMPILED: u64 = 0x20;
const AT_THE_END: u64 = 0x100;
const IL_MAPS: u64 = 0x2_0000;
const PRECOMPILED_ENTRIES: u64 = 0x20_0000_0000;

/// Modules, compiled methods with their IL maps, and first calls of ReadyToRun methods.
pub const KEYWORDS: u64 = LOADER | JIT | IL_MAPS | PRECOMPILED_ENTRIES;
/// A rundown of the modules alone.
pub const MODULE_KEYWORDS: u64 = LOADER | AT_THE_END;
/// Modules, compiled methods with their IL maps, and the ReadyToRun methods that have run.
pub const RUNDOWN_KEYWORDS: u64 = LOADER | JIT | PRECOMPILED | AT_THE_END | IL_MAPS;
