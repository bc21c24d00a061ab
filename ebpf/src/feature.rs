//! Tries the kernel's features one by one, to tell which of them the sampler lacks.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use aya::maps::MapType;
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported, is_map_supported, is_program_supported};

use crate::{SamplerError, preflight, timer, timers};

const BPF_MAP_CREATE: libc::c_int = 0;
const BPF_F_MMAPABLE: u32 = 1 << 10;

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
            Self::MappableArray => {
                create_array(BPF_F_MMAPABLE).map_err(SamplerError::at("call bpf"))
            }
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
    // The start of `bpf_attr`: type, sizes of key and value, number of entries, flags.
    let attributes = [MapType::Array as u32, 4, 8, 1, flags];
    let size = size_of_val(&attributes);
    // SAFETY: the kernel reads `size` bytes, and takes the fields after them to be zero.
    let map = unsafe { libc::syscall(libc::SYS_bpf, BPF_MAP_CREATE, attributes.as_ptr(), size) };
    if map < 0 {
        let error = io::Error::last_os_error();
        return (error.raw_os_error() == Some(libc::EINVAL))
            .then_some(false)
            .ok_or(error);
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    drop(unsafe { OwnedFd::from_raw_fd(map as i32) });
    Ok(true)
}

fn open_clock() -> io::Result<bool> {
    let cpu = timers::online_cpus()?.first().copied().unwrap_or(0);
    timer::open_event(cpu, 1_000_000_000).map(|_| true)
}
