//! Writes a script as a sound nettrace of format 6, whose events may say anything.

use std::collections::BTreeMap;

use awaitscope_dotnet::nettrace::EventKind;
use awaitscope_dotnet::{async_profiler, code, sample_profiler};

use super::Kept;
use crate::input::fields;
use crate::script::{self, numbers};

/// A step with such an index is an event: its id, version, thread, delta of time and payload.
pub const PROVIDERS: [&str; 6] = [
    "System.Threading.Tasks.TplEventSource",
    "System.Diagnostics.Eventing.FrameworkEventSource",
    code::PROVIDER,
    code::RUNDOWN_PROVIDER,
    sample_profiler::PROVIDER,
    async_profiler::PROVIDER,
];
/// The stack of the next event.
pub const STACK: u8 = 6;
/// A thread, and how many of its events are missing.
pub const DROP: u8 = 7;
pub const SEQUENCE_POINT: u8 = 8;
const STEPS: u8 = 9;
const THREADS: u8 = 4;

fn text(text: &str) -> Vec<u8> {
    [&numbers(&[text.len() as u64]), text.as_bytes()].concat()
}

fn sized(row: &[u8]) -> Vec<u8> {
    [&fields![row.len() as u16], row].concat()
}

/// The stream, and the events that a reader must find in it.
pub fn write(script: &[u8]) -> (Vec<u8>, Vec<Kept>) {
    let mut stream = [b"Nettrace".to_vec(), fields![0u32, 6u32, 0u32]].concat();
    let mut block = |kind: u32, body: &[&[u8]]| {
        let body = body.concat();
        stream.extend(fields![kind << 24 | body.len() as u32]);
        stream.extend(body);
    };
    block(
        1,
        &[
            &fields![0u128, 0u64, 1_000_000_000u64, 8u32, 1u32],
            &text("ProcessId"),
            &text("7"),
        ],
    );
    (0..THREADS).for_each(|thread| block(6, &[&sized(&[thread, 3, thread])]));

    let (mut kinds, mut events) = (BTreeMap::new(), Vec::new());
    let (mut time, mut stack, mut sequences) = (0u64, None, [0u32; THREADS as usize]);
    for (what, mut arguments) in script::steps(script) {
        match what % STEPS {
            STACK => stack = Some(arguments.numbers()),
            DROP => {
                let sequence = &mut sequences[usize::from(arguments.byte() % THREADS)];
                *sequence = sequence.wrapping_add(arguments.number() as u32);
            }
            SEQUENCE_POINT => {
                let threads = sequences
                    .iter()
                    .zip(0..)
                    .flat_map(|(&it, thread)| [thread, it.into()]);
                let threads = numbers(&Vec::from_iter(threads));
                block(4, &[&fields![time, 0u32, u32::from(THREADS)], &threads]);
            }
            index => {
                let provider = PROVIDERS[usize::from(index)];
                let (id, version, thread) = (arguments.byte(), arguments.byte(), arguments.byte());
                let next = kinds.len() as u64 + 1;
                let kind = *kinds.entry((index, id, version)).or_insert_with(|| {
                    let names = [
                        numbers(&[next]),
                        text(provider),
                        numbers(&[id.into()]),
                        text(""),
                    ];
                    let row = [names.concat(), vec![0, 0], sized(&[9, version])].concat();
                    block(3, &[&sized(&[]), &sized(&row)]);
                    next
                });
                if let Some(stack) = &stack {
                    let addresses = Vec::from_iter(stack.iter().flat_map(|it| it.to_le_bytes()));
                    block(
                        5,
                        &[&fields![1u32, 1u32, addresses.len() as u32], &addresses],
                    );
                }
                let (sorted, thread) = (thread < 128, thread % THREADS);
                time = time.wrapping_add(arguments.number());
                let (sequence, payload) = (&mut sequences[usize::from(thread)], arguments.0);
                let (thread, length) = (thread.into(), payload.len() as u64);
                let row = [
                    kind,
                    (*sequence).into(),
                    thread,
                    0,
                    thread,
                    stack.is_some().into(),
                    time,
                    length,
                ];
                let flags = 0x8f | u8::from(sorted) << 6;
                block(
                    2,
                    &[&fields![20u16, 1u16, 0u128, flags], &numbers(&row), payload],
                );
                *sequence = sequence.wrapping_add(1);
                let (provider, name) = (provider.into(), String::new());
                events.push(Kept {
                    kind: EventKind {
                        provider,
                        id: id.into(),
                        version: version.into(),
                        name,
                    },
                    thread,
                    time,
                    sorted,
                    stack: stack.take().map(Into::into),
                    payload: payload.into(),
                });
            }
        }
    }
    block(0, &[]);
    (stream, events)
}
