//! A producer as `docs/ring.md` has it, which also knows the true stack of each thread.

use std::sync::atomic::Ordering::Relaxed;

use awaitscope_protocol::{
    Batch, Callstack, ChainFlags, ChainId, ChainTable, Frame, Lane, LaneWriter, MAX_CHAIN_FRAMES,
    MAX_RECORD_FRAMES, Record, Resume, Ring, TRAMPOLINES,
};
use awaitscope_stitch::Step;

use crate::Dice;

/// The address of slot 0's trampoline. All other code lies above the last one.
pub const TRAMPOLINE: u64 = 0x100;
const ROOT: u64 = 1;
const MOST_NESTED: usize = 5;

/// A spawner, as the chain table has it and as it truly was.
#[derive(Clone, Default)]
pub struct Origin {
    pub id: ChainId,
    steps: Vec<Step<u64>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Before,
    /// In the trampoline, and then in this function.
    Inside(u64),
    After,
}

pub struct Dispatcher {
    pub depth: u32,
    pub origin: Origin,
    /// From the continuation that runs or is next. A polled task has none.
    pub chain: Vec<Frame>,
    slot: usize,
    phase: Phase,
    /// How many of `chain` its records have told of.
    described: usize,
}

pub struct Thread<'a> {
    id: u32,
    pub lane: Lane<'a>,
    pub dispatchers: Vec<Dispatcher>,
}

/// What the threads share.
pub struct App<'a> {
    ring: Ring<'a>,
    /// Each write fails, and so on, once in so many times.
    faults: usize,
    origins: Vec<Origin>,
    /// Entries of the chain table that the agent cannot see yet.
    unpublished: Vec<(ChainId, ChainId, Vec<u64>)>,
    next_entry: ChainId,
    /// No two functions have one address, so a wrong caller cannot pass for the right one.
    last_address: u64,
    last_thread: u32,
}

impl<'a> App<'a> {
    pub fn new(ring: Ring<'a>, faults: usize) -> Self {
        Self {
            ring,
            faults,
            origins: vec![Origin::default()],
            unpublished: Vec::new(),
            next_entry: ChainId::FIRST,
            last_address: 0x1000,
            last_thread: 0,
        }
    }

