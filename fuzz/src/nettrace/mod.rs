//! Nettrace, and all that reads its events: code, task events, samples and the async profiler.
//!
//! An input is a nettrace, or a script from which one is written.

mod seeds;
mod writer;

use std::sync::Arc;

use awaitscope_dotnet::async_profiler::time_file;
use awaitscope_dotnet::code::CodeMap;
use awaitscope_dotnet::nettrace::{Dropped, Error, Event, EventKind, Item, MAGIC, Reader};
use awaitscope_dotnet::sample_profiler::Samples;
use awaitscope_dotnet::task_events::file::{History, Sample, Streams};

use self::seeds::seeds;
use crate::{Target, input, methods};

/// Finds events and waits.
pub const TARGET: Target = Target { check, seeds };

/// An event that outlives its reader.
#[derive(Clone, Debug, PartialEq)]
struct Kept {
    kind: EventKind,
    thread: u64,
    time: u64,
    sorted: bool,
    stack: Option<Arc<[u64]>>,
    payload: Vec<u8>,
}

#[derive(Debug, PartialEq)]
struct Read {
    events: Vec<Kept>,
    gaps: Vec<Dropped>,
    outcome: Result<(), Error>,
}

fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Read {
    let (mut reader, mut events, mut gaps) = (Reader::default(), Vec::new(), Vec::new());
    let mut sink = |item: Item<'_>| match item {
        Item::Event(Event {
            kind,
            thread,
            time,
            sorted,
            stack,
            payload,
        }) => {
            let (kind, stack, payload) = (kind.clone(), stack.cloned(), payload.into());
            events.push(Kept {
                kind,
                thread,
                time,
                sorted,
                stack,
                payload,
            });
        }
        Item::Dropped(gap) => gaps.push(gap),
    };
    let pushed = pieces
        .into_iter()
        .try_for_each(|it| reader.push(it, &mut sink));
    let outcome = pushed.and(reader.finish(sink));
    assert_eq!(
        reader.dropped(),
        gaps.iter().map(|gap| u64::from(gap.count)).sum::<u64>()
    );
    Read {
        events,
        gaps,
        outcome,
    }
}

fn check(bytes: &[u8]) -> usize {
    if bytes.starts_with(MAGIC) {
        let whole = read([bytes]);
        assert_eq!(read(input::pieces(bytes)), whole);
        return consume(bytes, &whole.events);
    }
    let (stream, events) = writer::write(bytes);
    let whole = read(input::pieces(&stream));
    assert_eq!((&whole.events, whole.outcome), (&events, Ok(())));
    consume(&stream, &events)
}

fn consume(stream: &[u8], events: &[Kept]) -> usize {
    let mut code = CodeMap::default();
    methods::list(&mut code);
    for Kept {
        kind,
        thread,
        time,
        sorted,
        stack,
        payload,
    } in events
    {
        let (thread, time, sorted, stack) = (*thread, *time, *sorted, stack.as_ref());
        if let Some(body) = code.apply(&Event {
            kind,
            thread,
            time,
            sorted,
            stack,
            payload,
        }) {
            let inside = body.start.wrapping_add(u64::from(body.size / 2));
            body.il_offset(inside);
            if let Some(found) = code.at(inside, time).filter(|it| it.size > 0) {
                assert!(found.start <= inside && inside - found.start < found.size.into());
            }
        }
    }
    Samples::read(&[stream]);
    let mut waits = time_file(&[stream], 0).take_waits().len();
    if let Ok(streams) = Streams::find(&[stream]) {
        waits += streams.waits(&code).take().len();
        let mut history = History::read(&streams, &code);
        for event in events {
            let Some(frames) = &event.stack else { continue };
            let (thread, time) = (event.thread, event.time);
            history.join(
                Sample {
                    thread,
                    time,
                    frames,
                    in_file: &[],
                    whole: true,
                },
                &code,
            );
        }
    }
    code.forget_before(events.last().map_or(0, |event| event.time));
    events.len() + waits
}
