//! Names addresses in ELF files and the kernel, and compiles `.eh_frame` into unwind rules.
//!
//! Code is addressed by [`FileOffset`], which a mapping gives directly whatever the linker's layout.
//!
//! ```
//! use std::sync::Arc;
//! use awaitscope_symbolizer::{Binary, DebugSearch, FunctionName, HostFiles, Symbolizer};
//!
//! let path = std::env::current_exe()?;
//! let binary = Arc::new(Binary::map(&std::fs::File::open(&path)?)?);
//! let entry = binary.entry_point().unwrap();
//!
//! let symbolizer = Symbolizer::new(binary, &path, Arc::new(HostFiles), &DebugSearch::default());
//! let frames = symbolizer.frames(entry);
//! let symbol = frames[0].symbol.as_deref().unwrap();
//! assert_eq!(FunctionName::demangle(symbol).text, "_start");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bare_rust;
mod binary;
mod demangle;
mod dwarf;
mod file_bytes;
pub mod jit;
mod kernel;
mod loaded;
pub mod resident;
mod search;
mod survey;
mod symbolizer;
mod symbols;
pub mod unwind;

pub use binary::{Binary, BinaryError, FileOffset};
pub use demangle::FunctionName;
pub use dwarf::SectionCache;
pub use kernel::KernelSymbols;
pub use loaded::file_from_memory;
pub use search::{DebugFolder, DebugSearch, DebugServer, Files, HostFiles};
pub use survey::{NameSource, Problem, Survey};
pub use symbolizer::{SourceFrame, Symbolizer};