    pub fn start_thread(&mut self) -> Thread<'a> {
        self.last_thread += 1;
        let (id, dispatchers) = (self.last_thread, Vec::new());
        Thread {
            id,
            lane: self.ring.claim_lane(id).unwrap(),
            dispatchers,
        }
    }

    /// Lets `thread` make one change.
    pub fn step(&mut self, thread: &mut Thread<'a>, dice: &mut Dice) {
        if !dice.once_in(self.faults / 8) {
            for (id, parent, addresses) in self.unpublished.drain(..) {
                assert!(
                    self.ring
                        .chains()
                        .put(id, parent, ChainFlags::default(), &addresses)
                );
            }
        }
        let top = thread
            .dispatchers
            .last()
            .map(|it| (it.phase, it.chain.len()));
        match (top, dice.below(16)) {
            (None, 0) => {
                self.ring.release_lane(thread.id, thread.lane);
                *thread = self.start_thread();
            }
            (None, _) | (Some((Phase::Inside(_), _)), 0..3) | (_, 0) => self.resume(thread, dice),
            (Some((Phase::Before, _)), _) => thread.top().phase = Phase::Inside(self.address()),
            (Some((Phase::Inside(_), _)), 3..5) => self.spawn(thread, dice),
            (Some((Phase::Inside(_), _)), _) => thread.top().phase = Phase::After,
            (Some((Phase::After, 1..)), 1..3) => self.call(thread, dice),
            (Some((Phase::After, length @ 2..)), 3..5) => {
                let unwound = dice.below(length - 1);
                self.go_on(thread, unwound, dice);
            }
            (Some((Phase::After, 2..)), 5..13) => self.go_on(thread, 0, dice),
            (Some((Phase::After, _)), choice) => {
                let record = [Record::SuspendContext, Record::CompleteContext][choice % 2];
                self.write(thread, dice, |batch| batch.push(&record));
                thread.dispatchers.pop();
            }
        }
    }

    fn address(&mut self) -> u64 {
        self.last_address += 1;
        self.last_address
    }

    fn frame(&mut self) -> Frame {
        Frame {
            address: self.address(),
            state: 0,
        }
    }

    fn resume(&mut self, thread: &mut Thread<'a>, dice: &mut Dice) {
        if thread.dispatchers.len() == MOST_NESTED {
            return;
        }
        let length = match dice.below(64) {
            0 => MAX_CHAIN_FRAMES - 2 + dice.below(100),
            1..12 => dice.below(300),
            12..32 => 0,
            _ => 1 + dice.below(5),
        };
        let new = Dispatcher {
            depth: thread.running().count() as u32,
            origin: self.origins[dice.below(self.origins.len())].clone(),
            chain: (0..length).map(|_| self.frame()).collect(),
            slot: if length > 0 {
                dice.below(TRAMPOLINES)
            } else {
                0
            },
            phase: Phase::Before,
            described: length.min(MAX_CHAIN_FRAMES),
        };
        self.write(thread, dice, |batch| new.describe(batch));
        thread.dispatchers.push(new);
    }

    fn spawn(&mut self, thread: &mut Thread<'a>, dice: &mut Dice) {
        let spawner = thread.top();
        let callers = spawner.chain.iter().take(3).map(|frame| frame.address);
        let addresses = Vec::from_iter([self.address()].into_iter().chain(callers));
        let own = addresses
            .iter()
            .rev()
            .copied()
            .map(Step::Call)
            .chain([Step::Spawn]);
        let steps = spawner.origin.steps.iter().copied().chain(own).collect();
        let is_refused = dice.once_in(self.faults);
        let id = if is_refused {
            ChainId::LOST
        } else {
            self.next_entry
        };
        if !is_refused {
            self.next_entry.0 += ChainTable::words_for(&addresses) as u32;
            self.unpublished.push((id, spawner.origin.id, addresses));
        }
        self.origins.push(Origin { id, steps });
    }

    /// The continuation that has run waits for a new one.
    fn call(&mut self, thread: &mut Thread<'a>, dice: &mut Dice) {
        let (new, slot) = ([self.frame(), self.frame()], thread.top().slot as u8);
        let callstack = Callstack::new(&new);
        self.write(thread, dice, |batch| {
            batch.push(&Record::Called { slot, callstack })
        });
        let top = thread.top();
        top.chain.splice(..1, new);
        top.described = MAX_CHAIN_FRAMES.min(top.described + 1);
        (top.slot, top.phase) = (0, Phase::Before);
    }

    /// To the next continuation but those that an exception has `unwound`.
    fn go_on(&mut self, thread: &mut Thread<'a>, unwound: usize, dice: &mut Dice) {
        let slot = thread.top().slot + 1 + unwound;
        let (frames, times) = (unwound as u32, (slot / TRAMPOLINES) as u32);
        if frames > 0 || times > 0 {
            self.write(thread, dice, |batch| {
                (frames > 0).then(|| batch.push(&Record::Unwound { frames }));
                (times > 0).then(|| batch.push(&Record::Wrapped { times }));
            });
        }
        let top = thread.top();
        top.chain.drain(..=unwound);
        top.described = top.described.saturating_sub(1 + unwound);
        (top.slot, top.phase) = (slot % TRAMPOLINES, Phase::Before);
        if top.described == 0 {
            thread.lane.control().synced.store(0, Relaxed);
            self.write(thread, dice, |_| {});
        }
    }

    /// Records a change before it is made, after a sync point if one is due.
    fn write(&self, thread: &mut Thread<'a>, dice: &mut Dice, change: impl Fn(&mut Batch<'_>)) {
        let (control, synced) = (
            self.ring.header().control.load(Relaxed),
            &thread.lane.control().synced,
        );
        if control == 0 || dice.once_in(self.faults) {
            return synced.store(0, Relaxed);
        }
        let is_due = synced.load(Relaxed) != control;
        let fill = |batch: &mut Batch<'_>| {
            if is_due {
                batch.push(&Record::Reset);
                thread.dispatchers.iter().for_each(|it| it.describe(batch));
            }
            change(batch);
        };
        if dice.once_in(self.faults) {
            LaneWriter::discard(thread.lane, fill);
        } else if LaneWriter::write(thread.lane, fill) && is_due {
            synced.store(control, Relaxed);
            for dispatcher in &mut thread.dispatchers {
                dispatcher.described = dispatcher.chain.len().min(MAX_CHAIN_FRAMES);
            }
        }
    }
}

impl Dispatcher {
    fn describe(&self, batch: &mut Batch<'_>) {
        let mut parts =
            self.chain[..self.chain.len().min(MAX_CHAIN_FRAMES)].chunks(MAX_RECORD_FRAMES);
        batch.push(&Record::ResumeCallstack(Resume {
            depth: self.depth,
            origin: self.origin.id,
            slot: self.slot as u8,
            cut: self.chain.len() > MAX_CHAIN_FRAMES,
            callstack: Callstack::new(parts.next().unwrap_or_default()),
        }));
        parts.for_each(|more| batch.push(&Record::AppendCallstack(Callstack::new(more))));
    }
}

impl Thread<'_> {
    fn top(&mut self) -> &mut Dispatcher {
        self.dispatchers.last_mut().unwrap()
    }

    /// The dispatchers that are in a trampoline, innermost first, each with the function in it.
    fn running(&self) -> impl Iterator<Item = (&Dispatcher, u64)> {
        self.dispatchers
            .iter()
            .rev()
            .filter_map(|it| match it.phase {
                Phase::Inside(function) => Some((it, function)),
                _ => None,
            })
    }

    /// Leaf first.
    pub fn physical_stack(&self) -> Vec<u64> {
        let frames = self
            .running()
            .flat_map(|(it, function)| [function, TRAMPOLINE + it.slot as u64]);
        frames.chain([ROOT]).collect()
    }

    /// Root first. `None` outside all trampolines.
    pub fn true_stack(&self) -> Option<Vec<Step<u64>>> {
        let (running, function) = self.running().next()?;
        let mut steps = running.origin.steps.clone();
        if let Some((resumed, waiting)) = running.chain.split_first() {
            steps.extend(waiting.iter().rev().map(|it| Step::Waiting(it.address)));
            steps.push(Step::Resumed(resumed.address));
        }
        steps.push(Step::Call(function));
        Some(steps)
    }
}
