//! Sends each of perf's samples to the join that its process has. `report` and the plugin share it.

use std::sync::Arc;

use anyhow::{Result, ensure};
use awaitscope_stitch::{Context, Physical};
use rustc_hash::FxHashMap;

use super::generated::Generated;
use super::machine::Machine;
use super::nettrace::Nettrace;
use super::perf::PerfSample;
use super::rings::Rings;
use super::tally::Tally;
use super::traced;
use crate::cli::Stacks;
use crate::naming::Place;
use crate::profile::Profile;
use crate::spent::Spent;
use crate::stats::Stats;
use crate::target::Root;

/// What the apps have told, beside the samples.
pub struct Told<'a> {
    pub rings: Rings<'a>,
    pub nettraces: &'a [Nettrace],
    pub generated: Generated,
}

pub struct Joins<'a> {
    pub tally: Tally,
    told: Told<'a>,
    /// Those in the files of events.
    saved_nettraces: Vec<Nettrace>,
    /// By the process of a nettrace. They wait until all are read.
    traced: FxHashMap<Option<u32>, Vec<PerfSample>>,
    stacks: Stacks,
}

impl<'a> Joins<'a> {
    pub fn new(mut told: Told<'a>, stacks: Stacks, tally: Tally) -> Result<Self> {
        let saved_nettraces = told.rings.take_nettraces();
        let mut traced = FxHashMap::default();
        for nettrace in told.nettraces.iter().chain(&saved_nettraces) {
            ensure!(
                traced.insert(nettrace.process, Vec::new()).is_none(),
                "several nettraces are of one process; give the one that was recorded with the samples"
            );
        }
        Ok(Self {
            tally,
            told,
            saved_nettraces,
            traced,
            stacks,
        })
    }

    /// Samples come in the order of time. `place` tells what the sample's process has at an address.
    pub fn take(
        &mut self,
        sample: PerfSample,
        machine: &mut Machine,
        mut place: impl FnMut(&mut Machine, u64) -> Place,
    ) {
        let pid = sample.process.pid;
        self.told.rings.note(pid, sample.time);
        self.tally.send(machine.news.drain(..));
        // A nettrace that does not name its process may be of any.
        let mut keys = [Some(pid), None].into_iter();
        if let Some(key) = keys.find(|key| self.traced.contains_key(key)) {
            return self.traced.entry(key).or_default().push(sample);
        }
        if sample.spent != Spent::Cpu
            && !sample.places.iter().any(|&it| machine.trampolines.has(it))
        {
            return;
        }
        let physical = Physical {
            frames: &sample.user,
            whole: sample.is_whole(),
            guessed: sample.guessed,
        };
        // A sleep comes when it ends, and the thread has not changed meanwhile.
        let time = match sample.spent {
            Spent::Blocked(length) => sample.time.saturating_add(length),
            _ => sample.time,
        };
        let stack = (self.stacks == Stacks::Logical)
            .then(|| self.told.rings.join((pid, sample.thread), time, physical));
        let stack = stack
            .flatten()
            .unwrap_or_else(|| physical.unjoined(Context::None));
        let mut addresses = Vec::with_capacity(stack.steps.len());
        // Most are the sample's own, in the other order.
        let mut own = sample.user.iter().zip(&sample.places).rev();
        let stack = stack.map(|address| {
            addresses.push(address);
            let mut rest = own.clone();
            match rest.find(|(own, _)| **own == address) {
                Some((_, &known)) => {
                    own = rest;
                    known
                }
                None => place(machine, address),
            }
        });
        self.tally.send(machine.news.drain(..));
        let names = self.told.generated.names_of(pid);
        self.tally.add_native(sample, stack, addresses, names);
    }

    /// Fails if an input does not belong to the samples.
    pub fn finish(mut self, root: &Arc<Root>) -> Result<(Profile, Stats)> {
        let (rings, tally) = (&self.told.rings, &mut self.tally);
        rings.check()?;
        tally.stats.rings = rings.losses();
        for nettrace in self.told.nettraces {
            let samples = self.traced.remove(&nettrace.process).unwrap_or_default();
            traced::join(nettrace, samples, self.stacks, root, tally)?;
        }
        // A command's events are also of the processes that have no samples.
        for nettrace in &self.saved_nettraces {
            let mut samples = self.traced.remove(&nettrace.process).unwrap_or_default();
            samples.sort_by_key(|sample| sample.time);
            if let Some(process) = samples.first().map(|it| it.process.clone()) {
                traced::add_all(nettrace, &process, samples, self.stacks, root, tally);
            }
        }
        self.told.generated.warn_of_unused();
        let (profile, stats) = self.tally.finish()?;
        super::rings::advise(&stats);
        Ok((profile, stats))
    }
}
