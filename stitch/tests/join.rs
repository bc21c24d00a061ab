//! The join, on made-up records and stacks.

use awaitscope_protocol::{
    Callstack, ChainFlags, ChainId, Frame, Geometry, HeapRing, Record, Resume, TrampolineTable,
};
use awaitscope_stitch::{
    Context, Evidence, LogicalStack, Loss, Physical, Snapshot, Step, ThreadState, join,
};
use proptest::prelude::*;

const LEAF: u64 = 1;
const ROOT: u64 = 2;
const JOINED: Context = Context::Joined { partial: false };

const fn trampoline(slot: usize) -> u64 {
    0x10_0000 + 16 * (slot % 32) as u64
}

fn frames(first: u64, count: usize) -> Vec<Frame> {
    (first..)
        .take(count)
        .map(|address| Frame { address, state: 0 })
        .collect()
}

fn resume(depth: u32, slot: u8, origin: ChainId, frames: &[Frame]) -> Record<'_> {
    let callstack = Callstack::new(frames);
    Record::ResumeCallstack(Resume {
        depth,
        origin,
        slot,
        cut: false,
        callstack,
    })
}

fn after(records: &[Record]) -> ThreadState {
    let mut thread = ThreadState::default();
    thread.apply(&Record::Reset);
    records.iter().for_each(|record| thread.apply(record));
    thread
}

fn whole(frames: &[u64]) -> Physical<'_> {
    Physical {
        frames,
        whole: true,
        guessed: false,
    }
}

thread_local! {
    static MEMORY: HeapRing = HeapRing::new(Geometry::SMALL);
}

fn joined(sample: Physical, evidence: Evidence) -> LogicalStack {
    let table = TrampolineTable::new(std::array::from_fn(|slot| {
        trampoline(slot)..trampoline(slot) + 16
    }));
    MEMORY.with(|memory| join(sample, &table, evidence, memory.ring().chains()))
}

fn put_chain(id: u32, parent: ChainId, flags: ChainFlags, addresses: &[u64]) -> ChainId {
    assert!(MEMORY.with(|memory| memory.ring().chains().put(
        ChainId(id),
        parent,
        flags,
        addresses
    )));
    ChainId(id)
}

proptest! {
    #[test]
    fn the_sampled_slot_tells_which_continuation_runs(
        (length, done) in (1..600usize).prop_flat_map(|length| (Just(length), 0..length)),
        first_slot in 0..32u8,
    ) {
        let chain = frames(100, length);
        let mut records = vec![resume(0, first_slot, ChainId::NONE, &chain)];
        records.extend(chain.chunks(255).skip(1).map(|more| Record::AppendCallstack(Callstack::new(more))));
        let index = usize::from(first_slot) + done;
        records.extend(std::iter::repeat_n(Record::Wrapped { times: 1 }, index / 32));

        let stack = joined(whole(&[LEAF, trampoline(index), ROOT]), Evidence::Records(&after(&records)));
        let mut expected: Vec<_> = chain[done + 1..].iter().rev().map(|frame| Step::Waiting(frame.address)).collect();
        expected.extend([Step::Resumed(chain[done].address), Step::Call(LEAF)]);
        prop_assert_eq!((stack.context, stack.steps), (JOINED, expected));
    }
}

#[test]
fn a_call_replaces_what_has_run_and_starts_at_the_first_slot() {
    let (chain, new) = (frames(100, 36), frames(200, 2));
    let called = |slot| {
        let callstack = Callstack::new(&new);
        after(&[
            resume(0, 0, ChainId::NONE, &chain),
            Record::Wrapped { times: 1 },
            Record::Called { slot, callstack },
        ])
    };
    let stack = joined(
        whole(&[LEAF, trampoline(0), ROOT]),
        Evidence::Records(&called(2)),
    );
    let (outer, caller) = (Step::Waiting(135), Step::Waiting(201));
    assert_eq!(
        stack.steps,
        [outer, caller, Step::Resumed(200), Step::Call(LEAF)]
    );
    assert!(!called(4).is_synced());
}

#[test]
fn the_innermost_chain_is_followed_alone() {
    let (outer, inner) = (frames(100, 3), frames(200, 2));
    let thread = after(&[
        resume(0, 0, ChainId::NONE, &outer),
        resume(1, 0, ChainId::NONE, &inner),
    ]);
    let stack = joined(
        whole(&[LEAF, trampoline(0), 7, trampoline(1), ROOT]),
        Evidence::Records(&thread),
    );
    assert_eq!(
        stack.steps,
        [Step::Waiting(201), Step::Resumed(200), Step::Call(LEAF)]
    );
}

#[test]
fn one_trampoline_under_two_dispatchers_needs_a_walk_that_missed_nothing() {
    let (outer, inner) = (frames(100, 3), frames(200, 2));
    let thread = after(&[
        resume(0, 0, ChainId::NONE, &outer),
        resume(1, 0, ChainId::NONE, &inner),
    ]);
    let sample = whole(&const { [LEAF, trampoline(1), ROOT] });
    let stack = joined(sample, Evidence::Records(&thread));
    assert_eq!(
        stack.steps,
        [Step::Waiting(102), Step::Resumed(101), Step::Call(LEAF)]
    );

    for doubtful in [
        Physical {
            whole: false,
            ..sample
        },
        Physical {
            guessed: true,
            ..sample
        },
    ] {
        let lost = doubtful.unjoined(Context::Lost(Loss::DepthMismatch));
        assert_eq!(joined(doubtful, Evidence::Records(&thread)), lost);
    }
}

