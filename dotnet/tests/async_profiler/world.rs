//! A made-up process, for what the recordings do not hold.

use awaitscope_dotnet::async_profiler::{Joined, Joiner, Message, Position, Sample};
use awaitscope_dotnet::code::RUNDOWN_PROVIDER;
use awaitscope_dotnet::nettrace::{Event, EventKind};
use awaitscope_stitch::{Context, Step};

use crate::support::writer::{fields, utf16, varint};

pub const SECOND: u64 = 1_000_000_000;
const SERVICES: &str = "System.Runtime.CompilerServices.";

/// A record's id and payload.
pub type Raw = (u8, Vec<u8>);

pub struct World {
    pub joiner: Joiner<()>,
    methods: Vec<String>,
}

impl World {
    pub fn new() -> Self {
        let mut world = Self {
            joiner: Joiner::default(),
            methods: Vec::new(),
        };
        world.event(146, &[]);
        world
    }

    fn event(&mut self, id: u32, payload: &[u8]) {
        let kind = &EventKind {
            provider: RUNDOWN_PROVIDER.into(),
            id,
            version: 1,
            name: String::new(),
        };
        let event = Event {
            kind,
            thread: 1,
            time: 1,
            sorted: false,
            stack: None,
            payload,
        };
        self.joiner.code_mut().apply(&event);
    }

    /// An address in the method with this short name. A name in lower case is a state machine,
    /// `box:name` its box, and a number a wrapper.
    pub fn address(&mut self, short: &str) -> u64 {
        let known = self.methods.iter().position(|it| it == short);
        let start = 0x10_0000 + 0x100 * known.unwrap_or(self.methods.len()) as u64;
        if known.is_none() {
            self.methods.push(short.into());
            let service = |owner: &str, name: &str| (format!("{SERVICES}{owner}"), name.into());
            let (owner, name): (String, String) = match short {
                "Loop" => service("RuntimeAsyncTask`1", "InstrumentedDispatchContinuations"),
                "Dispatcher" => service("AsyncStateMachineDispatcher", "MoveNext"),
                "Stub" => ("dynamicClass".into(), "IL_STUB_AsyncResume".into()),
                _ if short.starts_with("box:") => {
                    service(&format!("AsyncStateMachineBox`1[{short}]"), "MoveNext")
                }
                _ if short.parse::<u8>().is_ok() => {
                    service("Wrappers", &format!("Continuation_Wrapper_{short}"))
                }
                _ if short.starts_with(char::is_lowercase) => (short.into(), "MoveNext".into()),
                _ => ("App".into(), short.into()),
            };
            let numbers = fields![start, 1u64, start, 0x80u32, 0u32, 0x108u32];
            self.event(
                144,
                &[numbers, utf16(&owner), utf16(&name), utf16("")].concat(),
            );
        }
        start + 8
    }

    /// The frames of a callstack, leaf first.
    pub fn frames(&mut self, chain: &str, with_states: bool) -> Vec<u8> {
        let (mut bytes, mut previous) = (Vec::new(), None);
        for name in chain.split(' ') {
            let address = self.address(name);
            let delta = previous.map(|it: u64| address.wrapping_sub(it) as i64);
            bytes.extend(varint(
                delta.map_or(address, |it| (it << 1 ^ it >> 63) as u64),
            ));
            bytes.extend(with_states.then_some(0));
            previous = Some(address);
        }
        bytes
    }

    pub fn resume(&mut self, context: u64, chain: &str) -> Raw {
        let machines = chain.starts_with(char::is_lowercase);
        let head = vec![0, 0, chain.split(' ').count() as u8];
        let payload = [head, varint(context), self.frames(chain, machines)].concat();
        (if machines { 16 } else { 7 }, payload)
    }

    /// Records of the release, a nanosecond apart, the last at `end`.
    pub fn write(&mut self, thread: u64, end: u64, records: &[Raw]) {
        let with_length = |(id, payload): &Raw| {
            let width = match id {
                3 | 4 | 10 | 13 | 14 | 18 | 20 | 21 => 0,
                7 | 16 | 19 | 22 => 2,
                _ => 1,
            };
            (
                *id,
                [&payload.len().to_le_bytes()[..width], payload].concat(),
            )
        };
        self.write_bare(
            thread,
            end,
            &Vec::from_iter(records.iter().map(with_length)),
        );
    }

    pub fn write_bare(&mut self, thread: u64, end: u64, records: &[Raw]) {
        let bytes = buffer(thread, end, records);
        self.joiner.push_message(Message::Buffer(&bytes));
    }

    /// `stack` is root first. A name in hexadecimal is an address.
    pub fn sample(&mut self, thread: u64, time: u64, stack: &str) {
        let frames = stack.rsplit(' ').map(|name| match name.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
            None => self.address(name),
        });
        let sample = Sample {
            thread,
            time,
            frames: frames.collect(),
            whole: true,
            tag: (),
        };
        self.joiner.push_sample(sample);
    }

    pub fn advance(&mut self, now: u64) -> Vec<String> {
        let mut results = Vec::new();
        self.joiner.advance(now, |joined| results.push(joined));
        results.iter().map(|joined| self.show(joined)).collect()
    }

    /// As if all threads were flushed much later.
    pub fn settle(&mut self) -> Vec<String> {
        self.joiner.push_message(Message::Flushed(u64::MAX));
        let mut results = Vec::new();
        self.joiner.finish(|joined| results.push(joined));
        results.iter().map(|joined| self.show(joined)).collect()
    }

    /// The reason, or the steps. `?` marks a frame with no line, `+` one at its next await, and
    /// `..` a partial stack.
    fn show(&self, joined: &Joined<()>) -> String {
        let mut words = match (joined.reason, joined.stack.context) {
            (Some(reason), _) => return reason.name().into(),
            (_, Context::Joined { partial }) => Vec::from_iter(partial.then(|| "..".to_owned())),
            (_, context) => return format!("{context:?}"),
        };
        for step in &joined.stack.steps {
            words.push(match step {
                Step::Call(frame) | Step::Waiting(frame) => {
                    let name = &self.methods[(frame.address as usize - 0x10_0000) / 0x100];
                    match frame.position {
                        Position::Unknown => format!("{name}?"),
                        Position::NextAwait(_) => format!("{name}+"),
                        _ => name.clone(),
                    }
                }
                Step::Spawn => ">".into(),
                Step::Respawned => "[respawned]".into(),
                Step::Resumed(_) => continue,
            });
        }
        words.join(" ")
    }
}

pub fn buffer(thread: u64, end: u64, records: &[Raw]) -> Vec<u8> {
    let body = records
        .iter()
        .map(|(id, bytes)| [&[*id, 1], &bytes[..]].concat());
    let body = body.collect::<Vec<_>>().concat();
    let (size, count) = (37 + body.len() as u32, records.len() as u32);
    [fields![1u8, size, 1u32, thread, count, 0u64, end], body].concat()
}

pub fn create(parent: u64, context: u64) -> Raw {
    (1, [varint(parent), varint(context)].concat())
}

pub const RESET: Raw = (20, Vec::new());
pub const WRAPPED: Raw = (21, Vec::new());
pub const RETURNED: Raw = (10, Vec::new());
pub const SUSPEND: Raw = (3, Vec::new());
pub const COMPLETE: Raw = (4, Vec::new());
pub const MACHINE_RETURNED: Raw = (18, Vec::new());
pub const MACHINE_COMPLETE: Raw = (14, Vec::new());
