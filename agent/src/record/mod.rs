//! `awaitscope record`.

mod command;
mod priority;
mod stop;

use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use awaitscope_ebpf::{Options, Pid, Sampler, now};
use awaitscope_proc::memory;

pub use self::command::Launched;
pub use self::priority::Precedence;
use self::stop::Exit;
pub use self::stop::Stop;
use crate::capture::Capture;
use crate::cli::{Mode, Record, Stacks};
use crate::debug_info::debuginfod::{self, OtherSignals};
use crate::dotnet::Runtimes;
use crate::dotnet::session::{Records, SessionThread};
use crate::naming::{Follower, Message, Naming, Progress};
use crate::output::{Outputs, Recording};
use crate::profile::{About, Detail, Profile, Room, Spelling};
use crate::spent::Scale;
use crate::stats::Stats;
use crate::{console, target};

/// What a capture can lack if awaitscope is killed.
const TIME_BETWEEN_SAVES: Duration = Duration::from_secs(1);
const MOST_PROFILE_BYTES: usize = 4 << 30;

pub fn run(arguments: &Record) -> Result<ExitCode> {
    let (results, mode) = (
        &arguments.results,
        arguments.results.mode.unwrap_or_default(),
    );
    // All that can be refused is, before anything is recorded or run.
    target::check_proc()?;
    let (pids, mut exits) = exits(&arguments.pids)?;
    let mut search = results.debug.local_search()?;
    let frequency = (mode != Mode::Wait).then_some(arguments.frequency);
    let (sampler, dotnet_maps) = Sampler::load(&Options {
        frequency,
        switches: mode.has_waits(),
        allow_unsafe_kernel: arguments.allow_unsafe_kernel,
    })?;
    let mut stop = Stop::on_signals()?;
    search.server = debuginfod::from_environment(OtherSignals::AreHandled)?;
    let mut outputs = Outputs::open(&results.outputs, results.stats.as_deref())?;
    let scale = Scale {
        mode,
        period: Duration::from_secs(1) / arguments.frequency,
    };
    let targets = describe_targets(&pids, arguments);
    let title = format!("{} of {targets}", mode.title());
    let stream = outputs
        .stream(&title)
        .map(|it| Box::new(it) as Box<dyn Follower>);
    let mut next_save = stream.is_some().then_some(Duration::ZERO);
    let profile =
        Profile::new(results.view, scale, outputs.detail()).within(room(outputs.spelling()));
    let naming = Naming::start(profile, search, stream)?;
    let mut sessions = SessionThread::start(
        mode,
        match results.view.stacks {
            Stacks::Physical => Records::Unwanted,
            Stacks::Logical if arguments.bridge => Records::Bridge,
            Stacks::Logical => Records::Socket,
        },
    )?;
    let port = arguments.suspend.then(|| sessions.suspend_runtimes());
    let port = port.transpose()?;
    let runtimes = Runtimes::new(dotnet_maps, mode, results.view.stacks, sessions.sessions());
    let mut capture = Capture::new(sampler, mode, results.view.stacks, runtimes)?;
    capture.mind(naming.backlog());
    if outputs.detail() > Detail::Totals {
        capture.name_threads();
    } else {
        capture.omit_physical_stacks();
    }

    let handles = exits.iter().map(|(exit, _)| exit.as_fd());
    capture.attach(pids.iter().copied().zip(handles))?;
    let mut launched = None;
    if let Some((program, rest)) = arguments.command.split_first() {
        sessions.expect_children();
        capture.follow_children(command::find_program(program).as_deref())?;
        let command = launched.insert(Launched::start(program, rest, port)?);
        exits.push((command.exit_handle()?, None));
    }
    let (start, started) = (SystemTime::now(), Instant::now());
    naming.send(vec![Message::Began(start, now())]);
    let stats_at = |mut stats: Stats, duration: Duration| {
        (stats.frequency, stats.seconds) = (frequency.unwrap_or(0), duration.as_secs_f64());
        stats
    };
    let rate = frequency.map_or(String::new(), |frequency| format!(" at {frequency} Hz"));
    console::say(format_args!("Recording {targets}{rate}. Ctrl-C stops."));
    stop.arm(exits, arguments.duration);
    let precedence = Precedence::take();
    while !stop.is_due() {
        capture.wait(stop.time_left(), &stop.handles());
        naming.send(capture.tick());
        let duration = started.elapsed();
        if let Some(next) = next_save.as_mut().filter(|next| **next <= duration) {
            *next = duration + TIME_BETWEEN_SAVES;
            let stats = stats_at(capture.stats().clone(), duration);
            naming.send(vec![Message::Progress(Box::new(Progress {
                duration,
                stats,
            }))]);
        }
        let seconds = duration.as_secs();
        console::show_progress(format!("{seconds} s: {}", capture.stats().summary()));
    }

    let duration = started.elapsed();
    let (last, stats) = capture.finish();
    drop(precedence);
    let stats = stats_at(stats, duration);
    naming.send(last);
    console::end_progress();
    let about = About {
        title,
        summary: format!("{:.1} s: {}", stats.seconds, stats.summary()),
        start,
        duration,
        scale,
    };
    let written = naming
        .finish()
        .map(|profile| outputs.write(Recording::new(profile, about, stats).shown()));
    let status = launched.map_or(ExitCode::SUCCESS, Launched::finish);
    // Only now: the command may start a runtime as it ends.
    drop(sessions);
    Ok(if written? { status } else { ExitCode::FAILURE })
}

/// For a profile that grows beside its targets.
pub fn room(spelling: Spelling) -> Room {
    Room::new(MOST_PROFILE_BYTES.min(memory::share(4)), spelling)
}

/// Each of `pids` once, and the handles that tell of their ends.
pub fn exits(pids: &[u32]) -> Result<(Vec<Pid>, Vec<Exit>)> {
    let mut pids: Vec<_> = pids.iter().copied().map(Pid).collect();
    pids.sort();
    pids.dedup();
    let exit = |&pid: &Pid| Ok((target::exit_handle(pid)?, Some(describe(pid))));
    let exits = pids.iter().map(exit).collect::<Result<_>>()?;
    Ok((pids, exits))
}

pub fn describe(pid: Pid) -> String {
    format!("{} ({pid})", target::name(pid))
}

pub fn describe_targets(pids: &[Pid], arguments: &Record) -> String {
    let processes = pids.iter().copied().map(describe);
    let command = arguments
        .command
        .first()
        .map(|program| program.display().to_string());
    processes.chain(command).collect::<Vec<_>>().join(", ")
}
