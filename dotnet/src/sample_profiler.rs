//! The samples of the runtime's own profiler, which dotnet-trace records by default.
//!
//! About once a millisecond it stops all threads at their next safe point, and writes the managed
//! frames of each, with whether it was in managed code. .NET 9 and the first releases of 10 never
//! note that: a thread's first sample says anything, and all others say "external".

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::async_profiler::Sample;
use crate::code::{Code, CodeMap, Origin};
use crate::nettrace::{Cursor, Event, Item, Reader};

/// The provider to ask for.
pub const PROVIDER: &str = "Microsoft-DotNETCore-SampleProfiler";
const THREAD_SAMPLE: u32 = 0;
const IN_MANAGED_CODE: u32 = 2;
/// The runtime cuts a stack there, at the root end.
const MAX_FRAMES: usize = 100;
const USUAL_PERIOD: u64 = 1_000_000;
const VERSIONS_THAT_MAY_NOT_TELL: RangeInclusive<u32> = 9..=10;
/// Parts of the names of the methods in `System.Threading` that sleep in the runtime.
const WAITS: [&str; 6] = ["Wait", "Sleep", "Join", "Enter", "Yield", "Acquire"];
/// The runtime's own threads. The JIT inlines the calls in which they sleep.
const LOOPS: [&str; 2] = [
    "System.Threading.PortableThreadPool",
    "System.Net.Sockets.SocketAsyncEngine",
];

/// Those of one process.
#[derive(Debug)]
pub struct Samples {
    /// Of the threads that were in managed code. The others may have slept.
    pub managed: Vec<Sample<()>>,
    /// The runtime did not say which those were, so the names of their leaves have decided.
    pub are_told_by_name: bool,
    /// The mean time between two samples of a thread. Stopping the threads adds to it.
    pub period: Duration,
}

struct Stop {
    time: u64,
    stack: Option<Arc<[u64]>>,
    is_managed: bool,
}

impl Samples {
    /// Those of the first stream that has any. Of a damaged one, what came before the fault is used.
    pub fn read(streams: &[&[u8]]) -> Option<Self> {
        let threads = streams
            .iter()
            .map(|it| stops(it))
            .find(|it| !it.is_empty())?;
        let longest = threads.values().max_by_key(|stops| stops.len())?;
        let span = longest.last()?.time.saturating_sub(longest[0].time);
        let period = span
            .checked_div(longest.len() as u64 - 1)
            .filter(|&it| it > 0);

        let tells = threads
            .values()
            .any(|stops| stops[1..].iter().any(|it| it.is_managed));
        let names = (!tells).then(|| code_of(streams)).filter(|code| {
            let major = code.runtime().map(|it| u32::from(it.version[0]));
            major.is_some_and(|it| VERSIONS_THAT_MAY_NOT_TELL.contains(&it))
        });
        let is_managed = |stop: &&Stop| match &names {
            None => stop.is_managed,
            Some(code) => (stop.stack.as_deref().and_then(<[u64]>::first))
                .and_then(|&leaf| code.at(leaf, stop.time))
                .is_some_and(|leaf| !leaves_managed_code(leaf)),
        };
        let managed = threads.iter().flat_map(|(&thread, stops)| {
            stops
                .iter()
                .filter(is_managed)
                .map(move |stop| stop.sample(thread))
        });
        Some(Self {
            managed: managed.collect(),
            are_told_by_name: names.is_some(),
            period: Duration::from_nanos(period.unwrap_or(USUAL_PERIOD)),
        })
    }
}

impl Stop {
    fn sample(&self, thread: u64) -> Sample<()> {
        let stack = self.stack.as_deref().unwrap_or_default();
        // All but the leaf are return addresses.
        let inside = |(index, address): (usize, &u64)| address.wrapping_sub((index > 0).into());
        Sample {
            thread,
            time: self.time,
            frames: stack.iter().enumerate().map(inside).collect(),
            whole: stack.len() < MAX_FRAMES,
            tag: (),
        }
    }
}

/// By thread. None is empty.
fn stops(stream: &[u8]) -> FxHashMap<u64, Vec<Stop>> {
    let mut threads = FxHashMap::<u64, Vec<Stop>>::default();
    for_each_event(stream, |event| {
        if event.kind.id == THREAD_SAMPLE && event.kind.provider == PROVIDER {
            threads.entry(event.thread).or_default().push(Stop {
                time: event.time,
                stack: event.stack.cloned(),
                is_managed: Cursor::new(event.payload).u32() == Ok(IN_MANAGED_CODE),
            });
        }
    });
    threads
}

fn code_of(streams: &[&[u8]]) -> CodeMap {
    let mut code = CodeMap::default();
    for stream in streams {
        for_each_event(stream, |event| _ = code.apply(&event));
    }
    code
}

fn for_each_event(stream: &[u8], mut each: impl FnMut(Event<'_>)) {
    let mut take = |item: Item<'_>| {
        if let Item::Event(event) = item {
            each(event);
        }
    };
    let mut reader = Reader::default();
    let _ = reader
        .push(stream, &mut take)
        .and_then(|()| reader.finish(&mut take));
}

fn leaves_managed_code(leaf: &Code) -> bool {
    let waits = || {
        WAITS
            .iter()
            .any(|it| leaf.name.contains(it) || leaf.type_name.contains(it))
    };
    leaf.origin == Origin::Stub
        || leaf.type_name.starts_with("Interop")
        || LOOPS.iter().any(|it| leaf.type_name.starts_with(it))
        || leaf.type_name.starts_with("System.Threading.") && waits()
}
