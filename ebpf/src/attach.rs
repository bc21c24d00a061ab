//! Connects the object's programs to the kernel.

use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};

use aya::programs::ProgramError;

use crate::loader::{Loader, calls};
use crate::timer::Sampling;
use crate::timers::Timers;
use crate::{SamplerError, timer};

/// The program runs until the result is closed. A raw tracepoint needs neither tracefs nor kprobes.
pub fn to_tracepoint(loader: &Loader, program: &str, at: &CStr) -> Result<OwnedFd, ProgramError> {
    let program = loader.load(program)?;
    Ok(calls::attach_to_tracepoint(program.as_fd(), at)?)
}

/// Without a `frequency`, they bring only notices.
pub fn to_timers(
    loader: &Loader,
    cpus: &[u32],
    frequency: Option<u32>,
) -> Result<Timers, SamplerError> {
    let sampling = frequency.map(|frequency| {
        loader.load("take_sample").map(|program| Sampling {
            period_nanoseconds: 1_000_000_000 / u64::from(frequency.max(1)),
            program,
        })
    });
    let sampling = (sampling.transpose()).map_err(SamplerError::at("load the sampler"))?;
    Timers::open(cpus, sampling).map_err(SamplerError::at(timer::OPENING))
}
