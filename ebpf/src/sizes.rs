//! How much memory the maps get, and when.

use awaitscope_proc::memory;

use crate::loader::calls::NewMap;
use crate::{Options, dotnet, preflight};

/// Per second and CPU, as far as the buffer's size goes.
const USUAL_SWITCHES: u32 = 1000;
/// Threads of all watched processes together.
const MAX_THREADS: u32 = 1 << 15;
const NO_PREALLOCATION: u32 = 1;
/// Before it, programs like these could not safely use a map that allocates as it fills.
const FIRST_WITH_OWN_ALLOCATOR: [u32; 3] = [6, 1, 0];

pub struct Sizes {
    pub buffer_bytes: u32,
    threads: u32,
    allocates_late: bool,
}

impl Sizes {
    pub fn new(options: &Options, cpus: usize) -> Self {
        let rate = options.frequency.unwrap_or(0) + u32::from(options.switches) * USUAL_SWITCHES;
        let samples = cpus as u64 * u64::from(rate);
        // Half a second of samples of 1 KiB, and room for stacks while tables are compiled.
        let for_stacks = (samples * 8192).clamp(2 << 20, 4 << 20);
        let buffer_bytes = (samples * 512).clamp(for_stacks, 64 << 20);
        let share = memory::share(16).clamp(2 << 20, 1 << 30);
        let version = preflight::version(&preflight::release());
        Self {
            buffer_bytes: (buffer_bytes.next_power_of_two() as u32).min(1 << share.ilog2()),
            threads: if options.switches { MAX_THREADS } else { 1 },
            allocates_late: version >= Some(FIRST_WITH_OWN_ALLOCATOR),
        }
    }

    /// The table of processes stays preallocated, because an update of it must never fail.
    pub fn adjust(&self, name: &str, map: &mut NewMap) {
        match name {
            "messages" => map.entries = self.buffer_bytes,
            "threads" => map.entries = self.threads,
            _ => {}
        }
        if self.allocates_late && (name == "threads" || dotnet::MAPS.contains(&name)) {
            map.flags |= NO_PREALLOCATION;
        }
    }
}
