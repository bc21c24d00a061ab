//! The buffers of .NET 11's async profiler, and the join and the waits that they lead to.

use awaitscope_dotnet::async_profiler::{Decoder, Joined, Joiner, Message, Sample, buffer_of};
use awaitscope_dotnet::nettrace::{Item, Reader};
use awaitscope_stitch::Context;

use crate::input::fields;
use crate::script::{self, Arguments, numbers, step};
use crate::{Target, methods, recordings};

/// Finds records and joins.
pub const TARGET: Target = Target { check, seeds };

/// A step below this is a record with that id: a delta of time, then its payload.
const FLUSH: u8 = 32;
/// A record as it is, with no length added.
const BARE_RECORD: u8 = 33;
const WHOLE_BUFFER: u8 = 34;
const SAMPLE: u8 = 35;
const ADVANCE: u8 = 36;
const FLUSHED: u8 = 37;
const DROPPED: u8 = 38;
const STEPS: u8 = 39;

#[derive(Default)]
struct Process {
    joiner: Joiner<usize>,
    decoder: Decoder,
    records: Vec<Vec<u8>>,
    now: u64,
    /// How often each sample has come back.
    returns: Vec<u32>,
    joins: usize,
}

fn check(bytes: &[u8]) -> usize {
    let mut process = Process::default();
    methods::list(process.joiner.code_mut());
    process.joiner.time_waits();
    for (what, arguments) in script::steps(bytes) {
        process.follow(what % STEPS, arguments);
    }
    let mut results = Vec::new();
    process.joiner.finish(|joined| results.push(joined));
    process.take(results);
    assert!(process.returns.iter().all(|&count| count == 1));
    process.joiner.finish_waits(bytes.len().is_multiple_of(2));
    process.joiner.take_waits();
    process.joiner.stats().records as usize + process.joins
}

impl Process {
    fn follow(&mut self, what: u8, mut arguments: Arguments<'_>) {
        match what {
            ..FLUSH => {
                let delta = arguments.number();
                self.now = self.now.wrapping_add(delta);
                let width = match what {
                    0 | 3 | 4 | 9 | 10 | 13 | 14 | 17 | 18 | 20 | 21 => 0,
                    6..=8 | 16 | 19 | 22 => 2,
                    _ => 1,
                };
                let payload = if width == 0 { &[] } else { arguments.0 };
                let length = &payload.len().to_le_bytes()[..width];
                self.records
                    .push([&[what], &*numbers(&[delta]), length, payload].concat());
            }
            BARE_RECORD => self.records.push(arguments.0.into()),
            FLUSH => {
                let (thread, count) = (arguments.number(), self.records.len() as u32);
                let body = std::mem::take(&mut self.records).concat();
                let head = fields![
                    1u8,
                    37 + body.len() as u32,
                    1u32,
                    thread,
                    count,
                    0u64,
                    self.now
                ];
                self.push(&[head, body].concat());
            }
            WHOLE_BUFFER => self.push(arguments.0),
            SAMPLE => {
                self.joiner.push_sample(Sample {
                    thread: arguments.number(),
                    time: self.now.wrapping_sub(arguments.number()),
                    whole: arguments.byte().is_multiple_of(2),
                    frames: arguments.numbers(),
                    tag: self.returns.len(),
                });
                self.returns.push(0);
            }
            ADVANCE => {
                self.now = self
                    .now
                    .wrapping_add(arguments.number().saturating_mul(200_000_000));
                let mut results = Vec::new();
                self.joiner.advance(self.now, |joined| results.push(joined));
                self.take(results);
            }
            FLUSHED => self.joiner.push_message(Message::Flushed(self.now)),
            DROPPED.. => self
                .joiner
                .push_message(Message::Dropped(arguments.number())),
        }
    }

    /// A buffer counts whole, or as malformed.
    fn push(&mut self, buffer: &[u8]) {
        let before = self.joiner.stats();
        self.joiner.push_message(Message::Buffer(buffer));
        let after = self.joiner.stats();
        let counted = (
            after.records - before.records,
            after.malformed_buffers - before.malformed_buffers,
        );
        match self.decoder.decode(buffer) {
            Ok(decoded) => assert_eq!(counted, (decoded.records.len() as u64, 0)),
            Err(_) => assert_eq!(counted, (0, 1)),
        }
    }

