//! Names managed code as its programmer wrote it, with file and line.
//!
//! **Strategy.** JIT code is known from events, which give a module, a token and an IL offset.
//! Precompiled code is known from the file that it is mapped from. Both lead to the assembly's
//! metadata and PDB. Where there is no assembly, the names in the events give the same text.
//!
//! **Assumptions.** The C# compiler's scheme of generated names. Those of F# and Visual Basic are
//! shown as they are.
//!
//! **Gaps.** Inlined calls are not seen. Overloads and instantiations share a name. Precompiled
//! code of a compressed bundle is not mapped from a file, so only events name it.

mod cache;
mod files;
mod frame;
mod loaded;
mod name;
mod role;
mod search;

pub use cache::Symbols;
pub use files::{Beside, Files};
pub use frame::{Frame, Position};
pub use name::written_name;
pub use role::role_of;
pub use search::Problem;
