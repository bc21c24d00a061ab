//! `cargo xtask`: the one door for every chore.

mod api;
mod bench;
mod build;
mod demo;
mod dist;
mod fuzz;
mod generated;
mod harness;
mod jobs;
mod lint;
mod setup;
mod shell;
mod test;
mod timing;
mod vm;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

/// Each chore installs what it lacks, says so first, and uses sudo where it is not root.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Record the example service under load, and write a flame graph
    Demo,
    /// Run the linters and all tests
    Test {
        /// Skip the linters and the virtual machines
        #[arg(long)]
        host: bool,
        /// Skip those too, and pass these to cargo test
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        only: Vec<String>,
    },
    /// Run suites on other kernels and architectures, in QEMU
    Vm(vm::Options),
    /// Build the archives and Debian packages of a release, into target/dist
    Dist(dist::Options),
    /// Run the linters alone
    Lint,
    /// Run the parsers under libFuzzer, one after another
    Fuzz(fuzz::Options),
    /// Measure awaitscope beside perf, and what it costs a .NET service
    Bench {
        /// Only this part
        #[arg(value_parser = ["native", "kernel", "tables", "many", "symbols", "hour", "daemon", "polls", "records", "tasks", "report", "switches", "page", "dotnet", "dotnet-heap", "dotnet-waits"])]
        part: Option<String>,
    },
    /// Keep two daemons beside processes that come and go, and fail if what they hold grows
    Soak {
        /// For this long
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(3..))]
        minutes: u32,
    },
    /// Build the agent and the programs that the end-to-end tests run
    BuildPrograms,
    /// Rebuild the checked-in BPF object
    BuildEbpf,
    /// Rebuild the checked-in .NET bridge
    BuildBridge,
    /// Rewrite the checked-in listing of the SDK's public API
    ListApi,
}

fn main() -> ExitCode {
    let start = Instant::now();
    let result = match Chore::parse() {
        Chore::Demo => demo::show(),
        Chore::Test { host, only } if only.is_empty() => test::all(host),
        Chore::Test { only, .. } => test::only(&only),
        Chore::BuildPrograms => test::programs(),
        Chore::Vm(options) => vm::chore(&options),
        Chore::Dist(options) => dist::chore(&options),
        Chore::Lint => lint::run_all(),
        Chore::Fuzz(options) => fuzz::chore(&options),
        Chore::Bench { part } => bench::measure(part.as_deref()),
        Chore::Soak { minutes } => bench::soak(minutes),
        Chore::BuildEbpf => generated::EBPF.rebuild(),
        Chore::BuildBridge => generated::BRIDGE.rebuild(),
        Chore::ListApi => generated::API.rebuild(),
    };
    timing::summarize(start);
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
