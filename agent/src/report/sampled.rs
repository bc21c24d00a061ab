//! The join of `record`, on what perf has sampled.
//!
//! **Strategy.** `perf.data` gives the samples and the mappings. A nettrace gives one process's
//! managed code and async records; that process's samples wait in memory until all are read.
//!
//! **Assumptions.** Both were recorded at once, by `CLOCK_MONOTONIC`, in one PID namespace.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::generated::Generated;
use super::input::Inputs;
use super::machine::Machine;
use super::perf::{Happening, PerfData, PerfSample};
use super::perf_switches::SWITCH_OPTIONS;
use super::reading::Part;
use super::tally::Tally;
use super::traced;
use crate::console;
use crate::debug_info::DebugOptions;
use crate::debug_info::debuginfod::{self, OtherSignals};
use crate::naming::{Message, Naming};
use crate::profile::Profile;
use crate::spent::Spent;
use crate::target::Root;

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
    let mut generated = Generated::read(&inputs.jit_files, perf.is_monotonic)?;
    search.server = debuginfod::from_environment(OtherSignals::EndTheProcess)?;
    if !perf.has_user_stacks {
        console::warn(format_args!(
            "{name} has no frame-pointer stacks, so samples have no callers; record with -g"
        ));
    }
    if mode.has_waits() && !perf.has_switches {
        console::warn(format_args!(
            "{name} has no context switches, so blocked threads are missing; record with {SWITCH_OPTIONS}"
        ));
    }
    let root = Arc::new(Root::beside(inputs.folders()));
    profile.sampled_every(perf.period);
    let mut tally = Tally::new(mode, Naming::start(profile, search.clone(), None)?);

    let mut traced: FxHashMap<Option<u32>, Vec<PerfSample>> = FxHashMap::default();
    for nettrace in &inputs.nettraces {
        ensure!(
            traced.insert(nettrace.process, Vec::new()).is_none(),
            "several nettraces are of one process; give the one that was recorded with {name}"
        );
    }
    let mut machine = Machine::new(perf.header(), root.clone(), search);
    let (mut times, mut start) = (None, SystemTime::UNIX_EPOCH);
    loop {
        let next = perf.next(&mut machine).unwrap_or_else(|error| {
            let kept = "what came before is kept";
            console::warn(format_args!("{name} is damaged ({error}); {kept}"));
            None
        });
        tally.send(machine.news.drain(..));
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
                // A nettrace that does not name its process may be of any.
                let keys = [Some(sample.process.pid), None];
                match keys.into_iter().find(|key| traced.contains_key(key)) {
                    Some(key) => traced.entry(key).or_default().push(sample),
                    None if sample.spent != Spent::Cpu
                        && !sample.places.iter().any(|&it| machine.trampolines.has(it)) => {}
                    None => {
                        let names = generated.names_of(sample.process.pid);
                        tally.add_native(sample, names);
                    }
                }
            }
            Some(Happening::Lost(count)) => {
                tally.stats.lost = tally.stats.lost.saturating_add(count)
            }
            Some(Happening::Throttled) => tally.stats.throttles += 1,
            None => break,
        }
    }
    (tally.stats.waits).lose("switch_buffer_full", perf.switches.lost);
    for nettrace in &inputs.nettraces {
        let samples = traced.remove(&nettrace.process).unwrap_or_default();
        traced::join(nettrace, samples, stacks, &root, &mut tally)?;
    }

    generated.warn_of_unused();
    let (profile, mut stats) = tally.finish()?;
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
