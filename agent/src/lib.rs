//! The `awaitscope` command. It is a library only so that the perf plugin and the fuzz targets
//! can share its code, and has no stable interface.

mod allocator;
mod cache;
mod capture;
mod cli;
mod console;
mod daemon;
mod debug_info;
mod doctor;
mod dotnet;
mod events;
mod https;
mod jit;
mod locks;
mod manual;
mod naming;
mod output;
pub mod perf_script;
mod private;
mod profile;
mod record;
mod report;
mod saved;
mod shrunken_files;
mod spent;
mod stats;
mod target;
mod tasks;
mod top;
mod unnamed_file;
pub mod untrusted;
mod worst;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::{Cli, Command};

/// Runs the command line.
pub fn main() -> ExitCode {
    if let Some(status) = dotnet::session::run_if_helper() {
        return status;
    }
    let Cli { command } = Cli::parse();
    shrunken_files::read_as_zeros();
    output::survive_the_limit_on_file_size();
    let result = match command {
        Command::Record(arguments) if arguments.events_only => events::run(&arguments),
        Command::Record(arguments) => record::run(&arguments),
        Command::Report(arguments) => report::run(&arguments),
        Command::Top(arguments) => top::run(&arguments),
        Command::Daemon(arguments) => daemon::run(&arguments),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man(),
        Command::Tasks(arguments) => tasks::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
    };
    result.unwrap_or_else(|error| {
        console::say(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
