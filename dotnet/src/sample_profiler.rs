//! The samples of the runtime's own profiler, which dotnet-trace records by default.
//!
//! About once a millisecond it stops all threads at their next safe point, and writes the managed
//! frames of each, with whether it was in managed code.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::async_profiler::Sample;
use crate::nettrace::{Cursor, Item, Reader};

/// The provider to ask for.
pub const PROVIDER: &str = "Microsoft-DotNETCore-SampleProfiler";
const THREAD_SAMPLE: u32 = 0;
const IN_MANAGED_CODE: u32 = 2;
/// The runtime cuts a stack there, at the root end.
const MAX_FRAMES: usize = 100;
const USUAL_PERIOD: u64 = 1_000_000;

/// Those of one stream.
#[derive(Debug)]
pub struct Samples {
    /// Of the threads that were in managed code. The others may have slept.
    pub managed: Vec<Sample<()>>,
    /// The mean time between two samples of a thread. Stopping the threads adds to it.
    pub period: Duration,
}

impl Samples {
    /// `None` if the profiler did not run. Of a damaged stream, what came before the fault is used.
    pub fn read(stream: &[u8]) -> Option<Self> {
        let mut managed = Vec::new();
        // By thread: its first and last time, and the number of steps between them.
        let mut spans = FxHashMap::<u64, (u64, u64, u64)>::default();
        let mut take = |item: Item<'_>| {
            let Item::Event(event) = item else { return };
            if event.kind.id != THREAD_SAMPLE || event.kind.provider != PROVIDER {
                return;
            }
            (spans.entry(event.thread))
                .and_modify(|(_, last, steps)| (*last, *steps) = (event.time, *steps + 1))
                .or_insert((event.time, event.time, 0));
            if Cursor::new(event.payload).u32() == Ok(IN_MANAGED_CODE) {
                let stack = event.stack.map_or(&[][..], |it| it);
                // All but the leaf are return addresses.
                let inside =
                    |(index, address): (usize, &u64)| address.wrapping_sub((index > 0).into());
                managed.push(Sample {
                    thread: event.thread,
                    time: event.time,
                    frames: stack.iter().enumerate().map(inside).collect(),
                    whole: stack.len() < MAX_FRAMES,
                    tag: (),
                });
            }
        };
        let mut reader = Reader::default();
        let _ = reader
            .push(stream, &mut take)
            .and_then(|()| reader.finish(&mut take));
        let (first, last, steps) = spans.into_values().max_by_key(|&(_, _, steps)| steps)?;
        let period = last
            .saturating_sub(first)
            .checked_div(steps)
            .filter(|&it| it > 0);
        Some(Self {
            managed,
            period: Duration::from_nanos(period.unwrap_or(USUAL_PERIOD)),
        })
    }
}
