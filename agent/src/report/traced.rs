//! Joins the samples of one process with its nettrace.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use awaitscope_dotnet::async_profiler::{Joined, Reason, Sample, join_file, time_file};
use awaitscope_dotnet::code::CodeMap;
use awaitscope_stitch::Context;

use super::nettrace::Nettrace;
use super::perf::PerfSample;
use super::tally::{Tally, physical};
use crate::cli::Stacks;
use crate::console;
use crate::dotnet::{Places, runs_task, waits};
use crate::naming::{JoinedSample, Place};
use crate::profile::ProcessLabel;
use crate::spent::Spent;
use crate::stats::DotnetCounts;
use crate::target::Root;

pub fn join(
    nettrace: &Nettrace,
    mut samples: Vec<PerfSample>,
    stacks: Stacks,
    root: &Arc<Root>,
    tally: &mut Tally,
) -> Result<()> {
    samples.sort_by_key(|sample| sample.time);
    check_same_run(nettrace, &samples)?;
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
    places.describe(samples[0].process.pid, joiner.code(), None);
    let counts = DotnetCounts::of(&joiner);
    tally.stats.add_dotnet(counts);
    if stacks == Stacks::Logical && counts.async_records > 0 {
        drop(joiner);
        let process = samples[0].process.clone();
        let samples = samples.into_iter().map(|it| for_records(it, nettrace));
        let _ = join_file(bytes, samples, |it| add_joined(it, &mut places, tally));
        if tally.stats.mode.has_waits() {
            add_waits(nettrace, &process, root, tally);
        }
    } else {
        if stacks == Stacks::Logical {
            console::warn(format_args!(
                "{name} has no records of the async profiler, so stacks are physical; they need .NET 11, and for older versions there is awaitscope record"
            ));
        }
        for sample in samples {
            let time = nettrace.clock.to_process(sample.time);
            add_physical(sample, time, joiner.code(), &mut places, tally);
        }
    }
    tally.send([places.farewell()]);
    Ok(())
}

/// Each reading of the file numbers its code anew, so this one has places of its own.
fn add_waits(nettrace: &Nettrace, process: &ProcessLabel, root: &Arc<Root>, tally: &mut Tally) {
    let mut places = Places::of_recording(root);
    let mut joiner = time_file(&nettrace.streams(), nettrace.start());
    for interval in joiner.take_waits() {
        let (stack, spent) = waits::placed(interval, joiner.code(), &mut places);
        tally.send(places.news.drain(..));
        tally.add_suspended(JoinedSample::suspended(process.clone(), stack, spent));
    }
    tally.stats.add_dotnet(DotnetCounts {
        waits_unrecorded: joiner.stats().lost_waits,
        ..DotnetCounts::default()
    });
    tally.send(places.news.drain(..));
    tally.send([places.farewell()]);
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

fn add_joined(joined: Joined<PerfSample>, places: &mut Places, tally: &mut Tally) {
    let Joined { tag, stack, reason } = joined;
    if tag.spent != Spent::Cpu && matches!(stack.context, Context::None | Context::Dispatcher) {
        return;
    }
    let stack = stack.map(|frame| {
        let mapped = mapped(&tag, frame.address);
        places.recorded(frame, mapped)
    });
    tally.send(places.news.drain(..));
    tally.add(tag, stack, reason.map(Reason::name));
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
    let mut frames = sample.user.clone();
    code.repair(&mut frames, time);
    let place =
        |&address: &u64| places.sampled(address, code.at(address, time), mapped(&sample, address));
    let stack = physical(frames.iter().map(place), &sample);
    tally.send(places.news.drain(..));
    tally.add(sample, stack, None);
}

fn mapped(sample: &PerfSample, address: u64) -> Place {
    let frame = sample.user.iter().position(|&it| it == address);
    frame.map_or(Place::Anonymous(address), |frame| sample.places[frame])
}
