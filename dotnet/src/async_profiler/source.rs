//! The three ways by which records come: a session's stream, the bridge, and a file.

use super::{Joined, Joiner, PROVIDER, Sample};
use crate::nettrace::{self, Cursor, Event, Item, Reader};

const BUFFER_EVENT: u32 = 1;

/// What the bridge says. The order is that of the writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// A thread's buffer.
    Buffer(&'a [u8]),
    /// All records of all threads up to this time have been sent.
    Flushed(u64),
    /// This many buffers are missing here.
    Dropped(u64),
}

/// The async profiler's buffer in `event`, if it is such an event.
pub fn buffer_of<'a>(event: &Event<'a>) -> Option<&'a [u8]> {
    (event.kind.id == BUFFER_EVENT && event.kind.provider == PROVIDER).then(|| {
        let mut fields = Cursor::new(event.payload);
        let bytes = fields.u32().and_then(|size| fields.bytes(size as usize));
        // The decoder will refuse it, and count the loss.
        bytes.unwrap_or_default()
    })
}

/// One session's nettrace. Of a process's streams, only one may have the async profiler.
#[derive(Debug)]
pub struct Stream {
    reader: Reader,
    has_records: bool,
}

impl Default for Stream {
    fn default() -> Self {
        Self {
            reader: Reader::live(),
            has_records: false,
        }
    }
}

impl Stream {
    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.reader.bytes()
    }

    /// Gives `joiner` the code and the records in the next bytes of the stream.
    pub fn push<T>(&mut self, bytes: &[u8], joiner: &mut Joiner<T>) -> Result<(), nettrace::Error> {
        let has_records = &mut self.has_records;
        self.reader
            .push(bytes, |item| joiner.push_item(item, has_records))
    }

    /// No more bytes will come. An error says how the stream was cut; all before the cut is kept.
    pub fn finish<T>(&mut self, joiner: &mut Joiner<T>) -> Result<(), nettrace::Error> {
        let has_records = &mut self.has_records;
        self.reader
            .finish(|item| joiner.push_item(item, has_records))
    }
}

impl<T> Joiner<T> {
    fn push_item(&mut self, item: Item<'_>, has_records: &mut bool) {
        if let Item::Event(event) = item {
            self.push_code(&event);
        }
        self.push_records(item, has_records);
    }
}

/// Joins `samples`, which are in the order of time, with all `streams` of their process, and hands
/// each to `sink`. The records are those of the first stream that has any.
///
/// Returns the joiner, for its code and its counts, and whether each stream was sound to its end.
/// If not, what came before the fault is used.
pub fn join_file<T>(
    streams: &[&[u8]],
    samples: impl IntoIterator<Item = Sample<T>>,
    sink: impl FnMut(Joined<T>),
) -> (Joiner<T>, Result<(), nettrace::Error>) {
    run(Joiner::default(), streams, samples, sink)
}

/// Times the waits in whole streams, from `start` to the last record. The joiner has them.
pub fn time_file(streams: &[&[u8]], start: u64) -> Joiner<()> {
    let mut joiner = Joiner::default();
    joiner.time_waits();
    joiner.count_waits_from(start);
    let (mut joiner, _) = run(joiner, streams, [], drop);
    joiner.finish_waits(false);
    joiner
}

fn run<T>(
    mut joiner: Joiner<T>,
    streams: &[&[u8]],
    samples: impl IntoIterator<Item = Sample<T>>,
    mut sink: impl FnMut(Joined<T>),
) -> (Joiner<T>, Result<(), nettrace::Error>) {
    // The code that was there at the start is listed at the end.
    let mut outcome = Ok(());
    for stream in streams {
        outcome = outcome.and(read(stream, |item| {
            if let Item::Event(event) = item {
                joiner.push_code(&event);
            }
        }));
    }
    let mut samples = samples.into_iter().peekable();
    let mut had_records = false;
    for stream in streams {
        let mut has_records = false;
        let _ = read(stream, |item| {
            if had_records && matches!(item, Item::Event(_)) {
                return;
            }
            joiner.push_records(item, &mut has_records);
            if let Item::Event(event) = item
                && buffer_of(&event).is_some()
            {
                while let Some(sample) = samples.next_if(|sample| sample.time <= event.time) {
                    joiner.push_sample(sample);
                }
                joiner.advance(event.time, &mut sink);
            }
        });
        had_records |= has_records;
    }
    joiner.finish(&mut sink);
    for sample in samples {
        joiner.push_sample(sample);
        joiner.finish(&mut sink);
    }
    (joiner, outcome)
}

fn read(nettrace: &[u8], mut sink: impl FnMut(Item<'_>)) -> Result<(), nettrace::Error> {
    let mut reader = Reader::default();
    reader.push(nettrace, &mut sink)?;
    reader.finish(sink)
}
