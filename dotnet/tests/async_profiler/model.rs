//! A made-up runtime whose true callers are known. When its buffers are lost, late and out of
//! order, a sample may lose callers, but never gets a wrong one.

use std::collections::VecDeque;

use awaitscope_dotnet::async_profiler::{Joined, Message};
use awaitscope_stitch::{Context, Step};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::world::*;

const THREADS: usize = 3;
/// Between two steps. The records of one are a nanosecond apart.
const STEP: u64 = 10_000_000;

/// A chain of runtime-async methods. No method is in two.
#[derive(Clone)]
struct Chain {
    context: u64,
    /// From the one that runs, or is next.
    methods: Vec<String>,
    /// Those of its creators, leaf first.
    ancestors: Vec<String>,
    /// How many have run since it was resumed.
    done: usize,
}

#[derive(Default)]
struct Thread {
    running: Vec<Chain>,
    /// Records that it has not flushed, with the time of each step's last.
    unflushed: VecDeque<(u64, Vec<Raw>)>,
    must_reset: bool,
}

struct Runtime {
    world: World,
    threads: [Thread; THREADS],
    suspended: Vec<Chain>,
    contexts: u64,
    now: u64,
    /// For each sample, its callers and the method that runs, leaf first. Its leaf has its index.
    truths: Vec<Vec<String>>,
    joined: Vec<Joined<()>>,
}

impl Runtime {
    fn new() -> Self {
        let mut world = World::new();
        // Shows that returns are recorded.
        world.write(99, 1, &[RETURNED]);
        let thread = |_| Thread {
            must_reset: true,
            ..Thread::default()
        };
        Self {
            world,
            threads: std::array::from_fn(thread),
            suspended: Vec::new(),
            contexts: 0,
            now: SECOND,
            truths: Vec::new(),
            joined: Vec::new(),
        }
    }

    fn resume_record(&mut self, chain: &Chain) -> Raw {
        let (id, mut payload) = self.world.resume(chain.context, &chain.methods.join(" "));
        payload[1] = (chain.done % 32) as u8;
        (id, payload)
    }

    /// One change on a thread, with its records.
    fn change(&mut self, index: usize, choice: u8, size: usize) {
        let mut running = std::mem::take(&mut self.threads[index].running);
        let mut records = Vec::new();
        if std::mem::take(&mut self.threads[index].must_reset) {
            records.push(RESET);
            records.extend(running.iter().map(|chain| self.resume_record(chain)));
        }
        let may_nest = running.len() < 3 && !self.suspended.is_empty();
        match (running.last_mut(), choice % 8) {
            (None, 2..) | (_, 7) if may_nest => {
                let chain = self.suspended.swap_remove(size % self.suspended.len());
                let chain = Chain { done: 0, ..chain };
                records.push(self.resume_record(&chain));
                running.push(chain);
            }
            (creator @ None, _) | (creator, 0 | 1) => {
                self.contexts += 1;
                let (context, creator) = (self.contexts, creator.as_deref());
                records.push(create(creator.map_or(0, |it| it.context), context));
                let length = if size.is_multiple_of(8) {
                    70
                } else {
                    1 + size % 4
                };
                self.suspended.push(Chain {
                    context,
                    methods: (0..length).map(|it| format!("M{context}_{it}")).collect(),
                    ancestors: creator.map_or(Vec::new(), Chain::truth),
                    done: 0,
                });
            }
            (Some(_), 3) => {
                records.push(SUSPEND);
                self.suspended.extend(running.pop());
            }
            (Some(chain), choice) => {
                let ended = if choice == 4 {
                    1 + size % chain.methods.len()
                } else {
                    1
                };
                records.push(if choice == 4 {
                    (5, vec![ended as u8])
                } else {
                    RETURNED
                });
                records.extend((chain.done % 32 + ended >= 32).then_some(WRAPPED));
                chain.methods.drain(..ended);
                chain.done += ended;
                if chain.methods.is_empty() {
                    records.push(COMPLETE);
                    running.pop();
                }
            }
        }
        self.threads[index].running = running;
        self.threads[index].unflushed.push_back((self.now, records));
    }

    fn sample(&mut self, index: usize) {
        let running = &self.threads[index].running;
        let Some(innermost) = running.last() else {
            return;
        };
        let frames = |it: &Chain| format!("Loop {} Stub {} ", it.done % 32, it.methods[0]);
        let leaf = LEAVES + self.truths.len() as u64;
        let stack = format!("{}{leaf:#x}", String::from_iter(running.iter().map(frames)));
        self.truths.push(innermost.truth());
        self.world.sample(index as u64, self.now, &stack);
    }