    fn take(&mut self, results: Vec<Joined<usize>>) {
        for joined in results {
            self.returns[joined.tag] += 1;
            let context = joined.stack.context;
            assert_eq!(matches!(context, Context::Lost(_)), joined.reason.is_some());
            self.joins += usize::from(matches!(context, Context::Joined { .. }));
        }
    }
}

fn record(id: u8, payload: &[u8]) -> Vec<u8> {
    step(id, &[&[10], payload])
}

fn callstack(head: [u8; 2], context: u8, chain: &str, has_states: bool) -> Vec<u8> {
    let addresses = methods::addresses(chain);
    let mut bytes = vec![head[0], head[1], addresses.len() as u8, context];
    for (index, &address) in addresses.iter().enumerate() {
        let delta = |before: &u8| i64::from(address) - i64::from(*before);
        let zigzag = addresses[..index]
            .last()
            .map(delta)
            .map(|it| (it << 1 ^ it >> 63) as u64);
        bytes.extend(numbers(&[zigzag.unwrap_or(address.into())]));
        bytes.extend(has_states.then_some(2));
    }
    bytes
}

fn sample(thread: u8, leaf_first: &str) -> Vec<u8> {
    step(SAMPLE, &[&[thread, 0, 0], &methods::addresses(leaf_first)])
}

fn seeds() -> Vec<Vec<u8>> {
    let bare = |id| record(id, &[]);
    let flush = |thread| step(FLUSH, &[&[thread]]);
    let end = [step(FLUSHED, &[]), step(ADVANCE, &[&[2]])].concat();
    let runtime_async = [
        bare(20),
        record(1, &[0, 1]),
        record(7, &callstack([0, 31], 1, "Price Total Route Route", false)),
        sample(1, "Price Stub 31 Loop"),
        bare(10),
        bare(21),
        record(1, &[1, 2]),
        record(1, &[1, 3]),
        record(5, &[1]),
        sample(1, "Route Stub 1 Loop"),
        bare(3),
        flush(1),
        bare(20),
        record(7, &callstack([0, 0], 2, "Price", false)),
        sample(2, "Price Stub 0 Loop"),
        bare(10),
        record(7, &callstack([0, 0], 1, "Route", false)),
        sample(2, "Route Stub 0 Loop SetResult Loop"),
        bare(4),
        bare(4),
        flush(2),
        end.clone(),
    ];
    let state_machines = [
        bare(20),
        record(11, &[0, 1]),
        record(16, &callstack([0, 0], 1, "total", true)),
        record(11, &[1, 2]),
        bare(13),
        record(16, &callstack([0, 0], 2, "price", true)),
        sample(1, "price Context box:price Dispatcher"),
        bare(18),
        record(19, &callstack([0, 0], 2, "total", true)),
        sample(1, "total box:total SetResult price box:price Dispatcher"),
        record(15, &[1]),
        bare(14),
        flush(1),
        end.clone(),
        step(DROPPED, &[&[1]]),
    ];
    let preview = |id, payload: &[u8]| step(BARE_RECORD, &[&[id, 0], payload]);
    let wrappers = Vec::from_iter((0..32).map(|slot| 0x200 + 0x20 * slot));
    let preview = [
        preview(
            13,
            &numbers(&[&[1_000_000_000, 1, 1, 1, 32], &*wrappers].concat()),
        ),
        flush(1),
        preview(11, &[]),
        preview(1, &[5]),
        preview(7, &callstack([2, 0], 5, "Price Total", true)),
        step(
            SAMPLE,
            &[
                &[1, 0, 0],
                &methods::addresses("Price Stub"),
                &numbers(&[0x20d, 6]),
            ],
        ),
        flush(1),
        end.clone(),
    ];
    let mut seeds = vec![
        runtime_async.concat(),
        state_machines.concat(),
        preview.concat(),
    ];
    seeds.push([recorded_buffers(), end].concat());
    seeds
}

/// The first few small buffers of a real runtime.
fn recorded_buffers() -> Vec<u8> {
    let (mut steps, nettrace) = (
        Vec::new(),
        recordings::file("forced-flush", "events.nettrace"),
    );
    let take = |item: Item<'_>| {
        if let Item::Event(event) = item
            && let Some(buffer) = buffer_of(&event).filter(|it| steps.len() + it.len() < 3000)
        {
            steps.extend(step(WHOLE_BUFFER, &[buffer]));
        }
    };
    Reader::default().push(&nettrace, take).unwrap();
    steps
}
