//! Joins the samples of one process with its nettrace.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use awaitscope_dotnet::async_profiler::{Frame, Reason, Sample, join_file, time_file};
use awaitscope_dotnet::code::CodeMap;
use awaitscope_dotnet::task_events::file::{Missing, Streams};
use awaitscope_dotnet::waits::Interval;
use awaitscope_stitch::{Context, LogicalStack};

use super::nettrace::Nettrace;
use super::perf::PerfSample;
use super::tally::{Tally, physical};
use super::traced_tasks::Tasks;
use crate::cli::Stacks;
use crate::console;
use crate::dotnet::{Places, runs_task, waits};
use crate::naming::{JoinedSample, Place};
use crate::profile::ProcessLabel;
use crate::spent::Spent;
use crate::stats::DotnetCounts;
use crate::target::Root;

/// What dotnet-trace must be told for the task events.
pub const TASK_PROVIDERS: &str = "System.Threading.Tasks.TplEventSource:0x39:4,System.Diagnostics.Eventing.FrameworkEventSource:0x10:5";

/// `samples` are all that perf took of the process.
pub fn join(
    nettrace: &Nettrace,
    mut samples: Vec<PerfSample>,
    stacks: Stacks,
    root: &Arc<Root>,
    tally: &mut Tally,
) -> Result<()> {
    samples.sort_by_key(|sample| sample.time);
    check_same_run(nettrace, &samples)?;
    let process = samples[0].process.clone();
    add_all(nettrace, &process, samples, stacks, root, tally);
    Ok(())
}

/// Adds `samples`, which are in the order of time, and the waits if they are wanted.
pub fn add_all(
    nettrace: &Nettrace,
    process: &ProcessLabel,
    samples: Vec<PerfSample>,
    stacks: Stacks,
    root: &Arc<Root>,
    tally: &mut Tally,
) {
    let (name, bytes) = (&nettrace.name, &nettrace.streams());
    let mut places = Places::of_recording(root);

    let (joiner, outcome) = join_file::<()>(bytes, [], drop);
    if let Err(error) = outcome {
        console::warn(format_args!("{name}: {error}"));
    }
    if !joiner.code().has_rundown() {
        console::warn(format_args!(
            "{name} has no rundown, so code compiled before it began has no names; stop its session, with rundown on, before the app ends"
        ));
    }
    places.describe(process.pid, joiner.code(), None);
    let counts = DotnetCounts::of(&joiner);
    tally.stats.add_dotnet(counts);
    let has_waits = tally.stats.mode.has_waits();
    if stacks == Stacks::Logical && counts.async_records > 0 {
        let samples = samples.into_iter().map(|it| for_records(it, nettrace));
        let _ = join_file(bytes, samples, |it| {
            let joined = (it.stack, it.reason.map(Reason::name));
            add_joined(
                it.tag,
                joined,
                (joiner.code(), nettrace),
                &mut places,
                tally,
            )
        });
        if has_waits {
            add_recorded_waits(nettrace, process, root, tally);
        }
    } else if let Some(streams) = (stacks == Stacks::Logical)
        .then(|| task_streams(name, bytes))
        .flatten()
    {
        let code = joiner.code();
        let tasks = Tasks {
            nettrace,
            streams,
            code,
        };
        tasks.join(samples, &mut places, tally);
        if has_waits {
            tasks.add_waits(process, &mut places, tally);
        }
    } else {
        for sample in samples {
            let time = nettrace.clock.to_process(sample.time);
            add_physical(sample, time, joiner.code(), &mut places, tally);
        }
    }
    tally.send(places.news.drain(..));
    tally.send([places.farewell()]);
}

/// Warns if there are none that can be used.
fn task_streams<'a>(name: &str, streams: &[&'a [u8]]) -> Option<Streams<'a>> {
    let warn = |missing| {
        let has = match missing {
            Missing::All => "neither task events nor records of the async profiler",
            Missing::Keywords => "only some of the task events",
            Missing::Stacks => "task events without their stacks",
        };
        console::warn(format_args!(
            "{name} has {has}, so stacks are physical; before .NET 11, record it with stacks and the providers {TASK_PROVIDERS}"
        ));
    };
    Streams::find(streams).map_err(warn).ok()
}

