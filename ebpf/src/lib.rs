//! Samples native stacks with a BPF program that unwinds them in the kernel.
//!
//! The caller says which processes to [`watch`](Sampler::watch), puts their unwind tables and
//! mappings in the [`Pool`], and [`publish`](Sampler::publish)es them. A walk that meets code without
//! a table comes with a copy of the stack, and [`Sample::finish`] goes on from there by the same rules.
//!
//! With [`Options::switches`], a thread that leaves the CPU inside async code gives a sample too.
//!
//! Needs Linux 5.17 or later with BTF, on x86_64 or aarch64.

mod abi;
mod absence;
mod attach;
mod buffer;
mod clock;
mod dotnet;
mod encode;
mod error;
mod event;
mod feature;
mod host_walk;
mod kernel_names;
mod loader;
mod machine;
mod messages;
mod pool;
pub mod preflight;
mod remote;
mod sample;
mod sampler;
mod segments;
mod sideband;
mod sizes;
mod switches;
mod timer;
mod timers;

pub use abi::Counters;
pub use absence::{Absence, AbsenceId, LONG_ABSENCE};
pub use clock::now;
pub use dotnet::{DotnetMaps, Epoch};
pub use error::SamplerError;
pub use event::Event;
pub use feature::Feature;
pub use host_walk::UnfinishedWalk;
pub use kernel_names::KernelNames;
pub use machine::{OBJECT, REGISTERS};
pub use pool::{CodeMapping, MappingList, Pool, Rules, Table};
pub use sample::{End, Evidence, Image, Pid, Sample};
pub use sampler::{Description, Options, RingLocation, Sampler, Watch};
pub use sideband::{Change, FileId, MappedFile, Notice};
