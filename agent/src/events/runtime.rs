//! Copies out the streams of one .NET runtime as they come.

use awaitscope_dotnet::async_profiler::Joiner;
use awaitscope_dotnet::nettrace::{Item, Reader};
use awaitscope_dotnet::task_events;

use super::format::{StreamBytes, Tick};
use crate::dotnet::session::{Session, Source};
use crate::stats::DotnetCounts;

const AWAITS: u32 = 3;
const RUNS: u32 = 4;

pub struct SavedRuntime {
    pub session: Session,
    /// It joins nothing, but tells the session of the losses that it must mend.
    joiner: Joiner<()>,
    /// For the counts alone.
    task_readers: [Reader; 2],
    task_events: u64,
}

impl SavedRuntime {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            joiner: Joiner::default(),
            task_readers: [Reader::live(), Reader::live()],
            task_events: 0,
        }
    }

    /// `now` is by the runtime's clock.
    pub fn read(&mut self, program: u32, now: u64, tick: &mut Tick) {
        let (readers, count) = (&mut self.task_readers, &mut self.task_events);
        self.session
            .poll_through(&mut self.joiner, |source, bytes| {
                let stream = number(source);
                tick.streams.push(StreamBytes {
                    program,
                    stream,
                    bytes: bytes.into(),
                });
                let Some(index) = stream.checked_sub(AWAITS) else {
                    return true;
                };
                // Whoever joins the stream says where it is damaged.
                let _ = readers[index as usize].push(bytes, |item| {
                    *count += u64::from(matches!(item, Item::Event(_)));
                });
                false
            });
        self.session.bytes_elsewhere = self.task_readers.iter().map(Reader::bytes).sum();
        self.joiner.advance(now, drop);
    }

    pub fn counts(&self) -> DotnetCounts {
        let mut counts = self.session.counts(&self.joiner);
        for reader in &self.task_readers {
            counts.events_dropped = counts.events_dropped.saturating_add(reader.dropped());
        }
        DotnetCounts {
            task_events: self.task_events,
            ..counts
        }
    }
}

fn number(source: Source) -> u32 {
    match source {
        Source::Events => 0,
        Source::Rundown => 1,
        Source::Records => 2,
        Source::Tasks(task_events::Session::Awaits) => AWAITS,
        Source::Tasks(task_events::Session::Runs) => RUNS,
    }
}
