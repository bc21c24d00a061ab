//! Connects the object's programs and its pool to the kernel.

use std::io;
use std::os::fd::AsFd;

use aya::Ebpf;
use aya::maps::Map;
use aya::programs::{PerfEvent, Program, ProgramError, RawTracePoint};
use memmap2::MmapOptions;

use crate::timer::Sampling;
use crate::timers::Timers;
use crate::{Pool, SamplerError, timer};

pub fn program<'a>(programs: &'a mut Ebpf, name: &str) -> &'a mut Program {
    programs.program_mut(name).expect("the object defines it")
}

/// A raw tracepoint needs neither tracefs nor kprobes.
pub fn follow_forks(programs: &mut Ebpf) -> Result<(), ProgramError> {
    let program: &mut RawTracePoint = program(programs, "follow_fork").try_into()?;
    program.load()?;
    program.attach("sched_process_fork").map(drop)
}

/// Without a `frequency`, they bring only notices.
pub fn attach_to_timers(
    programs: &mut Ebpf,
    cpus: &[u32],
    frequency: Option<u32>,
) -> Result<Timers, SamplerError> {
    let Some(frequency) = frequency else {
        return Timers::open(cpus, None).map_err(SamplerError::at(timer::OPENING));
    };
    let loaded = <&mut PerfEvent>::try_from(program(programs, "take_sample"))
        .and_then(|program| program.load().and_then(|()| program.fd()))
        .map_err(SamplerError::at("load the sampler"))?;
    let period_nanoseconds = 1_000_000_000 / u64::from(frequency.max(1));
    let program = loaded.as_fd().try_clone_to_owned();
    let timers = program.and_then(|program| {
        Timers::open(
            cpus,
            Some(Sampling {
                period_nanoseconds,
                program,
            }),
        )
    });
    timers.map_err(SamplerError::at(timer::OPENING))
}

pub fn map_pool(map: Map) -> io::Result<Pool> {
    let Map::Array(array) = map else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let mut options = MmapOptions::new();
    // SAFETY: the map has this size for good, and the BPF programs only read it.
    Pool::with_shared(unsafe { options.len(Pool::SHARED_BYTES).map_mut(&array.fd().as_fd()) }?)
}
