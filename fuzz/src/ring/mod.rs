//! An app's ring: its header, the records in its lanes, its chain table and its task table, and
//! the joins and waits that they lead to. An input is a script of what the app and the agent do.

mod memory;
mod seeds;

use awaitscope_protocol::{
    ChainFlags, ChainId, ChainTable, Label, LaneReader, Record, Records, Spot, TrampolineTable,
};
use awaitscope_stitch::{
    Cause, Context, Evidence, LogicalStack, Names, Physical, Role, ThreadState, WaitStack, Waits,
    join, open_tasks, present, present_blocked, present_physical,
};

use self::memory::Memory;
use self::seeds::seeds;
use crate::Target;
use crate::script::{self, Arguments};

/// Finds records, joins and tasks.
pub const TARGET: Target = Target { check, seeds };

/// A lane, then bytes that the app appends to it and the agent reads.
const RECORDS: u8 = 0;
/// A lane, flags and a stack.
const SAMPLE: u8 = 1;
/// An id, a parent, flags and addresses.
const CHAIN: u8 = 2;
/// An index into the task table, then that slot's words.
const SLOT: u8 = 3;
/// An area, an index and words, which the app writes there.
const POKE: u8 = 4;
const ADVANCE: u8 = 5;
/// The fields after the magic number. The agent attaches anew.
const HEADER: u8 = 6;
const STEPS: u8 = 7;

/// Each address from here on is a trampoline.
const TRAMPOLINE: u64 = 64;
const BEGAN: u64 = 2;
const ENDED: u64 = 1000;

#[derive(Default)]
struct Agent {
    lanes: [(LaneReader, ThreadState); memory::LANES],
    waits: Waits,
    found: usize,
}

fn check(bytes: &[u8]) -> usize {
    let mut memory = Memory::usual();
    let mut agent = Agent {
        waits: Waits::new(BEGAN),
        ..Agent::default()
    };
    for (what, mut arguments) in script::steps(bytes) {
        match what % STEPS {
            RECORDS => {
                let lane = usize::from(arguments.byte()) % memory::LANES;
                memory.append(lane, arguments.0);
                agent.read(&memory, lane);
            }
            SAMPLE => agent.sample(&memory, arguments),
            CHAIN => {
                let [id, parent] = [(); 2].map(|()| ChainId(arguments.number() as u32));
                let flags = arguments.byte();
                let flags = ChainFlags {
                    partial: flags & 1 != 0,
                    respawned: flags & 2 != 0,
                };
                memory
                    .ring()
                    .chains()
                    .put(id, parent, flags, &arguments.numbers());
            }
            SLOT => memory.write_slot(arguments.byte(), &arguments.numbers()),
            POKE => memory.poke(arguments.byte(), arguments.byte(), &arguments.numbers()),
            ADVANCE => agent.waits.advance(arguments.number(), cause_of),
            HEADER.. => memory.replace(&arguments.numbers()),
        }
    }
    agent.finish(&memory)
}

impl Agent {
    fn read(&mut self, memory: &Memory, index: usize) {
        let Some(lane) = memory.ring().lane(index as u32) else {
            return;
        };
        let ((reader, thread), mut copy) = (&mut self.lanes[index], Vec::new());
        if reader.read_until(lane, lane.head(), &mut copy).is_err() {
            *reader = LaneReader::at_head(lane);
            return thread.gap();
        }
        assert!(copy.len() as u64 <= lane.capacity());
        let mut records = Records::new(&copy);
        let outcome = records.clone().visit(|record| {
            assert_eq!(records.next(), Some(Ok(*record)), "visiting is iterating");
            check_round_trip(record);
            thread.apply(record);
            self.waits.apply(record);
            self.found += 1;
        });
        assert_eq!(records.next(), outcome.err().map(Err));
        if outcome.is_err() {
            thread.gap();
        }
    }

    fn sample(&mut self, memory: &Memory, mut arguments: Arguments<'_>) {
        let thread = &self.lanes[usize::from(arguments.byte()) % memory::LANES].1;
        let (flags, frames) = (arguments.byte(), &arguments.numbers());
        let sample = Physical {
            frames,
            whole: flags & 1 == 0,
            guessed: flags & 2 != 0,
        };
        let ring = memory.ring();
        let stack = join(
            sample,
            &ring.trampolines(),
            Evidence::Records(thread),
            ring.chains(),
        );
        match stack.context {
            Context::Joined { .. } => self.found += 1,
            context => assert_eq!(stack, sample.unjoined(context)),
        }
        show(&stack);
    }

    fn finish(mut self, memory: &Memory) -> usize {
        let ring = memory.ring();
        ring.trampolines().is_distinct();
        assert!(ring.used_lanes().count() <= memory::MOST_LANES);
        let tasks = open_tasks(ring, [BEGAN, ENDED], |at, words| {
            memory.read_heap(at, words)
        });
        assert!(tasks.iter().all(|task| !task.leaves.is_empty()));
        self.found += tasks.len();
        self.waits.finish(ENDED, tasks, cause_of);
        self.waits
            .take_polls()
            .for_each(|(stack, _)| show_wait(stack, ring.chains()));
        self.waits
            .take_waits()
            .for_each(|(stack, _)| show_wait(stack, ring.chains()));
        self.found
    }
}

fn check_round_trip(record: &Record<'_>) {
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
    assert!(Records::new(&bytes).eq([Ok(*record)]));
}

fn trampolines() -> TrampolineTable {
    TrampolineTable::new(std::array::from_fn(|slot| {
        let start = TRAMPOLINE + slot as u64;
        start..start + 1
    }))
}

fn cause_of(stack: &WaitStack) -> Cause {
    [Cause::Unknown, Cause::Delay, Cause::Task, Cause::Channel][stack.spots.len() % 4]
}

fn show_wait(stack: &WaitStack, chains: ChainTable<'_>) {
    show(&stack.join(chains).map(|spot| {
        if let Spot::Label(id) = spot
            && let Some(entry) = chains.get(id)
        {
            Label::from_entry(&entry, &mut String::new());
        }
        spot.to_word()
    }));
}

fn show(stack: &LogicalStack) {
    let mut names = ByAddress([0; 2]);
    for show in [present, present_blocked, present_physical] {
        assert!(show(stack, &mut names).len() <= 2 * stack.steps.len() + 4);
    }
}

/// An address has up to two frames, whose roles its bits give.
struct ByAddress([u64; 2]);

impl Names for ByAddress {
    type Address = u64;
    type Frame = u64;

    fn frames(&mut self, address: u64, _: bool) -> &[u64] {
        self.0 = [address % 16, address / 16];
        &self.0[..1 + usize::from(address >= 16)]
    }

    fn role(&self, frame: u64) -> Role {
        use Role::*;
        [
            App, Library, Sdk, SdkCall, Executor, Scheduler, TaskPoll, BlockOn,
        ][frame as usize % 8]
    }

    fn same_function(&self, one: u64, other: u64) -> bool {
        one == other
    }
}
