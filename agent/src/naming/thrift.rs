//! Bounds the memory that naming holds beyond its indexes: the resident pages of binaries and
//! debug files, and what was read from them. Only a command that runs beside its target asks for
//! that, by [`resident::limit`]; `report` is quicker without.

use std::time::{Duration, Instant};

use awaitscope_symbolizer::{Symbolizer, resident};
use rustc_hash::FxHashMap;

use super::ModuleId;
use super::module_file::ModuleNames;

const ADDRESSES_BETWEEN_SUMS: u32 = 32;
/// Unlike that of DWARF, the reader of assemblies does not tell what it touches.
const READ_IN_AN_ASSEMBLY: usize = 256 << 10;
/// New addresses soon become rare, and then a cache is not worth its memory.
const TIME_BETWEEN_RESTS: Duration = Duration::from_secs(20);

type Modules = FxHashMap<ModuleId, ModuleNames>;

pub struct Thrift {
    /// Since the last rest.
    addresses: u32,
    last_rest: Instant,
}

impl Thrift {
    pub fn start() -> Self {
        Self {
            addresses: 0,
            last_rest: Instant::now(),
        }
    }

    pub fn before_address(&mut self, modules: &mut Modules) {
        self.addresses = self.addresses.wrapping_add(1);
        resident::note(READ_IN_AN_ASSEMBLY);
        let cached = modules.values().map(ModuleNames::cached_bytes);
        if self.addresses.is_multiple_of(ADDRESSES_BETWEEN_SUMS)
            && resident::is_limited()
            && cached.sum::<usize>() > Symbolizer::CACHE_BUDGET
        {
            modules.values_mut().for_each(ModuleNames::drop_cache);
        }
    }

    /// Now and then, gives all of it back to the system.
    pub fn rest_if_due(&mut self, modules: &mut Modules) {
        let is_due = self.addresses > 0 && self.last_rest.elapsed() > TIME_BETWEEN_RESTS;
        if is_due && resident::is_limited() {
            (self.addresses, self.last_rest) = (0, Instant::now());
            modules.values_mut().for_each(ModuleNames::drop_cache);
            resident::release();
            crate::allocator::give_back_free_memory();
        }
    }
}
