//! What the perf plugin does, in safe code: `perf script` hands it samples, and it prints them.
//!
//! **Strategy.** perf resolves addresses only while it hands over a sample, so a ring's join
//! happens then. Names come from the naming thread, and .NET's join needs all samples, so
//! everything is printed at the end.
//!
//! **Assumptions.** perf hands over the samples in the order of time.
//!
//! **Gaps.** perf keeps the frames that it unwinds by DWARF to itself, and says nothing of lost samples.

mod headings;
mod places;
mod sample;

use std::ffi::OsString;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail, ensure};
use clap::Parser;

use self::headings::Headings;
use self::places::Places;
pub use self::sample::{Addresses, Callers, Event, Location, Sample};
use crate::cli::{Mode, View};
use crate::debug_info::DebugOptions;
use crate::events::SavedEvents;
use crate::naming::Naming;
use crate::output::{Outputs, Recording};
use crate::profile::{About, Detail, Profile};
use crate::report::{Generated, Input, Joins, Machine, Rings, Tally, Told};
use crate::saved::container::MAGIC;
use crate::spent::Scale;
use crate::target::Root;
use crate::{console, shrunken_files};

/// Each is one `--dlarg`.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
#[command(
    override_usage = "perf script --dlfilter libawaitscope_perf.so --dlarg EVENTS.awaitscope [--dlarg OPTION]..."
)]
struct Arguments {
    events: Vec<PathBuf>,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    debug: DebugOptions,
    #[arg(long)]
    stats: Option<PathBuf>,
}

/// One run of `perf script`. A call that fails has said why.
pub struct Filter {
    /// The first file of events.
    name: String,
    joins: Joins<'static>,
    machine: Machine,
    places: Places,
    headings: Headings,
    root: Arc<Root>,
    outputs: Outputs,
}

impl Filter {
    /// Opens the events that `arguments` name.
    pub fn start(arguments: Vec<OsString>) -> Option<Self> {
        shrunken_files::read_as_zeros();
        let arguments = Arguments::try_parse_from(arguments);
        let arguments = arguments.inspect_err(|error| drop(error.print())).ok()?;
        said(Self::open(&arguments))
    }

    /// Joins a sample, or keeps it until it can be.
    pub fn take(&mut self, sample: &Sample<'_>, perf: &dyn Addresses) -> bool {
        if said(self.check(&sample.event)).is_none() {
            return false;
        }
        let (user, kernel) = sample.frames();
        self.headings.note(sample, &kernel, perf);
        let mut place = |machine: &mut Machine, address| self.places.of(address, perf, machine);
        let places = user
            .iter()
            .map(|&it| place(&mut self.machine, it))
            .collect();
        let placed = sample.placed(user, kernel.len(), places);
        self.joins.take(placed, &mut self.machine, place);
        true
    }

    /// Prints all samples, and the summary.
    pub fn finish(self) -> bool {
        said(self.print()) == Some(true)
    }

    fn open(arguments: &Arguments) -> Result<Self> {
        let Some(first) = arguments.events.first() else {
            bail!(
                "the plugin has no events; add --dlarg EVENTS.awaitscope, the file of awaitscope record --events-only"
            );
        };
        let (mut rings, mut folders) = (Rings::default(), Vec::new());
        for path in &arguments.events {
            let (file, magic) = Input::open(path)?;
            let name = path.display().to_string();
            ensure!(
                &magic == MAGIC,
                "{name} has no events; give --dlarg the file of awaitscope record --events-only"
            );
            // It is needed until perf ends.
            rings.add(SavedEvents::open(name, Box::leak(Box::new(file.bytes)))?)?;
            let path = std::path::absolute(path).ok();
            folders.extend(path.and_then(|path| Some(path.parent()?.to_owned())));
        }
        let (root, search) = (
            Arc::new(Root::beside(folders)),
            arguments.debug.local_search()?,
        );
        let outputs = Outputs::for_stats(arguments.stats.as_deref())?;
        let profile = Profile::new(arguments.view, Scale::default(), Detail::EverySample);
        let tally = Tally::new(Mode::Cpu, Naming::start(profile, search.clone(), None)?);
        let told = Told {
            rings,
            nettraces: &[],
            generated: Generated::read(&[], true)?,
        };
        Ok(Self {
            name: first.display().to_string(),
            joins: Joins::new(told, arguments.view.stacks, tally)?,
            machine: Machine::without_header(root.clone(), search),
            places: Places::default(),
            headings: Headings::default(),
            root,
            outputs,
        })
    }

    fn check(&self, event: &Event<'_>) -> Result<()> {
        let (events, name) = (&self.name, String::from_utf8_lossy(event.name));
        ensure!(
            event.is_monotonic,
            "the samples of {name} have another clock than {events}; record them with perf record -k mono -g"
        );
        match event.callers {
            Callers::FramePointers => Ok(()),
            Callers::Dwarf => bail!(
                "perf gives a plugin no frames of --call-graph dwarf; run awaitscope report perf.data {events} -o -, which prints the same text"
            ),
            Callers::None => bail!(
                "the samples of {name} have no call graphs; record them with perf record -k mono -g"
            ),
        }
    }

    /// Returns whether the stats were written too.
    fn print(mut self) -> Result<bool> {
        let (profile, mut stats) = self.joins.finish(&self.root)?;
        let duration = Duration::from_nanos(self.headings.span());
        (stats.taken, stats.seconds) = (stats.samples, duration.as_secs_f64());
        let about = About {
            title: String::new(),
            summary: format!("{:.1} s: {}", stats.seconds, stats.summary()),
            start: SystemTime::UNIX_EPOCH,
            duration,
            scale: profile.scale,
        };
        let recording = Recording::new(profile, about, stats);
        let mut output = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let printed = self.headings.print(&recording.profile, &mut output);
        match printed.and_then(|()| output.flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(anyhow!(
                "cannot print the samples: {}; send them elsewhere",
                console::cause(&error)
            )),
            _ => Ok(self.outputs.write(recording.shown())),
        }
    }
}

fn said<T>(result: Result<T>) -> Option<T> {
    let say = |error: &anyhow::Error| console::say(format_args!("error: {error:#}"));
    result.inspect_err(say).ok()
}
