//! The command line.

mod daemon;
mod examples;

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{
    ArgGroup, Args, CommandFactory, Parser, Subcommand, ValueEnum, ValueHint, value_parser,
};
use clap_complete::Shell;
use serde::{Deserialize, Serialize};

pub use self::daemon::{Daemon, Flag, assignment};
use crate::debug_info::DebugOptions;
use crate::output::{Destination, Format};
use crate::profile::Filter;

pub const DEFAULT_FREQUENCY: u32 = 99;

/// Shows which async caller caused the CPU time, and where tasks wait
///
/// After an await, a thread's stack no longer shows who called. awaitscope shows the logical stack:
/// the frames that run, under the async callers that wait for them or spawned them. It works with
/// .NET as it is, with tokio and C++20 coroutines through its SDK, and gives native stacks of any
/// other program.
#[derive(Debug, Parser)]
#[command(version, after_help = examples::ALL)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Sample running processes, or a command, and write a profile
    #[command(after_help = examples::RECORD)]
    Record(Record),
    /// Turn captures, a perf.data or a nettrace into a profile, or compare two
    #[command(after_help = examples::REPORT)]
    Report(Report),
    /// Show the hottest stacks, live
    #[command(after_help = examples::TOP)]
    Top(Top),
    /// List the tasks that are suspended now, and what they wait on
    #[command(after_help = examples::TASKS)]
    Tasks(Tasks),
    /// Profile all the time, keep a history, serve it over HTTP, and push it to stores
    #[command(after_help = examples::DAEMON)]
    Daemon(Daemon),
    /// Say what works here and for a process, what does not, and what mends it
    #[command(after_help = examples::DOCTOR)]
    Doctor(Doctor),
    /// Print the completions for a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print the man page
    #[command(after_help = examples::MAN)]
    Man,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("target").args(["pids", "command"]).required(true).multiple(true))]
pub struct Record {
    /// Record this process; may be repeated
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pub pids: Vec<u32>,

    /// Stop after this long, such as 30, 30s or 2m [default: at Ctrl-C or the target's exit]
    #[arg(short, long, value_name = "SECONDS", value_parser = duration)]
    pub duration: Option<Duration>,

    /// Samples per second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = DEFAULT_FREQUENCY)]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    pub frequency: u32,

    #[command(flatten)]
    pub results: Results,

    /// Take no samples, and save only the async events, to be joined with those of perf record -k mono.
    /// It needs no BPF and no root
    #[arg(long, conflicts_with_all = ["frequency", "mode", "lines", "debug_dirs", "bridge", "allow_unsafe_kernel"])]
    pub events_only: bool,

    /// Load a hook into .NET 11 that sends its async records promptly; it cannot be unloaded
    #[arg(long)]
    pub bridge: bool,

    /// Hold the command's .NET runtimes at their start until they are traced. A small process stays
    /// for that while any descendant of the command lives
    #[arg(long, requires = "command")]
    pub suspend: bool,

    /// Run even on a kernel that can lock up when BPF reads user memory
    #[arg(long)]
    pub allow_unsafe_kernel: bool,

    /// Run this command and record it with all its children
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Debug, Args)]
pub struct Report {
    /// Captures, a perf.data, nettraces, perf maps and jitdumps, in any order
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,

    /// Show what has changed since this older capture, or else since the first input
    #[arg(long, value_name = "OLD")]
    pub diff: Option<Option<PathBuf>>,

    #[command(flatten)]
    pub results: Results,

    #[command(flatten)]
    pub filter: Filter,
}

#[derive(Debug, Args)]
pub struct Top {
    /// Show this process; may be repeated [default: all processes]
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pub pids: Vec<u32>,

    /// Rank the stacks of this much time, such as 10, 10s or 2m
    #[arg(short, long, value_name = "TIME", value_parser = duration, default_value = "3s")]
    pub window: Duration,

    /// Quit after this long
    #[arg(short, long, value_name = "SECONDS", value_parser = duration)]
    pub duration: Option<Duration>,

