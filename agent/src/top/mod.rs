//! `awaitscope top`: the hottest stacks of the last few seconds, in the terminal.

mod layout;
mod ranking;
mod screen;

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use awaitscope_ebpf::{Options, Pid, Sampler, now};

use self::layout::Layout;
use self::ranking::Ranker;
use self::screen::Screen;
use crate::capture::Capture;
use crate::cli::{Stacks, Top, View};
use crate::debug_info::debuginfod::{self, OtherSignals};
use crate::dotnet::Runtimes;
use crate::dotnet::session::{Records, SessionThread};
use crate::naming::{Message, Naming, Progress};
use crate::output::warn_of_problems;
use crate::profile::{Detail, Profile, Spelling};
use crate::record::{Stop, describe, exits, room};
use crate::spent::Scale;
use crate::{console, target};

/// With a tick of 100 ms and the 400 ms that .NET's samples wait, the view is under a second behind.
const TIME_BETWEEN_RANKINGS: Duration = Duration::from_millis(200);
const TIME_BETWEEN_SEARCHES: Duration = Duration::from_secs(1);

pub fn run(arguments: &Top) -> Result<ExitCode> {
    ensure!(
        std::io::stdout().is_terminal(),
        "top needs a terminal, and its output is none; for a file, use awaitscope record -o FILE.folded"
    );
    target::check_proc()?;
    let (pids, mut exits) = exits(&arguments.pids)?;
    let mut search = arguments.debug.local_search()?;
    let mode = arguments.mode;
    let (sampler, maps) = Sampler::load(&Options {
        frequency: mode.has_cpu().then_some(arguments.frequency),
        switches: mode.has_waits(),
        allow_unsafe_kernel: arguments.allow_unsafe_kernel,
    })?;
    let mut stop = Stop::on_signals()?;
    search.server = debuginfod::from_environment(OtherSignals::AreHandled)?;
    let sessions = SessionThread::start(mode, Records::Socket)?;
    let runtimes = Runtimes::new(maps, mode, Stacks::Logical, sessions.sessions());
    let mut capture = Capture::new(sampler, mode, Stacks::Logical, runtimes)?;
    let handles = exits.iter().map(|(exit, _)| exit.as_fd());
    capture.attach(pids.iter().copied().zip(handles))?;
    let targets = match &pids[..] {
        [] => {
            // Nothing but the user ends it.
            exits.push((target::exit_handle(Pid(std::process::id()))?, None));
            "all processes".into()
        }
        pids => Vec::from_iter(pids.iter().copied().map(describe)).join(", "),
    };

    let title = format!("{} of {targets}", mode.title());
    let screen = Screen::open(Layout::new(title, pids.len() == 1, arguments.view.stacks))?;
    let scale = Scale {
        mode,
        period: Duration::from_secs(1) / arguments.frequency,
    };
    let view = View {
        stacks: Stacks::Logical,
        ..arguments.view
    };
    let ranker = Box::new(Ranker::new(arguments.window, screen.rankings()));
    let naming = Naming::start(
        Profile::new(view, scale, Detail::Stream).within(room(Spelling::Tree)),
        search,
        Some(ranker),
    )?;
    capture.mind(naming.backlog());
    naming.send(vec![Message::Began(SystemTime::now(), now())]);
    let (started, mut next_ranking, mut next_search) =
        (Instant::now(), Duration::ZERO, Duration::ZERO);
    stop.arm(exits, arguments.duration);
    while !stop.is_due() && screen.is_open() {
        let duration = started.elapsed();
        if pids.is_empty() && duration >= next_search {
            next_search = duration + TIME_BETWEEN_SEARCHES;
            capture.watch_all();
        }
        capture.wait(stop.time_left(), &stop.handles());
        let mut work = capture.tick();
        let duration = started.elapsed();
        if duration >= next_ranking {
            next_ranking = duration + TIME_BETWEEN_RANKINGS;
            let stats = capture.stats().clone();
            work.push(Message::Progress(Box::new(Progress { duration, stats })));
        }
        naming.send(work);
    }

    drop(screen);
    let seconds = started.elapsed().as_secs_f64();
    let (_, stats) = capture.finish();
    warn_of_problems(&naming.finish()?);
    stats.warnings().iter().for_each(console::warn);
    console::say(format_args!("{seconds:.1} s: {}", stats.summary()));
    Ok(ExitCode::SUCCESS)
}
