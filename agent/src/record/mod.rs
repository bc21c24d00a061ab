//! `awaitscope record`.

mod command;
mod priority;
mod stop;

use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use awaitscope_ebpf::{Options, Pid, Sampler};

use self::command::Launched;
use self::priority::Precedence;
use self::stop::Stop;
use crate::capture::Capture;
use crate::cli::{Mode, Record, Stacks};
use crate::debug_info::debuginfod::{self, OtherSignals};
use crate::dotnet::Runtimes;
use crate::dotnet::session::{Records, SessionThread};
use crate::naming::Naming;
use crate::output::Outputs;
use crate::profile::About;
use crate::spent::Scale;
use crate::{console, target};

pub fn run(arguments: &Record) -> Result<ExitCode> {
    let results = &arguments.results;
    // All that can be refused is, before anything is recorded or run.
    target::check_proc()?;
    let mut pids: Vec<_> = arguments.pids.iter().copied().map(Pid).collect();
    pids.sort();
    pids.dedup();
    let mut exits = pids
        .iter()
        .map(|&pid| Ok((target::exit_handle(pid)?, Some(describe(pid)))))
        .collect::<Result<Vec<_>>>()?;
    let mut search = results.debug.local_search()?;
    let frequency = (results.mode != Mode::Wait).then_some(arguments.frequency);
    let (sampler, dotnet_maps) = Sampler::load(&Options {
        frequency,
        switches: results.mode.has_waits(),
        allow_unsafe_kernel: arguments.allow_unsafe_kernel,
    })?;
    let mut stop = Stop::on_signals()?;
    search.server = debuginfod::from_environment(OtherSignals::AreHandled)?;
    let outputs = Outputs::open(&results.outputs, results.stats.as_deref())?;
    let scale = Scale {
        mode: results.mode,
        period: Duration::from_secs(1) / arguments.frequency,
    };
    let naming = Naming::start(results.view, scale, search)?;
    let mut sessions = SessionThread::start(
        results.mode,
        match results.view.stacks {
            Stacks::Physical => Records::Unwanted,
            Stacks::Logical if arguments.bridge => Records::Bridge,
            Stacks::Logical => Records::Socket,
        },
    )?;
    let port = arguments.suspend.then(|| sessions.suspend_runtimes());
    let port = port.transpose()?;
    let runtimes = Runtimes::new(
        dotnet_maps,
        results.mode,
        results.view.stacks,
        sessions.sessions(),
    );
    let mut capture = Capture::new(sampler, results.mode, results.view.stacks, runtimes)?;
    let title = describe_targets(&pids, arguments);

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
    let rate = frequency.map_or(String::new(), |frequency| format!(" at {frequency} Hz"));
    console::say(format_args!("Recording {title}{rate}. Ctrl-C stops."));
    stop.arm(exits, arguments.duration);
    let precedence = Precedence::take();
    while !stop.is_due() {
        capture.wait(stop.time_left(), &stop.handles());
        naming.send(capture.tick());
        let seconds = started.elapsed().as_secs();
        console::show_progress(format!("{seconds} s: {}", capture.stats().summary()));
    }

    let duration = started.elapsed();
    let (last, mut stats) = capture.finish();
    drop(precedence);
    (stats.frequency, stats.seconds) = (frequency.unwrap_or(0), duration.as_secs_f64());
    naming.send(last);
    console::end_progress();
    let about = About {
        title: format!("{} of {title}", results.mode.title()),
        summary: format!("{:.1} s: {}", stats.seconds, stats.summary()),
        start,
        duration,
        scale,
    };
    let written = naming
        .finish()
        .map(|profile| outputs.write(&profile, &about, &stats, results.view));
    let status = launched.map_or(ExitCode::SUCCESS, Launched::finish);
    // Only now: the command may start a runtime as it ends.
    drop(sessions);
    Ok(if written? { status } else { ExitCode::FAILURE })
}

fn describe(pid: Pid) -> String {
    format!("{} ({pid})", target::name(pid))
}

fn describe_targets(pids: &[Pid], arguments: &Record) -> String {
    let processes = pids.iter().copied().map(describe);
    let command = arguments
        .command
        .first()
        .map(|program| program.display().to_string());
    processes.chain(command).collect::<Vec<_>>().join(", ")
}
