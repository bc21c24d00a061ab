//! What must hold for any input to each of awaitscope's parsers, and valid inputs to start from.
//!
//! `tests/properties.rs` runs each [`Target`] on seeded mutations, and `targets/` under libFuzzer.

pub mod assembly;
pub mod async_profiler;
#[cfg(feature = "agent")]
pub mod capture;
mod elf;
mod input;
pub mod ipc;
pub mod jitdump;
mod methods;
pub mod nettrace;
pub mod perf_map;
mod recordings;
pub mod ring;
mod script;
#[cfg(feature = "agent")]
pub mod small_formats;
pub mod symbols;
pub mod unwind;

use std::path::{Path, PathBuf};

/// A parser, with what consumes its output.
pub struct Target {
    /// Panics if a property does not hold. Returns how many things it found in the input, which
    /// shows that inputs get past the headers.
    pub check: fn(&[u8]) -> usize,
    /// Makes valid inputs.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Into the folder that `AWAITSCOPE_FUZZ_CORPUS` names, if it is set.
    pub fn write_seeds(&self) {
        let Some(folder) = std::env::var_os("AWAITSCOPE_FUZZ_CORPUS").map(PathBuf::from) else {
            return;
        };
        for (number, seed) in (self.seeds)().iter().enumerate() {
            std::fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

/// All of a program for `cargo fuzz`.
#[macro_export]
macro_rules! under_libfuzzer {
    ($module:ident) => {
        use $crate::$module::TARGET;
        libfuzzer_sys::fuzz_target!(init: TARGET.write_seeds(), |bytes: &[u8]| {
            (TARGET.check)(bytes);
        });
    };
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}
