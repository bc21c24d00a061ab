//! `awaitscope tasks`: the tasks that are suspended now. The process runs on, and no BPF is needed.

mod heap;
mod listing;
mod rings;
mod rundown;
mod show;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use awaitscope_dotnet::allowance;
use awaitscope_ebpf::Pid;
use awaitscope_symbolizer::DebugSearch;

use self::listing::Listing;
use crate::cli::Tasks;
use crate::debug_info::debuginfod::{self, OtherSignals};
use crate::dotnet::Recognition;
use crate::{console, target};

pub fn run(arguments: &Tasks) -> Result<ExitCode> {
    let pid = Pid(arguments.pid);
    target::check_proc()?;
    target::exit_handle(pid)?;
    allowance::impose();
    let search = arguments.debug.local_search()?;
    let (name, listing) = list(pid, || {
        let server = debuginfod::from_environment(OtherSignals::EndTheProcess)?;
        Ok(DebugSearch { server, ..search })
    })?;
    let report = match arguments.json {
        true => show::json(pid, &name, &listing),
        false => show::text(pid, &name, &listing),
    };
    let written = io::stdout().lock().write_all(report.as_bytes());
    listing.lost.warnings().for_each(console::warn);
    if listing.is_from_heap && listing.total() == 0 {
        console::say(
            "note: tasks that run, or that are over within milliseconds, are not listed; record --mode wait shows their waits",
        );
    }
    console::printed(written, "the list")?;
    Ok(ExitCode::SUCCESS)
}

/// What `--json` prints.
pub fn json(pid: Pid, search: DebugSearch) -> Result<String> {
    let (name, listing) = list(pid, || Ok(search))?;
    Ok(show::json(pid, &name, &listing))
}

/// With the name of the process. Only one with a ring needs `search`.
fn list(pid: Pid, search: impl FnOnce() -> Result<DebugSearch>) -> Result<(String, Listing)> {
    let regions = target::regions(pid).map_err(|error| target::unreadable(pid, &error))?;
    ensure!(!regions.is_empty(), target::without_user_code(pid));
    let mut recognition = Recognition::default();
    regions.iter().for_each(|it| recognition.note(&it.mapped));
    let (name, dotnet) = (target::name(pid), recognition.deployment(pid));

    let mut listing = Listing::default();
    let read = rings::list(pid, search, &mut listing).and_then(|has_ring| {
        let heap = dotnet.map(|deployment| heap::list(pid, deployment, &mut listing));
        Ok(heap.transpose()?.is_some() || has_ring)
    });
    // Whatever else has gone wrong follows from that.
    ensure!(
        !target::has_ended(pid),
        "{name} ({pid}) ended while its tasks were read; choose a process that still runs"
    );
    ensure!(
        read.with_context(|| format!("cannot list the tasks of {name} ({pid})"))?,
        "{name} ({pid}) has no .NET runtime and no ring of the SDK; spawn its tasks with \
         awaitscope_sdk::spawn or through the C ABI"
    );

    Ok((name.to_string(), listing))
}
