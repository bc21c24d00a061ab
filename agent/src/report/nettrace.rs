//! What one .NET process has sent, in one stream or several.

use anyhow::{Result, anyhow, bail, ensure};
use awaitscope_dotnet::assembly::Bytes;
use awaitscope_dotnet::nettrace::{Reader, Trace};
use awaitscope_proc::ClockOffset;
use rustc_hash::FxHashMap;

pub struct Nettrace {
    /// For messages.
    pub name: String,
    /// As perf saw it. It starts as the process's own id, which format 6 may leave out.
    pub process: Option<u32>,
    /// From perf's clock to that of the events.
    pub clock: ClockOffset,
    /// From perf's thread ids to the process's own, where they differ.
    pub threads: FxHashMap<u32, u32>,
    /// In any order. Their content tells which has code, async records or task events.
    streams: Vec<(Trace, Bytes)>,
}

impl Nettrace {
    /// `stream` is all that one session sent. It may be cut.
    pub fn new(name: String, stream: Bytes) -> Result<Self> {
        let trace = header(&name, &stream)?;
        Ok(Self {
            name,
            process: trace.process,
            clock: ClockOffset::default(),
            threads: FxHashMap::default(),
            streams: vec![(trace, stream)],
        })
    }

    /// Adds the streams of other sessions of the same process.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        for (trace, stream) in other.streams {
            ensure!(
                self.streams.iter().all(|(known, _)| *known != trace),
                "several nettraces are of one process and one session; leave out {}",
                other.name
            );
            self.streams.push((trace, stream));
        }
        Ok(())
    }

    pub fn streams(&self) -> Vec<&[u8]> {
        self.streams.iter().map(|(_, bytes)| &**bytes).collect()
    }

    /// When its first session began, by its own clock.
    pub fn start(&self) -> u64 {
        let starts = self.streams.iter().map(|(trace, _)| trace.start);
        starts.min().unwrap_or_default()
    }

    /// The id that its events have for one of perf's threads.
    pub fn own_thread(&self, thread: u32) -> u64 {
        self.threads.get(&thread).copied().unwrap_or(thread).into()
    }
}

fn header(name: &str, stream: &[u8]) -> Result<Trace> {
    let mut reader = Reader::default();
    for chunk in stream.chunks(256) {
        let pushed = reader.push(chunk, |_| {});
        if let Some(trace) = reader.trace() {
            return Ok(trace);
        }
        pushed.map_err(|error| anyhow!("{name}: {error}"))?;
    }
    bail!("{name} ends before its first event; record it again")
}
