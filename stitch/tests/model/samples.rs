//! A sampler and an agent around the model app, with real lanes and a real chain table between them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use awaitscope_protocol::{
    ChainId, Control, Geometry, HeapRing, Keywords, LaneReader, MAX_CHAIN_FRAMES, Records, Ring,
    TrampolineTable,
};
use awaitscope_stitch::{
    Context, Evidence, LogicalStack, Loss, Physical, Snapshot, Step, ThreadState, join,
};

use crate::Dice;
use crate::app::{App, TRAMPOLINE, Thread};

const THREADS: usize = 3;
const STEPS: usize = 1500;

/// What the sampler notes beside a stack.
enum Seen {
    Lane {
        index: u32,
        head: u64,
    },
    Dispatcher {
        depth: u32,
        origin: ChainId,
        chain: Vec<u64>,
        cut: bool,
    },
    Idle,
}

struct Sample {
    frames: Vec<u64>,
    whole: bool,
    guessed: bool,
    seen: Seen,
    truth: Option<Vec<Step<u64>>>,
}

impl Sample {
    fn take(thread: &Thread<'_>, lease: Control, faults: usize, dice: &mut Dice) -> Self {
        let (mut frames, truth) = (thread.physical_stack(), thread.true_stack());
        // A walk by frame pointers can step over any frame but the leaf.
        let guessed = dice.once_in(faults / 8);
        while guessed && frames.len() > 1 && dice.once_in(2) {
            frames.remove(1 + dice.below(frames.len() - 1));
        }
        let whole = !dice.once_in(faults / 8);
        if !whole {
            frames.truncate(1 + dice.below(frames.len()));
        }
        let seen = match thread.dispatchers.last() {
            _ if thread.lane.control().synced.load(Relaxed) == lease.0 => Seen::Lane {
                index: thread.lane.index(),
                head: thread.lane.head(),
            },
            Some(top) => Seen::Dispatcher {
                depth: top.depth,
                origin: top.origin.id,
                chain: top
                    .chain
                    .iter()
                    .take(MAX_CHAIN_FRAMES)
                    .map(|it| it.address)
                    .collect(),
                cut: top.chain.len() > MAX_CHAIN_FRAMES,
            },
            None => Seen::Idle,
        };
        Self {
            frames,
            whole,
            guessed,
            seen,
            truth,
        }
    }

    fn physical(&self) -> Physical<'_> {
        Physical {
            frames: &self.frames,
            whole: self.whole,
            guessed: self.guessed,
        }
    }
}

struct Agent<'a> {
    ring: Ring<'a>,
    lease: Control,
    lanes: [(LaneReader, ThreadState); THREADS],
}

impl<'a> Agent<'a> {
    fn attach(ring: Ring<'a>) -> Self {
        let reader = |index| LaneReader::at_head(ring.lane(index as u32).unwrap());
        let lanes = std::array::from_fn(|index| (reader(index), ThreadState::default()));
        Self {
            ring,
            lease: ring.lease(Keywords::DISPATCH),
            lanes,
        }
    }

    /// `None` if it has read past `head` already. What `is_lost` is read and thrown away.
    fn read(&mut self, index: u32, head: u64, is_lost: bool) -> Option<&ThreadState> {
        let ((reader, thread), mut bytes) = (&mut self.lanes[index as usize], Vec::new());
        reader
            .read_until(self.ring.lane(index)?, head, &mut bytes)
            .ok()?;
        match is_lost {
            true => thread.gap(),
            false => Records::new(&bytes)
                .visit(|record| thread.apply(record))
                .unwrap(),
        }
        Some(thread)
    }

    fn join(&mut self, sample: &Sample, is_lost: bool) -> LogicalStack {
        let (trampolines, chains) = (self.ring.trampolines(), self.ring.chains());
        let evidence = match sample.seen {
            Seen::Lane { index, head } => (self.read(index, head, is_lost))
                .map_or(Evidence::Missing(Loss::NoRecords), Evidence::Records),
            Seen::Dispatcher {
                depth,
                origin,
                ref chain,
                cut,
            } => Evidence::Snapshot(Snapshot {
                depth,
                origin,
                frames: chain,
                cut,
            }),
            Seen::Idle => Evidence::Missing(Loss::DepthMismatch),
        };
        join(sample.physical(), &trampolines, evidence, chains)
    }
}

