//! The program on context switches, and the one that lists the threads that are off the CPU.

use std::io::Read;

use aya::maps::{HashMap, MapData};
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{Iter, ProgramError, RawTracePoint};
use aya::{Btf, Ebpf};
use zerocopy::FromBytes;

use crate::attach::program;
use crate::remote::Remote;
use crate::{AbsenceId, DotnetMaps, Pool, Sample, SamplerError, abi};

/// Threads of all watched processes together.
pub const MAX_THREADS: u32 = 1 << 15;

/// What a look at the threads that are off the CPU gave.
#[derive(Debug, Default)]
pub struct Sleepers {
    pub samples: Vec<Sample>,
    /// Long absences, in what may be async code, that ended during the look.
    pub missed: u64,
}

pub struct Switches {
    link: Option<RawTracePointLink>,
    threads: HashMap<MapData, u32, abi::Thread>,
    remote: Remote,
}

impl Switches {
    /// A raw tracepoint needs neither tracefs nor kprobes.
    pub fn attach(programs: &mut Ebpf, dotnet: &DotnetMaps) -> Result<Self, SamplerError> {
        let types = Btf::from_sys_fs().map_err(SamplerError::at("read the kernel's types"))?;
        (lister(programs).and_then(|lister| lister.load("task", &types)))
            .map_err(SamplerError::at("load the lister of threads"))?;
        let link = <&mut RawTracePoint>::try_from(program(programs, "follow_switch"))
            .and_then(|program| {
                program.load()?;
                let link = program.attach("sched_switch")?;
                program.take_link(link)
            })
            .map_err(SamplerError::at("attach to context switches"))?;
        let threads = programs.take_map("threads").map(TryInto::try_into);
        Ok(Self {
            link: Some(link),
            threads: (threads.and_then(Result::ok)).expect("the object defines it with this type"),
            remote: Remote::new(dotnet).map_err(SamplerError::at("share BPF maps"))?,
        })
    }

    /// From now on, each thread stays as away or as present as it is.
    pub fn stop(&mut self) {
        self.link = None;
    }

    pub fn lasts(&self, absence: AbsenceId) -> bool {
        let thread = self.threads.get(&absence.task, 0);
        thread.is_ok_and(|thread| thread.since == absence.since)
    }

    pub fn sample_sleepers(
        &self,
        programs: &mut Ebpf,
        pool: &Pool,
        again: impl Fn(AbsenceId) -> bool,
    ) -> Result<Sleepers, SamplerError> {
        let mut found = Sleepers::default();
        let list = list(programs)?;
        let records = list.chunks_exact(size_of::<abi::Sleeper>());
        for sleeper in records.flat_map(abi::Sleeper::read_from_bytes) {
            let (id, is_news) = (sleeper.absence.id(), sleeper.is_news != 0);
            let sample = (is_news || again(id)).then(|| self.remote.sample(&sleeper, pool));
            match sample.flatten() {
                // A thread that has run meanwhile may have changed all that was read.
                Some(sample) if self.lasts(id) => found.samples.push(sample),
                Some(sample) if is_news && sample.time >= id.since + crate::LONG_ABSENCE => {
                    found.missed += 1;
                }
                _ => {}
            }
        }
        Ok(found)
    }
}

fn lister(programs: &mut Ebpf) -> Result<&mut Iter, ProgramError> {
    program(programs, "list_sleepers").try_into()
}

fn list(programs: &mut Ebpf) -> Result<Vec<u8>, SamplerError> {
    let action = "list the threads";
    let link = lister(programs).and_then(|lister| {
        let link = lister.attach()?;
        lister.take_link(link)
    });
    let file = link.map_err(SamplerError::at(action))?.into_file();
    let mut bytes = Vec::new();
    (file.map_err(SamplerError::at(action))?)
        .read_to_end(&mut bytes)
        .map_err(SamplerError::at(action))?;
    Ok(bytes)
}
