//! Rings as an app would fill them.

use awaitscope_protocol::tasks::state;
use awaitscope_protocol::{
    Callstack, ChainId, Frame, Keywords, Label, OffTime, Record, Resume, Spot, Stretch, Taker,
    TaskId,
};

use super::{ADVANCE, BEGAN, CHAIN, HEADER, POKE, RECORDS, SAMPLE, SLOT, TRAMPOLINE};
use crate::script::{numbers, step};

const ORIGIN: ChainId = ChainId(5);
const LABEL: Spot = Spot::Label(ChainId(8));

pub fn seeds() -> Vec<Vec<u8>> {
    let label = Label {
        function: "shop::total",
        file: "a.rs",
        line: 3,
        awaited: "Sleep",
    };
    let chains = [
        with_numbers(CHAIN, &[2, 0, 0, 8, 9]),
        with_numbers(CHAIN, &[5, 2, 3, 2, 16]),
        step(CHAIN, &[&[8, 0, 0], &numbers(&label.to_words())]),
    ]
    .concat();
    let near_the_lanes_end = [
        with_numbers(POKE, &[1, 0, 0x1_fff0]),
        step(RECORDS, &[&[0]]),
    ]
    .concat();
    vec![
        [chains.clone(), dispatchers()].concat(),
        [
            with_numbers(HEADER, &[1, 1, 1 << 16, 1 << 17, 3]),
            near_the_lanes_end,
            dispatchers(),
        ]
        .concat(),
        [chains.clone(), waits()].concat(),
        [chains, waits(), tasks()].concat(),
    ]
}

fn with_numbers(what: u8, arguments: &[u64]) -> Vec<u8> {
    step(what, &[&numbers(arguments)])
}

/// A step for each, so that mutations move them whole.
fn written(lane: u8, records: &[Record<'_>]) -> Vec<u8> {
    let encoded = |record: &Record<'_>| {
        let mut bytes = vec![lane];
        record.encode(&mut bytes);
        step(RECORDS, &[&bytes])
    };
    records.iter().flat_map(encoded).collect()
}

fn dispatchers() -> Vec<u8> {
    let frames = [8, 24, 9].map(|address| Frame { address, state: 1 });
    let callstack = Callstack::new(&frames);
    let resume = |depth, slot, callstack| {
        Record::ResumeCallstack(Resume {
            depth,
            origin: ORIGIN,
            slot,
            cut: false,
            callstack,
        })
    };
    let start = [
        Record::Reset,
        Record::Metadata {
            thread: 7,
            keywords: Keywords::DISPATCH,
        },
        Record::Time { nanoseconds: 9 },
        Record::CreateContext { id: 1, parent: 0 },
        Record::CreateCallstack { origin: ORIGIN },
        Record::ResumeContext { id: 1 },
        resume(0, 31, callstack),
        Record::AppendCallstack(callstack),
        Record::Wrapped { times: 1 },
        Record::Unwound { frames: 1 },
        resume(1, 0, Callstack::EMPTY),
    ];
    let end = [
        Record::CompleteContext,
        Record::Called { slot: 1, callstack },
        Record::SuspendCallstack(callstack),
    ];
    [
        written(0, &start),
        with_numbers(
            SAMPLE,
            &[0, 0, 8, 1, TRAMPOLINE, 6, 4, TRAMPOLINE + 1, 5, 7],
        ),
        written(0, &end),
        with_numbers(SAMPLE, &[0, 0, 8, 3, TRAMPOLINE, 5]),
        written(0, &[Record::SuspendContext]),
    ]
    .concat()
}

/// Task 1 waits in two branches and for tasks 2 and 3.
fn waits() -> Vec<u8> {
    let spots = [LABEL, Spot::Code(8), Spot::Function(9)].map(Spot::to_frame);
    let stretch = |task, end| Stretch {
        task: TaskId(task),
        end,
        origin: ORIGIN,
        cut: false,
        callstack: Callstack::new(&spots[..task as usize]),
    };
    let time = |waiting| OffTime {
        waiting,
        runnable: 2,
    };
    let share = |branch, by_child| Taker {
        branch: TaskId(branch),
        since: 5,
        suspended: 10,
        by_child,
    };
    let ended = |task, spawner, branch, to| Record::Ended {
        task: TaskId(task),
        spawner: TaskId(spawner),
        branch: TaskId(branch),
        from: 5,
        to,
    };
    let children = [
        Record::Waited(stretch(2, 40), time(30)),
        ended(2, 1, 4, 41),
        Record::Waited(stretch(3, 80), time(70)),
        Record::Polled(stretch(3, 85), 5),
        ended(3, 1, 0, 90),
    ];
    let spawner = [
        Record::Shared(stretch(1, 43), time(15), share(4, true)),
        Record::Shared(stretch(1, 43), time(15), share(5, false)),
        Record::AwaitedChild {
            task: TaskId(1),
            from: 45,
            to: 90,
        },
        ended(1, 0, 0, 100),
    ];
    [
        written(0, &children),
        with_numbers(ADVANCE, &[42]),
        written(1, &spawner),
    ]
    .concat()
}

/// A task with two branches, its child, whose waker lies in the heap, and a chain of two links.
fn tasks() -> Vec<u8> {
    let slot = |id, state, spot: Spot, parent, end| {
        let words = [
            id,
            id,
            state,
            110,
            120,
            0,
            BEGAN,
            spot.to_word(),
            33,
            9,
            1,
            4,
            0,
            parent,
            5,
            0,
            end,
        ];
        with_numbers(SLOT, &words)
    };
    [
        slot(1, state::SUSPENDED, Spot::Function(9), 0, 0),
        slot(4, state::BRANCH, LABEL, 1, 0),
        slot(5, state::BRANCH, LABEL, 1, 0),
        slot(6, state::SUSPENDED, Spot::Function(9), 1, 8 * 30),
        slot(7, state::SUSPENDED, Spot::Code(8 * 40), 1, 8),
        slot(8, state::QUEUED, Spot::Function(9), 7, 0),
        with_numbers(POKE, &[2, 30, 32, 1]),
        with_numbers(POKE, &[2, 40, 8 * 44, 24, 0, 0, 0, 25, 0]),
    ]
    .concat()
}
