//! The join of `record`, on what perf has sampled.
//!
//! **Strategy.** `perf.data` gives the samples and the mappings. A nettrace gives one process's
//! managed code and async records; that process's samples wait in memory until all are read.
//! A file of events gives nettraces too, and the records of the SDK's rings.
//!
//! **Assumptions.** All were recorded at once, by `CLOCK_MONOTONIC`, in one PID namespace.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::generated::Generated;
use super::input::{Input, Inputs};
use super::machine::Machine;
use super::perf::{Happening, PerfData};
use super::perf_switches::SWITCH_OPTIONS;
use super::reading::Part;
use super::rings::Rings;
use super::sampled_joins::{Joins, Told};
use super::tally::Tally;
use crate::console;
use crate::debug_info::DebugOptions;
use crate::debug_info::debuginfod::{self, OtherSignals};
use crate::events::SavedEvents;
use crate::naming::{Message, Naming};
use crate::profile::Profile;

/// Adds all but the captures among `inputs` to `profile`.
pub fn read(
    inputs: &Inputs,
    debug: &DebugOptions,
    mut profile: Profile,
) -> Result<(Profile, Part)> {
    let (mode, stacks) = (profile.scale.mode, profile.view.stacks);
    let mut search = debug.local_search()?;
    let no_samples = "no input has samples; add the perf.data of `perf record -k mono -g`";
    let file = inputs.perf.as_ref().context(no_samples)?;
    let name = file.path.display();
    let mut perf = PerfData::open(&file.bytes, mode).with_context(|| name.to_string())?;
    ensure!(
        perf.is_monotonic || inputs.nettraces.is_empty(),
        "{name} has another clock than a nettrace; record it with perf record -k mono"
    );
    let mut rings = Rings::default();
    for Input { path, bytes } in &inputs.events {
        let events = path.display();
        ensure!(
            perf.is_monotonic,
            "{name} has another clock than {events}; record it with perf record -k mono -g"
        );
        ensure!(
            perf.has_user_stacks,
            "{name} has no call graphs to join {events} with; record it with perf record -k mono -g, or with --call-graph dwarf"
        );
        rings.add(SavedEvents::open(events.to_string(), bytes)?)?;
    }
    let generated = Generated::read(&inputs.jit_files, perf.is_monotonic)?;
    search.server = debuginfod::from_environment(OtherSignals::EndTheProcess)?;
    if !perf.has_user_stacks {
        console::warn(format_args!(
            "{name} has no call graphs, so samples have no callers; record with -g"
        ));
    }
    if mode.has_waits() && !perf.has_switches {
        console::warn(format_args!(
            "{name} has no context switches, so blocked threads are missing; record with {SWITCH_OPTIONS}"
        ));
    }
    let root = inputs.root();
    profile.sampled_every(perf.period);
    let tally = Tally::new(mode, Naming::start(profile, search.clone(), None)?);
    let told = Told {
        rings,
        nettraces: &inputs.nettraces,
        generated,
    };
    let mut joins = Joins::new(told, stacks, tally)?;
    let mut machine = Machine::new(perf.header(), root.clone(), search);
    let (mut times, mut start) = (None, SystemTime::UNIX_EPOCH);
    loop {
        let next = perf.next(&mut machine).unwrap_or_else(|error| {
            let kept = "what came before is kept";
            console::warn(format_args!("{name} is damaged ({error}); {kept}"));
            None
        });
        let tally = &mut joins.tally;
        match next {
            Some(Happening::Sample(sample)) => {
                let (first, last) = times.get_or_insert_with(|| {
                    // Without a time of day, the file's own stands in: that of the end.
                    let written_at = || file.path.metadata().ok()?.modified().ok();
                    start = (perf.time_of_day(sample.time).or_else(written_at)).unwrap_or(start);
                    tally.send([Message::Began(start, sample.time)]);
                    (sample.time, sample.time)
                });
                (*first, *last) = (sample.time.min(*first), sample.time.max(*last));
                let pid = sample.process.pid;
                joins.take(sample, &mut machine, |machine, address| {
                    machine.place(pid, address)
                });
            }
            Some(Happening::Lost(count)) => {
                tally.stats.lost = tally.stats.lost.saturating_add(count)
            }
            Some(Happening::Throttled) => tally.stats.throttles += 1,
            None => break,
        }
    }
    (joins.tally.stats.waits).lose("switch_buffer_full", perf.switches.lost);
    let (profile, mut stats) = joins.finish(&root)?;
    let (first, last) = times.unwrap_or_default();
    let duration = Duration::from_nanos(last.max(perf.switches.time) - first);
    stats.frequency = (1.0 / perf.period.as_secs_f64()).round() as u32;
    stats.taken = stats.samples.saturating_add(stats.lost);
    stats.seconds = duration.as_secs_f64();
    let part = Part {
        title: format!("in {name}"),
        start,
        duration,
        stats,
    };
    Ok((profile, part))
}