/// Panics on a wrong stack. Returns how it went for a sample that ran inside a trampoline.
fn judge(sample: &Sample, stack: &LogicalStack, run: u64) -> Option<&'static str> {
    let Context::Joined { .. } = stack.context else {
        assert_eq!(
            *stack,
            sample.physical().unjoined(stack.context),
            "run {run}"
        );
        let shows_trampoline = sample
            .frames
            .iter()
            .any(|it| (TRAMPOLINE..0x1000).contains(it));
        return sample.truth.as_ref().map(|_| match stack.context {
            Context::Lost(loss) => loss.name(),
            Context::None if !shows_trampoline => "unseen",
            context => panic!("run {run}: a loss counts as {context:?}"),
        });
    };
    let truth = sample.truth.as_deref().unwrap_or_default();
    let is_true =
        truth.ends_with(&stack.steps) && stack.truncated == (stack.steps.len() < truth.len());
    assert!(is_true, "run {run}: {stack:?} is not {truth:?}");
    Some(if stack.truncated {
        "truncated"
    } else {
        "joined"
    })
}

/// Each kind of fault comes once in about `faults` chances.
fn play(run: u64, mut dice: Dice, faults: usize, outcomes: &mut BTreeMap<&str, u32>) {
    let memory = HeapRing::new(Geometry::parse(&small_header(), u64::MAX).unwrap());
    let ring = memory.ring();
    let range = |slot| TRAMPOLINE + slot as u64..TRAMPOLINE + slot as u64 + 1;
    ring.initialize(&TrampolineTable::new(std::array::from_fn(range)));
    let (mut app, mut agent) = (App::new(ring, faults), Agent::attach(ring));
    let mut threads: [_; THREADS] = std::array::from_fn(|_| app.start_thread());
    let mut on_their_way = VecDeque::new();
    for _ in 0..STEPS {
        let thread = &mut threads[dice.below(THREADS)];
        app.step(thread, &mut dice);
        if dice.once_in(2) {
            on_their_way.push_back(Sample::take(thread, agent.lease, faults, &mut dice));
        }
        if dice.once_in(faults / 8) && !on_their_way.is_empty() {
            let last = on_their_way.len() - 1;
            on_their_way.swap(dice.below(last + 1), last);
        }
        if dice.once_in(faults) {
            // It runs ahead of samples that are late.
            agent.read(thread.lane.index(), thread.lane.head(), false);
        }
        if dice.once_in(4 * faults) {
            ring.end_lease(agent.lease);
            threads.iter_mut().for_each(|it| app.step(it, &mut dice));
            agent = Agent::attach(ring);
        }
        while dice.once_in(3)
            && let Some(sample) = on_their_way.pop_front()
        {
            let stack = agent.join(&sample, dice.once_in(faults));
            if let Some(outcome) = judge(&sample, &stack, run) {
                *outcomes.entry(outcome).or_default() += 1;
            }
        }
    }
}

/// A lane for each thread, and no task table.
fn small_header() -> Vec<u8> {
    let sizes = [1, THREADS as u32, 1 << 16, 1 << 16].map(u32::to_le_bytes);
    [b"AWSCRING", sizes.as_flattened()].concat()
}

fn outcomes(runs: u64, faults: impl Fn(u64) -> usize) -> BTreeMap<&'static str, u32> {
    let mut outcomes = BTreeMap::new();
    Dice::for_runs(runs).for_each(|(run, dice)| play(run, dice, faults(run), &mut outcomes));
    println!("{outcomes:?}");
    outcomes
}

#[test]
fn without_faults_every_sample_gets_its_true_callers() {
    let outcomes = outcomes(60, |_| 0);
    assert!(outcomes.keys().eq(&["joined", "truncated"]));
    assert!(outcomes["joined"] > 20_000);
}

#[test]
fn under_loss_delay_and_reordering_a_sample_gets_its_true_callers_or_none() {
    let outcomes = outcomes(300, |run| [16, 64, 256][run as usize % 3]);
    assert!(outcomes["joined"] > outcomes.values().sum::<u32>() / 3);
    for loss in [Loss::NoRecords, Loss::DepthMismatch, Loss::NoSpawner] {
        assert!(outcomes[loss.name()] > 1000, "{loss:?} is hardly tried");
    }
}
