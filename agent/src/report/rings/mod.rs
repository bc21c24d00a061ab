//! Joins perf's samples, by time, with what `record --events-only` has saved of the apps' rings.
//!
//! **Strategy.** A file is read twice: once for its processes and its nettraces, and once along
//! with the samples, so that only the last tick's records are in memory.
//!
//! **Assumptions.** A thread reads the clock before each change, and outside its trampolines.
//!
//! **Gaps.** A sample that is older than one of its thread before it may find its records gone.

mod chains;
mod lane;
mod replay;

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use awaitscope_dotnet::assembly::Bytes;
use awaitscope_proc::ClockOffset;
use awaitscope_stitch::{LogicalStack, Loss, Physical};
use rustc_hash::FxHashMap;

use self::replay::Replay;
use super::nettrace::Nettrace;
use crate::console;
use crate::events::SavedEvents;
use crate::stats::{RingLosses, Stats};

/// Records both at once.
const BOTH: &str = "awaitscope record --events-only -p PID -- perf record -k mono -g -p PID";

struct File<'a> {
    events: SavedEvents<'a>,
    replay: Replay<'a>,
    /// For each of its processes, whether it has a sample from the file's time.
    sampled: FxHashMap<u32, bool>,
    /// Of the samples of its processes.
    times: Option<RangeInclusive<u64>>,
}

/// All files of events among the inputs.
#[derive(Default)]
pub struct Rings<'a>(Vec<File<'a>>);

impl<'a> Rings<'a> {
    pub fn add(&mut self, events: SavedEvents<'a>) -> Result<()> {
        let name = &events.name;
        ensure!(
            !events.programs.is_empty(),
            "{name} is of no process with the SDK or .NET; record one that has either, or leave the file out"
        );
        let sampled = FxHashMap::from_iter(events.programs.values().map(|it| (it.pid, false)));
        for other in &self.0 {
            ensure!(
                sampled.keys().all(|pid| !other.sampled.contains_key(pid)),
                "{} and {name} are of the same process; give the one that was recorded with the samples",
                other.events.name
            );
        }
        self.0.push(File {
            replay: Replay::new(&events),
            events,
            sampled,
            times: None,
        });
        Ok(())
    }

    /// One for each process that has a .NET runtime.
    pub fn take_nettraces(&mut self) -> Vec<Nettrace> {
        let mut nettraces = Vec::<Nettrace>::new();
        for File { events, .. } in &mut self.0 {
            for ((number, _), stream) in std::mem::take(&mut events.streams) {
                let Some(program) = events.programs.get(&number) else {
                    continue;
                };
                let name = format!("{}, process {}", events.name, program.pid);
                let added = Nettrace::new(name, Bytes::new(stream)).and_then(|mut new| {
                    new.process = Some(program.pid);
                    if let Some(same) = nettraces.iter_mut().find(|it| it.process == new.process) {
                        return same.merge(new);
                    }
                    let threads = events.threads.range((number, 0)..=(number, u32::MAX));
                    new.threads = threads.map(|(key, &own)| (key.1, own)).collect();
                    new.clock = ClockOffset(program.clock_offset);
                    nettraces.push(new);
                    Ok(())
                });
                added.unwrap_or_else(console::warn);
            }
        }
        nettraces
    }

    /// Notes any sample, for [`check`](Self::check).
    pub fn note(&mut self, pid: u32, time: u64) {
        for file in &mut self.0 {
            if let Some(is_sampled) = file.sampled.get_mut(&pid) {
                *is_sampled |= file.events.span.contains(&time);
                let (first, last) = file.times.take().map_or((time, time), |it| it.into_inner());
                file.times = Some(first.min(time)..=last.max(time));
            }
        }
    }

    /// `None` if the process has no ring. Samples come in the order of time.
    pub fn join(
        &mut self,
        thread: (u32, u32),
        time: u64,
        sample: Physical<'_>,
    ) -> Option<LogicalStack> {
        (self.0.iter_mut()).find_map(|file| file.replay.join(thread, time, sample))
    }

    /// After the last sample: whether each file belongs to them.
    pub fn check(&self) -> Result<()> {
        let is_stray = |file: &&File<'_>| !file.sampled.values().any(|&it| it);
        if let Some(file) = self.0.iter().find(is_stray) {
            let SavedEvents { name, span, .. } = &file.events;
            let Some(times) = &file.times else {
                let first = file
                    .events
                    .programs
                    .values()
                    .next()
                    .cloned()
                    .unwrap_or_default();
                let (program, pid) = (first.name, first.pid);
                bail!(
                    "{name} is of {program} ({pid}), which has no samples; record that under load with perf record -k mono -g -p {pid}, in the PID namespace that awaitscope runs in"
                );
            };
            let seconds = |times: &RangeInclusive<u64>| {
                let [first, last] = [times.start(), times.end()].map(|&it| it as f64 / 1e9);
                format!("{first:.1} s to {last:.1} s")
            };
            bail!(
                "{name} ({}) and the samples ({}) do not overlap in time; record both at once: {BOTH}",
                seconds(span),
                seconds(times)
            );
        }
        Ok(())
    }

    pub fn losses(&self) -> RingLosses {
        let mut total = RingLosses::default();
        for file in &self.0 {
            total.add_between(RingLosses::default(), file.events.losses);
        }
        total
    }
}

/// Says what to do if many samples have lost their callers.
pub fn advise(stats: &Stats) {
    let is_common =
        |loss: Loss| stats.context_lost_by.get(loss.name()) > Some(&(stats.samples / 10));
    if is_common(Loss::DepthMismatch) {
        console::warn(
            "many stacks skip the SDK's frames; build the app with frame pointers, or record with perf script record awaitscope",
        );
    }
    if is_common(Loss::NoRecords) && stats.rings.records_dropped > 0 {
        console::warn(
            "many samples are from times whose events were dropped; lower the load, or give awaitscope more CPU time",
        );
    } else if is_common(Loss::NoRecords) {
        console::warn(format_args!(
            "many samples are from before their thread's first event, or after the last; record both at once: {BOTH}"
        ));
    }
}
