//! Tries the kernel's features one by one, to tell which of them the sampler lacks.

use std::io;

use aya::maps::MapType;
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported, is_map_supported, is_program_supported};

use crate::loader::calls::NewMap;
use crate::segments::MAPPABLE;
use crate::{SamplerError, preflight, timer, timers};

/// Something that the sampler needs of the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// The system call.
    BpfCall,
    /// Carries the samples. Linux 5.8.
    RingBuffer,
    /// Holds the unwind tables. Linux 5.5.
    MappableArray,
    /// Walks the stack. Linux 5.17.
    BpfLoop,
    /// Follows forks. Linux 4.17.
    RawTracepoint,
    /// A perf event on a whole CPU.
    CpuClock,
}

impl Feature {
    /// As the kernel's documents call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::BpfCall => "bpf system call",
            Self::RingBuffer => "BPF ring buffer",
            Self::MappableArray => "mappable BPF array",
            Self::BpfLoop => "bpf_loop",
            Self::RawTracepoint => "raw tracepoint",
            Self::CpuClock => "cpu-clock event",
        }
    }

    /// Nothing stays in the kernel, and no sample is taken.
    pub fn probe(self) -> Result<(), SamplerError> {
        let is_there = match self {
            Self::BpfCall => create_array(0).map_err(SamplerError::at("call bpf")),
            Self::MappableArray => create_array(MAPPABLE).map_err(SamplerError::at("call bpf")),
            Self::RingBuffer => {
                is_map_supported(MapType::RingBuf).map_err(SamplerError::at("call bpf"))
            }
            Self::BpfLoop => is_helper_supported(ProgramType::PerfEvent, BpfHelper::BPF_FUNC_loop)
                .map_err(SamplerError::at("call bpf")),
            Self::RawTracepoint => is_program_supported(ProgramType::RawTracePoint)
                .map_err(SamplerError::at("call bpf")),
            Self::CpuClock => open_clock().map_err(SamplerError::at(timer::OPENING)),
        };
        match is_there.map_err(preflight::explain_refusal)? {
            true => Ok(()),
            false => Err(SamplerError::Missing {
                release: preflight::release(),
                feature: self.name(),
            }),
        }
    }
}

/// False if the kernel does not know the `flags`.
fn create_array(flags: u32) -> io::Result<bool> {
    let array = NewMap {
        kind: MapType::Array as u32,
        key_bytes: 4,
        value_bytes: 8,
        entries: 1,
        flags,
        ..Default::default()
    };
    match array.create() {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(false),
        created => created.map(|_| true),
    }
}

fn open_clock() -> io::Result<bool> {
    let cpu = timers::online_cpus()?.first().copied().unwrap_or(0);
    timer::open_event(cpu, 1_000_000_000).map(|_| true)
}
