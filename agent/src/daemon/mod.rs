//! `awaitscope daemon`: profiles for as long as it runs, keeps a history, and serves it.

mod claim;
mod config;
mod history;
mod http;
mod metrics;
mod page;
mod pipeline;
mod push;
mod recorder;
mod state;
mod supervisor;
mod targets;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::config::Config;
use self::history::History;
use self::http::Server;
use self::pipeline::Pipeline;
use self::push::Pusher;
use self::state::State;
use self::supervisor::Supervisor;
use self::targets::{Finder, TIME_BETWEEN_SEARCHES};
use crate::locks::locked;
use crate::record::Precedence;
use crate::{allocator, cli, console, target};

/// Unless a query asks for one.
const SHORTEST_TIME_BETWEEN_SAVES: Duration = Duration::from_secs(1);
const WRONG_USE: u8 = 2;

pub fn run(arguments: &cli::Daemon) -> Result<ExitCode> {
    let checked = Config::read(arguments).and_then(|config| {
        config.sampling.local_search()?;
        config.push.check()?;
        config.history.check().map(|()| config)
    });
    let config = match checked {
        Ok(config) => config,
        Err(error) => {
            say_error(&error);
            return Ok(WRONG_USE.into());
        }
    };
    if arguments.check {
        console::say(format_args!(
            "The settings are valid, and choose {}.",
            config.selection.describe()
        ));
        return Ok(ExitCode::SUCCESS);
    }
    allocator::prefer_few_holes();
    Daemon::start(config)?.serve(arguments)?;
    Ok(ExitCode::SUCCESS)
}

struct Daemon {
    state: Arc<State>,
    supervisor: Supervisor,
    finder: Finder,
    server: Server,
    pipeline: Pipeline,
    pusher: Pusher,
}

impl Daemon {
    fn start(config: Config) -> Result<Self> {
        target::check_proc()?;
        allow_many_files();
        let mut finder = Finder::default();
        finder.select(finder.check(config.selection)?);
        let loaded = config.sampling.load()?;
        let folder = config.history.open()?;
        let state = Arc::new(State::new(History::new(config.history, folder))?);
        let supervisor = Supervisor::listen(|| state.bell())?;
        let mut server = Server::start(Arc::clone(&state))?;
        let bound = server.bind(config.http)?;
        let mut pusher = Pusher::default();
        pusher.apply(pusher.prepare(config.push)?, &state.instruments.push)?;
        let pipeline = Pipeline::start(loaded, &state)?;
        server.serve(bound);
        let mut daemon = Self {
            state,
            supervisor,
            finder,
            server,
            pipeline,
            pusher,
        };
        daemon.begin();
        Ok(daemon)
    }

    /// Finds the targets of new settings, and says so.
    fn begin(&mut self) {
        self.pipeline.recorder.windows(self.pusher.windows());
        // The first window starts here, before any target is watched.
        self.pipeline.save(Vec::new());
        while !self.finder.search(&mut self.pipeline.capture) && !self.supervisor.wants_stop() {
            self.pipeline.tick();
        }
        self.pipeline.save(Vec::new());
        let status = self.describe();
        console::say(&status);
        self.supervisor.ready(&status);
    }

    fn describe(&self) -> String {
        let sampling = &self.pipeline.sampling;
        let rate = (sampling.mode.has_cpu()).then(|| format!(" at {} Hz", sampling.frequency));
        let address = self.server.url().map(|url| format!(" Listening on {url}"));
        let targets = self.finder.describe();
        format!(
            "Profiling {targets}{}.{}",
            rate.unwrap_or_default(),
            address.unwrap_or_default()
        )
    }

    fn serve(mut self, arguments: &cli::Daemon) -> Result<()> {
        let (mut next_search, mut next_save) =
            (Instant::now(), Instant::now() + SHORTEST_TIME_BETWEEN_SAVES);
        let mut precedence = Precedence::take();
        while !self.supervisor.wants_stop() {
            let pause = next_search.saturating_duration_since(Instant::now());
            self.pipeline.capture.wait(pause, &[self.state.ear()]);
            let wishes = self.state.take_wishes();
            self.pipeline.tick();
            let time = Instant::now();
            if time >= next_search && self.finder.search(&mut self.pipeline.capture) {
                next_search = time + TIME_BETWEEN_SEARCHES;
            }
            if time >= next_save && self.pipeline.is_worth_saving() || !wishes.samples.is_empty() {
                next_save = time + SHORTEST_TIME_BETWEEN_SAVES;
                self.pipeline.save(wishes.samples);
                self.state.status().told = time;
                ensure!(
                    !self.pipeline.has_failed(),
                    "naming the frames failed; please report the message above"
                );
            }
            if !wishes.status.is_empty() {
                self.tell_status();
                wishes.status.into_iter().for_each(|wish| _ = wish.send(()));
            }
            self.supervisor.is_alive();
            if self.supervisor.wants_reload() {
                // New threads would inherit it.
                drop(precedence);
                self = self.reload(arguments)?;
                precedence = Precedence::take();
            }
        }
        self.supervisor.stopping();
        let (asked, finished) = (Instant::now(), self.pipeline.finish());
        self.pusher.stop(asked);
        finished?;
        self.state.history().close();
        console::say(format_args!(
            "Stopped: {}",
            self.state.status().stats.summary()
        ));
        Ok(())
    }

    fn tell_status(&mut self) {
        self.pipeline.tell_counts();
        let targets = self.finder.targets(&self.pipeline.capture).into();
        let mut status = self.state.status();
        (status.targets, status.processes_missed) = (targets, self.finder.missed);
    }

    /// All that can be refused is, before anything changes.
    fn reload(mut self, arguments: &cli::Daemon) -> Result<Self> {
        let prepare = || {
            let config = Config::read(arguments)?;
            let selection = self.finder.check(config.selection)?;
            let has_moved = config.history.directory != self.state.status().history.directory;
            let folder = has_moved.then(|| config.history.open()).transpose()?;
            let bound = self.server.bind(config.http)?;
            let push = self.pusher.prepare(config.push)?;
            let loaded =
                (config.sampling != self.pipeline.sampling).then(|| config.sampling.load());
            anyhow::Ok((
                selection,
                config.history,
                folder,
                bound,
                push,
                loaded.transpose()?,
            ))
        };
        let (selection, history, folder, bound, push, loaded) = match prepare() {
            Ok(prepared) => prepared,
            Err(error) => {
                say_error(&error);
                self.state.instruments.note_reload(false);
                console::say("The old settings stay in force.");
                (self.supervisor).ready(&format!(
                    "{} The last reload failed: {error:#}",
                    self.describe()
                ));
                return Ok(self);
            }
        };
        if let Some(loaded) = loaded {
            // An app's ring has one reader at a time.
            self.pipeline.finish()?;
            self.pipeline = Pipeline::start(loaded, &self.state)?;
        }
        self.state.status().history = history.clone();
        self.state.history().change(history, folder);
        self.server.serve(bound);
        self.pusher.apply(push, &self.state.instruments.push)?;
        self.finder.select(selection);
        self.state.instruments.note_reload(true);
        self.begin();
        console::say("The settings are reloaded.");
        Ok(self)
    }
}

fn say_error(error: &Error) {
    for line in format!("{error:#}").lines() {
        console::say(format_args!("error: {line}"));
    }
}

/// Each target takes a few descriptors, and the usual soft limit is for programs that use `select`.
fn allow_many_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If it fails, the targets that find no room are told of.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