/// Each reading of the file numbers its code anew, so this one has places of its own.
fn add_recorded_waits(
    nettrace: &Nettrace,
    process: &ProcessLabel,
    root: &Arc<Root>,
    tally: &mut Tally,
) {
    let mut places = Places::of_recording(root);
    let mut joiner = time_file(&nettrace.streams(), nettrace.start());
    add_waits(
        joiner.take_waits(),
        joiner.code(),
        process,
        &mut places,
        tally,
    );
    tally.stats.add_dotnet(DotnetCounts {
        waits_unrecorded: joiner.stats().lost_waits,
        ..DotnetCounts::default()
    });
    tally.send(places.news.drain(..));
    tally.send([places.farewell()]);
}

pub(super) fn add_waits(
    intervals: Vec<Interval>,
    code: &CodeMap,
    process: &ProcessLabel,
    places: &mut Places,
    tally: &mut Tally,
) {
    for interval in intervals {
        let (stack, spent) = waits::placed(interval, code, places);
        tally.send(places.news.drain(..));
        let sample = JoinedSample::suspended(process.clone(), tally.latest, stack, spent);
        tally.add_suspended(sample);
    }
}

fn check_same_run(nettrace: &Nettrace, samples: &[PerfSample]) -> Result<()> {
    let name = &nettrace.name;
    let (Some(first), Some(last)) = (samples.first(), samples.last()) else {
        let process = nettrace.process.map(|pid| format!(", {pid},"));
        bail!(
            "the process of {name}{} has no samples; record both at once, and run perf in the app's PID namespace",
            process.unwrap_or_default()
        );
    };
    ensure!(
        samples.iter().all(|it| it.process.pid == first.process.pid),
        "{name} does not say which process it is of; record that one alone, with perf record -p"
    );
    ensure!(
        nettrace.start() <= nettrace.clock.to_process(last.time),
        "{name} begins after the last sample; record both at once"
    );
    Ok(())
}

fn for_records(sample: PerfSample, nettrace: &Nettrace) -> Sample<PerfSample> {
    Sample {
        thread: nettrace.own_thread(sample.thread),
        time: nettrace.clock.to_process(sample.time),
        frames: sample.user.clone(),
        whole: sample.is_whole(),
        tag: sample,
    }
}

/// Adds `sample` with the stack that either join has given it.
pub(super) fn add_joined(
    mut sample: PerfSample,
    (stack, reason): (LogicalStack<Frame>, Option<&'static str>),
    (code, nettrace): (&CodeMap, &Nettrace),
    places: &mut Places,
    tally: &mut Tally,
) {
    if sample.spent != Spent::Cpu && matches!(stack.context, Context::None | Context::Dispatcher) {
        return;
    }
    let stack = stack.map(|frame| {
        let mapped = mapped(&sample, frame.address);
        places.recorded(frame, mapped)
    });
    sample.places = physical_places(
        &sample,
        nettrace.clock.to_process(sample.time),
        code,
        places,
    );
    tally.send(places.news.drain(..));
    tally.add(sample, stack, reason);
}

/// `time` is by the clock of `code`.
fn add_physical(
    sample: PerfSample,
    time: u64,
    code: &CodeMap,
    places: &mut Places,
    tally: &mut Tally,
) {
    let resumes = |&address: &u64| code.at(address, time).is_some_and(|it| runs_task(it));
    if sample.spent != Spent::Cpu && !sample.user.iter().any(resumes) {
        return;
    }
    let stack = physical(
        physical_places(&sample, time, code, places).into_iter(),
        &sample,
    );
    tally.send(places.news.drain(..));
    tally.add(sample, stack, None);
}

/// Leaf first. `time` is by the clock of `code`.
fn physical_places(
    sample: &PerfSample,
    time: u64,
    code: &CodeMap,
    places: &mut Places,
) -> Vec<Place> {
    let place = |address| places.sampled(address, code.at(address, time), mapped(sample, address));
    true_frames(sample, time, code)
        .into_iter()
        .map(place)
        .collect()
}

/// Without the false one that a frame pointer leads to after on-stack replacement.
pub(super) fn true_frames(sample: &PerfSample, time: u64, code: &CodeMap) -> Vec<u64> {
    let mut frames = sample.user.clone();
    if sample.guessed {
        code.repair(&mut frames, time);
    }
    frames
}

pub(super) fn mapped(sample: &PerfSample, address: u64) -> Place {
    let frame = sample.user.iter().position(|&it| it == address);
    frame.map_or(Place::Anonymous(address), |frame| sample.places[frame])
}
