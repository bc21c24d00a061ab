//! Nettraces without a `perf.data`: the runtime's own samples, and the waits.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use awaitscope_dotnet::async_profiler::{Sample, buffer_of};
use awaitscope_dotnet::nettrace::{Item, Reader};
use awaitscope_dotnet::sample_profiler::{PROVIDER, Samples};
use awaitscope_dotnet::task_events::file::Streams;

use super::input::Inputs;
use super::nettrace::Nettrace;
use super::perf::PerfSample;
use super::reading::Part;
use super::tally::Tally;
use super::traced::{self, TASK_PROVIDERS};
use crate::cli::{Mode, Stacks};
use crate::console;
use crate::debug_info::DebugOptions;
use crate::naming::{Message, Naming, Place};
use crate::profile::{ProcessLabel, Profile};
use crate::spent::Spent;
use crate::target::Root;

/// Where there are no samples, it only stands in the profile's metadata.
const USUAL_PERIOD: Duration = Duration::from_millis(1);

struct Alone<'a> {
    processes: Vec<(&'a Nettrace, Vec<Sample<()>>)>,
    /// The mean of all processes.
    period: Duration,
    /// By the clock of the events.
    times: Range<u64>,
}

/// Adds the nettraces among `inputs`, which have no `perf.data`, to `profile`.
pub fn read(
    inputs: &Inputs,
    debug: &DebugOptions,
    mut profile: Profile,
) -> Result<(Profile, Part)> {
    if let Some(file) = inputs.jit_files.first() {
        bail!(
            "{} only names code, and has no samples; add the perf.data of `perf record -k mono -g`",
            file.path.display()
        );
    }
    let (mode, stacks) = (profile.scale.mode, profile.view.stacks);
    let alone = Alone::open(&inputs.nettraces, mode)?;
    let (period, times) = (alone.period, alone.times.clone());
    let duration = Duration::from_nanos(times.end - times.start);
    let first = &inputs.nettrace_paths[0];
    let written_at = first.metadata().and_then(|it| it.modified()).ok();
    let start = written_at
        .and_then(|end| end.checked_sub(duration))
        .unwrap_or(SystemTime::UNIX_EPOCH);

    profile.sampled_every(period);
    let mut tally = Tally::new(mode, Naming::start(profile, debug.local_search()?, None)?);
    tally.send([Message::Began(start, times.start)]);
    tally.latest = times.end;
    alone.add_to(&mut tally, stacks, &inputs.root());

    let (profile, mut stats) = tally.finish()?;
    stats.frequency = (1.0 / period.as_secs_f64()).round() as u32;
    stats.taken = stats.samples;
    stats.seconds = duration.as_secs_f64();
    let part = Part {
        title: format!("in {}", first.display()),
        start,
        duration,
        stats,
    };
    Ok((profile, part))
}

impl<'a> Alone<'a> {
    fn open(nettraces: &'a [Nettrace], mode: Mode) -> Result<Self> {
        let (mut processes, mut periods, mut end) = (Vec::new(), Vec::new(), 0);
        for nettrace in nettraces {
            let (name, streams) = (&nettrace.name, nettrace.streams());
            let samples = Samples::read(&streams);
            let (has_records, last) = survey(&streams);
            let has_waits = has_records || Streams::find(&streams).is_ok();
            let no_samples = format!(
                "{name} has no samples; record it with the provider {PROVIDER}, or add the perf.data of `perf record -k mono -g`"
            );
            match mode {
                Mode::Cpu if has_waits => ensure!(
                    samples.is_some(),
                    "{no_samples}; its waits need --mode wait"
                ),
                Mode::Wait => ensure!(
                    has_waits,
                    "{name} tells of no waits; before .NET 11, record it with stacks and the providers {TASK_PROVIDERS}"
                ),
                Mode::Wall if has_waits && samples.is_none() => console::warn(no_samples),
                _ => ensure!(samples.is_some(), no_samples),
            }
            let samples = samples.filter(|_| mode != Mode::Wait);
            if samples.as_ref().is_some_and(|it| it.are_told_by_name) {
                console::warn(format_args!(
                    "{name} does not say which threads were in managed code, as .NET 9 and early 10 fail to; names have decided, so a thread that slept in a native call of the app's can count as busy; update the runtime, or add a perf.data"
                ));
            }
            periods.extend(samples.as_ref().map(|it| it.period));
            processes.push((nettrace, samples.map(|it| it.managed).unwrap_or_default()));
            end = last.max(end);
        }
        let start = nettraces.iter().map(Nettrace::start).min().unwrap_or(end);
        let sum = periods
            .iter()
            .fold(Duration::ZERO, |sum, &it| sum.saturating_add(it));
        Ok(Self {
            processes,
            period: sum
                .checked_div(periods.len() as u32)
                .unwrap_or(USUAL_PERIOD),
            times: start..end.max(start),
        })
    }

    fn add_to(self, tally: &mut Tally, stacks: Stacks, root: &Arc<Root>) {
        for (nettrace, mut samples) in self.processes {
            let process = ProcessLabel {
                pid: nettrace.process.unwrap_or(0),
                name: "dotnet".into(),
                labels: Default::default(),
            };
            samples.sort_by_key(|sample| sample.time);
            let samples = samples
                .into_iter()
                .map(|it| as_of_perf(it, nettrace, &process));
            traced::add_all(nettrace, &process, samples.collect(), stacks, root, tally);
        }
    }
}

/// Whether the async profiler has written, and the time of the last event.
fn survey(streams: &[&[u8]]) -> (bool, u64) {
    let (mut has_records, mut last) = (false, 0);
    for stream in streams {
        let _ = Reader::default().push(stream, |item| {
            if let Item::Event(event) = item {
                has_records |= buffer_of(&event).is_some();
                last = event.time.max(last);
            }
        });
    }
    (has_records, last)
}

fn as_of_perf(sample: Sample<()>, nettrace: &Nettrace, process: &ProcessLabel) -> PerfSample {
    PerfSample {
        process: process.clone(),
        thread: sample.thread as u32,
        thread_name: Arc::clone(&process.name),
        time: nettrace.clock.to_kernel(sample.time),
        spent: Spent::Cpu,
        places: sample
            .frames
            .iter()
            .map(|&it| Place::Anonymous(it))
            .collect(),
        user: sample.frames,
        kernel: Vec::new(),
        cut: (!sample.whole).then_some("too_deep"),
        guessed: false,
    }
}