#[test]
fn a_dispatcher_that_is_between_continuations_owns_no_trampoline() {
    let (idle, running) = (frames(100, 3), frames(200, 1));
    let thread = after(&[
        resume(0, 0, ChainId::NONE, &idle),
        resume(0, 0, ChainId::NONE, &running),
    ]);
    let stack = joined(
        whole(&[LEAF, trampoline(0), ROOT]),
        Evidence::Records(&thread),
    );
    assert_eq!(stack.steps, [Step::Resumed(200), Step::Call(LEAF)]);
    assert_eq!(
        joined(whole(&[LEAF, ROOT]), Evidence::Records(&thread)).context,
        Context::Dispatcher
    );
}

#[test]
fn a_stack_cut_outside_its_trampoline_is_whole_after_the_join() {
    let thread = after(&[resume(0, 0, ChainId::NONE, &[])]);
    let sample = Physical {
        whole: false,
        ..whole(&const { [LEAF, trampoline(0)] })
    };
    let stack = joined(sample, Evidence::Records(&thread));
    assert_eq!((stack.context, stack.truncated), (JOINED, false));
}

#[test]
fn evidence_that_is_missing_or_disagrees_gives_no_parent() {
    let chain = frames(100, 10);
    let start = resume(0, 4, ChainId::NONE, &chain);
    let mut never_reset = ThreadState::default();
    never_reset.apply(&start);
    let mut gapped = after(&[start]);
    gapped.gap();
    for (thread, slot, loss) in [
        (never_reset, 4, Loss::NoRecords),
        (gapped, 4, Loss::NoRecords),
        (after(&[Record::SuspendContext, start]), 4, Loss::NoRecords),
        (
            after(&[resume(3, 4, ChainId::NONE, &chain)]),
            4,
            Loss::NoRecords,
        ),
        (
            after(&[start, Record::CompleteContext]),
            4,
            Loss::DepthMismatch,
        ),
        (after(&[start]), 3, Loss::SlotMismatch),
        (after(&[start]), 14, Loss::SlotMismatch),
        (
            after(&[start, Record::Unwound { frames: 5 }]),
            6,
            Loss::SlotMismatch,
        ),
        (
            after(&[resume(0, 0, ChainId::NONE, &[])]),
            1,
            Loss::SlotMismatch,
        ),
        (
            after(&[resume(0, 0, ChainId::LOST, &[])]),
            0,
            Loss::NoSpawner,
        ),
    ] {
        let frames = [LEAF, trampoline(slot), ROOT];
        let sample = whole(&frames);
        assert_eq!(
            joined(sample, Evidence::Records(&thread)),
            sample.unjoined(Context::Lost(loss))
        );
    }
}

#[test]
fn a_task_continues_into_its_spawners() {
    let route = put_chain(2, ChainId::NONE, ChainFlags::default(), &[11, 10]);
    let flags = ChainFlags {
        partial: true,
        respawned: true,
    };
    let snapshot = Snapshot {
        depth: 0,
        origin: put_chain(9, route, flags, &[20]),
        frames: &[],
        cut: false,
    };
    let sample = whole(&const { [LEAF, trampoline(0), ROOT] });
    let stack = joined(sample, Evidence::Snapshot(snapshot));
    use Step::{Call, Respawned, Spawn};
    assert_eq!(
        stack.steps,
        [
            Call(10),
            Call(11),
            Spawn,
            Respawned,
            Call(20),
            Spawn,
            Call(LEAF)
        ]
    );
    assert_eq!(stack.context, Context::Joined { partial: true });

    let nested = Evidence::Snapshot(Snapshot {
        depth: 1,
        ..snapshot
    });
    assert_eq!(
        joined(sample, nested).context,
        Context::Lost(Loss::DepthMismatch)
    );
}

#[test]
fn a_cut_chain_is_truncated_and_skips_its_spawner() {
    let origin = put_chain(2, ChainId::NONE, ChainFlags::default(), &[10]);
    let snapshot = Snapshot {
        depth: 0,
        origin,
        frames: &[100, 101],
        cut: true,
    };
    let stack = joined(whole(&[trampoline(0), ROOT]), Evidence::Snapshot(snapshot));
    assert_eq!(
        (stack.truncated, stack.steps),
        (true, vec![Step::Waiting(101), Step::Resumed(100)])
    );
}

#[test]
fn a_huge_spawn_chain_is_truncated() {
    let origin = put_chain(2, ChainId::NONE, ChainFlags::default(), &[10; 60_000]);
    let snapshot = Snapshot {
        depth: 0,
        origin,
        frames: &[],
        cut: false,
    };
    let stack = joined(whole(&[trampoline(0), ROOT]), Evidence::Snapshot(snapshot));
    assert!(stack.truncated && stack.steps.len() < 4100);
}
