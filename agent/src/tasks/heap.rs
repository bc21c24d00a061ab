//! The tasks of .NET, from its heap.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use awaitscope_dotnet::allowance;
use awaitscope_dotnet::assembly::{Deployment, MethodToken};
use awaitscope_dotnet::code::{self, CodeMap};
use awaitscope_dotnet::heap::{AsyncMethod, LayoutError};
use awaitscope_dotnet::parked::{self, Parked};
use awaitscope_dotnet::symbols::{Position, Symbols};
use awaitscope_ebpf::Pid;
use awaitscope_stitch::{Cause, Marker, Step};
use rustc_hash::FxHashMap;

use super::listing::{Frame, Listing, Wait, words};
use super::rundown;
use crate::console;
use crate::dotnet::session::FIRST_VERSION_WITH_RECORDS;
use crate::dotnet::{ProcessFiles, Subject};
use crate::target::Root;

/// Enough for a heap of many gigabytes. Only endless full collections use it up.
const PATIENCE: Duration = Duration::from_secs(30);
const MOST_PROBLEMS: usize = 5;
/// With its copies of a name and a path.
const BYTES_PER_FRAME: usize = 256;

/// One reading, and what names it.
struct Reading {
    major: u32,
    parked: Parked,
    code: CodeMap,
    assemblies: Symbols<Arc<Root>>,
}

pub fn list(pid: Pid, deployment: Deployment, listing: &mut Listing) -> Result<()> {
    // Only runtime async needs the list of methods, which costs the app far more.
    let mut reading = Reading::take(pid, deployment, code::MODULE_KEYWORDS)?;
    if reading.parked.losses.without_code > 0 {
        reading = Reading::take(pid, deployment, code::RUNDOWN_KEYWORDS)?;
    }
    if reading.major >= FIRST_VERSION_WITH_RECORDS {
        console::warn(format_args!(
            "of .NET {}, only state machines are listed; runtime-async methods are missing",
            reading.major
        ));
    }
    let losses = reading.parked.losses;
    listing.lost.changing_tasks = losses.changing;
    listing.lost.unknown_tasks = losses.unknown;
    listing.lost.unread_heap_bytes = losses.unread_bytes;
    listing.lost.out_of_time = losses.is_incomplete;
    listing.lost.out_of_memory = losses.has_too_many;
    listing.is_from_heap = true;
    reading.name(listing);
    Ok(())
}

impl Reading {
    fn take(pid: Pid, deployment: Deployment, keywords: u64) -> Result<Self> {
        let (major, code) = rundown::ask(pid, keywords)?;
        let subject = Subject {
            pid,
            root: &Arc::new(Root::of(pid)),
            deployment,
            major,
            code: &code,
        };
        let (files, runtime) = ProcessFiles::open(subject)?
            .context("its runtime has loaded no assembly yet; try again once it has started")?;
        let parked = parked::read(&files.target(&code), runtime, &code, PATIENCE);
        Ok(Self {
            major,
            parked: parked.map_err(|error| with_remedy(&error, major))?,
            code,
            assemblies: files.into_assemblies(),
        })
    }

    fn name(mut self, listing: &mut Listing) {
        let mut counts = FxHashMap::<_, u64>::default();
        // Many tasks can each have another long part of one chain.
        let mut room = allowance::bytes() / BYTES_PER_FRAME;
        for (task, stack) in self.parked.stacks() {
            let cause = match task.awaited.is_ready {
                true => Cause::Thread,
                false => task.awaited.cause,
            };
            let mut key = (stack, cause, &task.awaited.name);
            if !counts.contains_key(&key) {
                let (stack, ..) = &mut key;
                if stack.steps.len() > room.max(1) {
                    stack.steps = stack.steps.split_off(stack.steps.len() - 1);
                    (stack.truncated, listing.lost.out_of_memory) = (true, true);
                }
                room = room.saturating_sub(stack.steps.len());
            }
            *counts.entry(key).or_default() += 1;
        }
        let mut frames = FxHashMap::default();
        for ((stack, cause, awaited), count) in counts {
            let cut = stack
                .truncated
                .then(|| Frame::bare(Marker::Truncated.name()));
            let named = stack.steps.iter().filter_map(|step| {
                let Step::Waiting(method) = *step else {
                    return None;
                };
                let name = || frame(&mut self.assemblies, &self.code, method);
                Some(frames.entry(method).or_insert_with(name).clone())
            });
            let wait = Wait {
                waits_on: words(cause.marker()),
                awaited: awaited.as_deref().map(Into::into),
                stack: cut.into_iter().chain(named).collect(),
            };
            listing.add(wait, count);
        }
        for problem in self.assemblies.problems().iter().take(MOST_PROBLEMS) {
            console::warn(format_args!("tasks or lines may be missing for {problem}"));
        }
    }
}

fn frame(assemblies: &mut Symbols<Arc<Root>>, code: &CodeMap, method: AsyncMethod) -> Frame {
    let position = (method.state).map_or(Position::Anywhere, |it| Position::Await(it as i32));
    let module = code.module(method.module);
    match module.and_then(|it| assemblies.method(it, MethodToken(method.token), position)) {
        Some(found) => Frame {
            function: found.name,
            file: found.source.as_ref().map(|it| it.file.as_str().into()),
            line: found.source.map(|it| it.line),
        },
        None => Frame::bare("[unknown method]"),
    }
}

fn with_remedy(error: &LayoutError, major: u32) -> anyhow::Error {
    match error {
        LayoutError::Version(_) => anyhow!("{error}; run it on one of those"),
        LayoutError::Unknown(what) if major >= FIRST_VERSION_WITH_RECORDS => anyhow!(
            "the heap of .NET {major} cannot be read, since {what} is not where .NET 10 has it; \
             record --mode wait shows the waits that end meanwhile"
        ),
        LayoutError::Unknown(_) => {
            anyhow!(
                "{error}; run it on .NET 8 to 10 as Microsoft builds it, with its usual collector"
            )
        }
        LayoutError::NoCoreLibrary => {
            anyhow!("{error}; restart it if its runtime has been replaced")
        }
        LayoutError::Unreadable | LayoutError::NotYet => anyhow!("{error}"),
    }
}