    /// Samples per second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = DEFAULT_FREQUENCY)]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    pub frequency: u32,

    /// What to measure
    #[arg(long, value_enum, default_value_t)]
    pub mode: Mode,

    #[command(flatten)]
    pub view: View,

    #[command(flatten)]
    pub debug: DebugOptions,

    /// Run even on a kernel that can lock up when BPF reads user memory
    #[arg(long)]
    pub allow_unsafe_kernel: bool,
}

#[derive(Debug, Args)]
pub struct Tasks {
    /// A .NET process, or one that uses the SDK
    #[arg(short, long, value_name = "PID")]
    #[arg(value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pub pid: u32,

    #[command(flatten)]
    pub debug: DebugOptions,

    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Args)]
pub struct Doctor {
    /// Also check this process: its runtime, ring, unwind tables and debug info
    #[arg(short, long, value_name = "PID")]
    #[arg(value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pub pid: Option<u32>,

    #[command(flatten)]
    pub debug: DebugOptions,

    /// Print JSON, with every library
    #[arg(long)]
    pub json: bool,

    /// Try the sampler even on a kernel that can lock up when BPF reads user memory
    #[arg(long)]
    pub allow_unsafe_kernel: bool,
}

/// What is measured, and where it is written.
#[derive(Debug, Args)]
pub struct Results {
    /// What to measure [default: cpu, or what a capture has]
    #[arg(long, value_enum)]
    pub mode: Option<Mode>,

    #[command(flatten)]
    pub view: View,

    #[command(flatten)]
    pub debug: DebugOptions,

    /// Write the counts of samples and of all that was lost to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,

    #[arg(short, long = "output", value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(help = format!(
        "Write this file, whose name ends in {}; may be repeated [default: awaitscope.html]",
        Format::list(|_| true)
    ))]
    #[arg(value_parser = PathBufValueParser::new().try_map(Destination::new))]
    pub outputs: Vec<Destination>,
}

/// How stacks are shown.
#[derive(Clone, Copy, Debug, Default, Args)]
pub struct View {
    /// Which callers to show
    #[arg(long, value_enum, default_value_t)]
    pub stacks: Stacks,

    /// Tell the lines of a function apart, and append (file:line) to each frame
    #[arg(long)]
    pub lines: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Time on a CPU
    #[default]
    Cpu,
    /// Time that tasks are suspended, ready to run, or blocking their thread
    Wait,
    /// Both
    Wall,
}

impl Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::Wait => "wait",
            Self::Wall => "wall",
        })
    }
}

impl Mode {
    pub fn has_cpu(self) -> bool {
        self != Self::Wait
    }

    pub fn has_waits(self) -> bool {
        self != Self::Cpu
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Cpu => "CPU time",
            Self::Wait => "Waiting time",
            Self::Wall => "Wall time",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Stacks {
    /// The async callers, without the executor's frames
    #[default]
    Logical,
    /// What is on the thread's stack
    Physical,
}

/// Ends the process as the parser does, for what it cannot check itself.
pub fn wrong_use(message: impl Display) -> ! {
    Cli::command()
        .error(ErrorKind::ArgumentConflict, message)
        .exit()
}

/// A time that may be 0.
pub fn offset(text: &str) -> Result<Duration, &'static str> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.ok_or("give a number of seconds, or a time such as 500ms or 2m")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = offset(text).ok().filter(|duration| !duration.is_zero());
    parsed.ok_or("give a number of seconds above 0, or a time such as 500ms or 2m")
}

#[cfg(test)]
mod tests {
    #[test]
    fn durations_are_seconds_unless_they_have_a_unit() {
        let milliseconds = |text| super::duration(text).ok().map(|time| time.as_millis());
        assert_eq!(
            ["30", "0.5", "30s", "2m", "500ms"].map(milliseconds),
            [30_000, 500, 30_000, 120_000, 500].map(Some)
        );
        assert_eq!(
            ["0", "-1", "inf", "NaN", "soon", ""].map(milliseconds),
            [None; 6]
        );
    }
}
