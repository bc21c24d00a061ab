//! Runs the real `awaitscope` on programs that the tests start.

pub mod actor;
mod built;
mod daemon;
mod doctor;
mod footprint;
mod memory_cap;
mod perf_record;
mod record;
mod recording;
mod shop;
mod target;
pub mod truth;

pub use built::{agent, fixture, is_guest, on_host_or_guest, program, tool, workspace};
pub use daemon::{Answer, Daemon, DaemonSetup};
pub use doctor::Diagnosis;
pub use footprint::{Footprint, map_entries, watched_processes};
pub use memory_cap::MemoryCap;
pub use perf_record::{PerfRecord, report_in};
pub use record::{Record, Recorder};
pub use recording::{Recording, Score, Stack, is_rare};
pub use shop::Shop;
pub use target::{
    Target, child_of, cpu_time, eventually, output, wait_for_cpu_time, watchdog_of,
    with_capabilities,
};
