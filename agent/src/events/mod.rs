//! `awaitscope record --events-only`: saves what apps tell of their async code, with no sampler.
//!
//! **Strategy.** Each ring is leased with times, and each .NET runtime gets its usual sessions. What
//! they send is saved as it is, to be joined later with the samples of perf.
//!
//! **Assumptions.** perf runs in this PID namespace, by `CLOCK_MONOTONIC`.
//!
//! **Gaps.** Processes and rings are found by polling `/proc`, so the first milliseconds of each
//! are missing. A thread is unknown until its first record.

mod collector;
mod family;
pub mod format;
mod process;
mod ring;
mod runtime;
mod saved;
mod sink;

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::collector::{Collector, Counts};
pub use self::saved::SavedEvents;
use self::sink::Sink;
use crate::cli::{Mode, Record, Stacks};
use crate::dotnet::LONGEST_PREPARATION;
use crate::dotnet::session::{Records, SessionThread};
use crate::output::{Destination, Format, OutputFile, say_outcome};
use crate::record::{Launched, Precedence, Stop, describe_targets, exits};
use crate::{console, target};

const POLL: Duration = Duration::from_millis(2);

pub fn run(arguments: &Record) -> Result<ExitCode> {
    let results = &arguments.results;
    let path = destination(arguments)?;
    target::check_proc()?;
    let (pids, mut exits) = exits(&arguments.pids)?;
    for &pid in &pids {
        let regions = target::regions(pid).map_err(|error| target::unreadable(pid, &error))?;
        ensure!(!regions.is_empty(), target::without_user_code(pid));
    }
    let mut stop = Stop::on_signals()?;
    let file = OutputFile::open(&path)?;
    let stats = results.stats.as_deref().map(OutputFile::open).transpose()?;
    let is_logical = results.view.stacks == Stacks::Logical;
    // The task library's events, which otherwise only waits need, are all that .NET 8 to 10 tell.
    let mut sessions = match is_logical {
        true => SessionThread::start(Mode::Wall, Records::Socket),
        false => SessionThread::start(Mode::Cpu, Records::Unwanted),
    }?;
    let port = arguments.suspend.then(|| sessions.suspend_runtimes());
    let port = port.transpose()?;

    let mut collector = Collector::new(&pids, sessions.sessions(), is_logical);
    let (mut first_ticks, began) = (vec![collector.tick()], Instant::now());
    while collector.is_preparing() && began.elapsed() < LONGEST_PREPARATION {
        std::thread::sleep(POLL);
        first_ticks.push(collector.tick());
    }
    let title = describe_targets(&pids, arguments);
    let mut launched = None;
    if let Some((program, rest)) = arguments.command.split_first() {
        sessions.expect_children();
        collector.follow_children();
        let command = launched.insert(Launched::start(program, rest, port)?);
        // The command may be the perf that samples the others, so its end is that of all.
        exits = vec![(command.exit_handle()?, None)];
    }
    // Only now: a command that cannot start must leave an older file as it is.
    let mut sink = Sink::start(file)?;
    first_ticks.into_iter().for_each(|tick| sink.push(&tick));
    console::say(format_args!(
        "Recording the events of {title}. Ctrl-C stops."
    ));
    stop.arm(exits, arguments.duration);
    let precedence = Precedence::take();
    while !stop.is_due() {
        wait(collector.pause.min(stop.time_left()), &stop.handles());
        collector.unwritten = sink.unwritten();
        sink.push(&collector.tick());
        let (seconds, counts) = (began.elapsed().as_secs(), collector.counts());
        console::show_progress(format!("{seconds} s: {}", counts.summary()));
    }

    let seconds = began.elapsed().as_secs_f64();
    collector.stop();
    while !collector.is_done() {
        collector.unwritten = sink.unwritten();
        sink.push(&collector.tick());
        std::thread::sleep(POLL);
    }
    console::end_progress();
    let counts = Counts {
        seconds,
        ..collector.counts()
    };
    drop((collector, precedence));
    let json =
        |to: &mut dyn std::io::Write| writeln!(to, "{}", serde_json::to_string_pretty(&counts)?);
    let has_events = say_outcome(sink.finish());
    let has_stats = stats.is_none_or(|file| say_outcome(file.write(json)));
    sum_up(&counts, is_logical);
    let status = launched.map_or(ExitCode::SUCCESS, Launched::finish);
    // Only now: the command may start a runtime as it ends.
    drop(sessions);
    Ok(if has_events && has_stats {
        status
    } else {
        ExitCode::FAILURE
    })
}

fn destination(arguments: &Record) -> Result<PathBuf> {
    match &arguments.results.outputs[..] {
        [] => Ok(Destination::free_path("events", ".awaitscope")),
        [one] if one.format == Format::Capture => Ok(one.path.clone()),
        _ => bail!(
            "--events-only takes no samples, so it writes one .awaitscope file; give that to awaitscope report with a perf.data for any other"
        ),
    }
}

fn wait(most: Duration, handles: &[BorrowedFd<'_>]) {
    let readable = |&handle| PollFd::from_borrowed_fd(handle, PollFlags::IN);
    let mut handles: Vec<_> = handles.iter().map(readable).collect();
    // A signal only ends it early.
    let _ = poll(&mut handles, Timespec::try_from(most).ok().as_ref());
}

fn sum_up(counts: &Counts, is_logical: bool) {
    if let Some(cost) = counts.cost() {
        console::say(format_args!(
            "note: {cost}; --stacks physical saves only the names"
        ));
    }
    if counts.processes == 0 {
        console::warn(match is_logical {
            true => {
                "no process had the SDK's ring or a .NET runtime, so there is nothing to join; spawn its tasks through the SDK"
            }
            false => {
                "no process had a .NET runtime, and --stacks physical saves nothing else; leave that out"
            }
        });
    }
    if counts.rings.records_dropped > 0 || counts.dotnet.events_dropped > 0 {
        console::warn(
            "events were dropped, so some samples will have no async callers; lower the load, or give awaitscope more CPU time",
        );
    }
    console::say(format_args!(
        "{:.1} s: {}",
        counts.seconds,
        counts.summary()
    ));
}