    /// The thread's oldest records come, or are dropped. Then the agent has all threads reset.
    fn flush(&mut self, index: usize, count: usize, is_lost: bool) {
        let unflushed = &mut self.threads[index].unflushed;
        let flushed = Vec::from_iter(unflushed.drain(..count.min(unflushed.len())));
        if is_lost && !flushed.is_empty() {
            self.world.joiner.push_message(Message::Dropped(1));
            return self.threads.iter_mut().for_each(|it| it.must_reset = true);
        }
        for (time, records) in flushed {
            self.world.write(index as u64, time, &records);
        }
    }

    fn flush_all(&mut self) {
        (0..THREADS).for_each(|index| self.flush(index, usize::MAX, false));
        self.world.joiner.push_message(Message::Flushed(self.now));
    }

    fn play(&mut self, steps: &[(u8, u8, u8)], has_faults: bool) {
        for &(what, choice, size) in steps {
            let (index, size) = (usize::from(what) % THREADS, usize::from(size));
            self.now += STEP;
            match (what / 4, choice) {
                (..32, _) => self.change(index, choice, size),
                (32..52, _) => self.sample(index),
                (52..62, _) => self.flush(index, size % 16, has_faults && choice < 16),
                (_, ..32) => self.flush_all(),
                // So long that samples give up waiting for records.
                (_, 32..48) if has_faults => self.now += 30 * SECOND,
                _ => {}
            }
            self.world
                .joiner
                .advance(self.now, |it| self.joined.push(it));
        }
        self.flush_all();
        self.world.joiner.finish(|it| self.joined.push(it));
        assert_eq!(self.joined.len(), self.truths.len());
    }

    /// Panics on a wrong caller. Returns whether all are there.
    fn judge(&self, joined: &Joined<()>) -> bool {
        let Context::Joined { partial } = joined.stack.context else {
            assert!(joined.reason.is_some(), "a loss is not counted");
            return false;
        };
        let Some((Step::Call(leaf), steps)) = joined.stack.steps.split_last() else {
            panic!("{joined:?} has no leaf");
        };
        let truth = &self.truths[(leaf.address - LEAVES) as usize];
        let callers = steps.iter().rev().filter_map(|step| match step {
            Step::Call(frame) | Step::Waiting(frame) => Some(&frame.code.as_ref().unwrap().name),
            _ => None,
        });
        let callers = Vec::from_iter(callers.cloned());
        let is_whole = callers == *truth;
        let admits_more = partial || joined.stack.truncated;
        assert!(
            is_whole || admits_more && truth.starts_with(&callers),
            "{callers:?} is not {truth:?}"
        );
        is_whole
    }
}

/// Above all methods.
const LEAVES: u64 = 1 << 40;

impl Chain {
    fn truth(&self) -> Vec<String> {
        [&self.methods[..], &self.ancestors].concat()
    }
}

/// How many samples have all their callers, and how many there are.
fn play(cases: u32, has_faults: bool) -> (usize, usize) {
    let seed = std::env::var("AWAITSCOPE_TEST_SEED").map_or(1, |it| it.parse().unwrap());
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let counts = std::cell::Cell::new((0, 0));
    let outcome = TestRunner::new(config).run(
        &prop::collection::vec(any::<(u8, u8, u8)>(), 0..400),
        |steps| {
            let mut runtime = Runtime::new();
            runtime.play(&steps, has_faults);
            let whole = runtime.joined.iter().filter(|it| runtime.judge(it)).count();
            let (wholes, all) = counts.get();
            counts.set((wholes + whole, all + runtime.joined.len()));
            Ok(())
        },
    );
    outcome.unwrap();
    println!("{:?}", counts.get());
    counts.get()
}

#[test]
fn in_any_order_of_threads_every_sample_gets_its_true_callers() {
    let (whole, all) = play(40, false);
    assert!(all > 1000 && whole == all, "{whole} of {all}");
}

#[test]
fn under_loss_and_delay_a_sample_gets_its_true_callers_or_admits_to_lack_some() {
    let (whole, all) = play(150, true);
    assert!((all / 4..all * 9 / 10).contains(&whole), "{whole} of {all}");
}
