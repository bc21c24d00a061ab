//! `awaitscope report`: the join and the outputs of `record`, on files.
//!
//! **Strategy.** `perf.data` gives the samples and the mappings. A nettrace gives one process's
//! managed code and async records; that process's samples wait in memory until all are read.
//!
//! **Assumptions.** Both were recorded at once, by `CLOCK_MONOTONIC`, in one PID namespace.
//!
//! **Gaps.** Only perf's frame-pointer stacks are read. A file has no heap, so before .NET 11
//! stacks stay physical.

mod bounds;
mod generated;
mod input;
mod machine;
mod nettrace;
mod perf;
mod perf_switches;
mod perf_unwind;
mod tally;
mod traced;
mod traced_tasks;
mod trampolines;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use self::generated::Generated;
use self::input::Inputs;
use self::machine::Machine;
use self::perf::{Happening, PerfData, PerfSample};
use self::perf_switches::SWITCH_OPTIONS;
use self::tally::Tally;
use crate::cli::Report;
use crate::console;
use crate::debug_info::debuginfod::{self, OtherSignals};
use crate::naming::Naming;
use crate::output::Outputs;
use crate::profile::About;
use crate::spent::{Scale, Spent};
use crate::target::Root;

pub fn run(arguments: &Report) -> Result<ExitCode> {
    let results = &arguments.results;
    let mut search = results.debug.local_search()?;
    let inputs = Inputs::open(&arguments.inputs)?;
    let name = inputs.perf.path.display();
    let mut perf =
        PerfData::open(&inputs.perf.bytes, results.mode).with_context(|| name.to_string())?;
    ensure!(
        perf.is_monotonic || inputs.nettraces.is_empty(),
        "{name} has another clock than a nettrace; record it with perf record -k mono"
    );
    let mut generated = Generated::read(&inputs.jit_files, perf.is_monotonic)?;
    search.server = debuginfod::from_environment(OtherSignals::EndTheProcess)?;
    let outputs = Outputs::open(&results.outputs, results.stats.as_deref())?;
    if !perf.has_user_stacks {
        console::warn(format_args!(
            "{name} has no frame-pointer stacks, so samples have no callers; record with -g"
        ));
    }
    if results.mode.has_waits() && !perf.has_switches {
        console::warn(format_args!(
            "{name} has no context switches, so blocked threads are missing; record with {SWITCH_OPTIONS}"
        ));
    }
    let root = Arc::new(Root::beside(inputs.folders()));
    let scale = Scale {
        mode: results.mode,
        period: perf.period,
    };
    let mut tally = Tally::new(
        results.mode,
        Naming::start(results.view, scale, search.clone())?,
    );

    let mut traced: FxHashMap<Option<u32>, Vec<PerfSample>> = FxHashMap::default();
    for nettrace in &inputs.nettraces {
        ensure!(
            traced.insert(nettrace.process, Vec::new()).is_none(),
            "several nettraces are of one process; give the one that was recorded with {name}"
        );
    }
    let mut machine = Machine::new(perf.header(), root.clone(), search);
    let mut times = None;
    loop {
        let next = perf.next(&mut machine).unwrap_or_else(|error| {
            let kept = "what came before is kept";
            console::warn(format_args!("{name} is damaged ({error}); {kept}"));
            None
        });
        tally.send(machine.news.drain(..));
        match next {
            Some(Happening::Sample(sample)) => {
                let (first, last) = times.get_or_insert((sample.time, sample.time));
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
        traced::join(nettrace, samples, results.view.stacks, &root, &mut tally)?;
    }

    generated.warn_of_unused();
    let (profile, mut stats) = tally.finish()?;
    let (first, last) = times.unwrap_or_default();
    let duration = Duration::from_nanos(last.max(perf.switches.time) - first);
    stats.frequency = (1.0 / perf.period.as_secs_f64()).round() as u32;
    stats.taken = stats.samples.saturating_add(stats.lost);
    stats.seconds = duration.as_secs_f64();
    let written_at = || inputs.perf.path.metadata().ok()?.modified().ok();
    let start = (perf.time_of_day(first)).or_else(|| written_at()?.checked_sub(duration));
    let about = About {
        title: format!("{} in {name}", results.mode.title()),
        summary: format!("{:.1} s: {}", stats.seconds, stats.summary()),
        start: start.unwrap_or(SystemTime::UNIX_EPOCH),
        duration,
        scale,
    };
    Ok(
        match outputs.write(&profile, &about, &stats, results.view) {
            true => ExitCode::SUCCESS,
            false => ExitCode::FAILURE,
        },
    )
}
