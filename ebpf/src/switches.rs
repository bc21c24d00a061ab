//! The program on context switches, and the one that lists the threads that are off the CPU.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

use aya::maps::{HashMap, Map, MapData};
use zerocopy::FromBytes;

use crate::loader::{Loader, calls};
use crate::remote::Remote;
use crate::{AbsenceId, Pool, Sample, SamplerError, abi, attach};

/// What a look at the threads that are off the CPU gave.
#[derive(Debug, Default)]
pub struct Sleepers {
    pub samples: Vec<Sample>,
    /// Long absences, in what may be async code, that ended during the look.
    pub missed: u64,
}

pub struct Switches {
    link: Option<OwnedFd>,
    lister: OwnedFd,
    threads: HashMap<MapData, u32, abi::Thread>,
    remote: Remote,
}

impl Switches {
    pub fn attach(loader: &Loader) -> Result<Self, SamplerError> {
        let lister = (loader.load("list_sleepers"))
            .map_err(SamplerError::at("load the lister of threads"))?;
        let link = attach::to_tracepoint(loader, "follow_switch", c"sched_switch")
            .map_err(SamplerError::at("attach to context switches"))?;
        Ok(Self {
            link: Some(link),
            lister,
            threads: loader.map("threads", Map::HashMap)?,
            remote: Remote::new(loader)?,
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
        pool: &Pool,
        again: impl Fn(AbsenceId) -> bool,
    ) -> Result<Sleepers, SamplerError> {
        let mut found = Sleepers::default();
        let list = self.list().map_err(SamplerError::at("list the threads"))?;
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

    fn list(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::from(calls::iterate(self.lister.as_fd())?).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
