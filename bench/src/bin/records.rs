//! Reads records from a lane and follows them, as the agent does.
//!
//! Each line of input names a kind of records. The answer is the CPU time for one, in nanoseconds.

#[path = "../clock.rs"]
mod clock;

use std::hint::black_box;

use awaitscope_protocol::{
    Batch, Callstack, ChainFlags, ChainId, Frame, Geometry, HeapRing, LaneReader, LaneWriter,
    OffTime, Record, Records, Resume, Ring, Spot, Stretch, TaskId, TrampolineTable,
};
use awaitscope_stitch::{Cause, Context, Evidence, Physical, ThreadState, Waits, join};

use self::clock::cpu_nanoseconds;

const RECORDS: u64 = 2_000_000;
const STEPS_PER_SAMPLE: u64 = 500;
const CODE: u64 = 0x5555_5560_0000;
const TRAMPOLINES: u64 = 0x5555_5550_0000;
const ORIGINS: u64 = 64;
const SPAWNER_FRAMES: usize = 10;
const WAITING_TASKS: u64 = 1000;

/// Numbers of changing lengths keep the branch predictor from learning the stream.
fn scattered(step: u64, below: u64) -> u64 {
    let mixed = step.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) % below
}

fn origin(number: u64) -> ChainId {
    ChainId(ChainId::FIRST.0 + number as u32 * (SPAWNER_FRAMES as u32 + 1))
}

/// Ends the thread's dispatcher, and starts one with `FRAMES` continuations.
fn next_dispatcher<const FRAMES: usize>(batch: &mut Batch<'_>, step: u64) {
    let number = scattered(step, ORIGINS);
    let frames: [Frame; FRAMES] = std::array::from_fn(|at| Frame {
        address: CODE + scattered(number * 100 + at as u64, 1 << 20),
        state: at as i32 % 3,
    });
    batch.push(&match step {
        0 => Record::Reset,
        _ => Record::SuspendContext,
    });
    batch.push(&Record::ResumeCallstack(Resume {
        depth: 0,
        origin: origin(number),
        slot: 0,
        cut: false,
        callstack: Callstack::new(&frames),
    }));
}

fn time_of(step: u64) -> u64 {
    1_000_000_000_000 + step * 2000
}

/// One of the tasks has waited, three marked functions deep.
fn next_wait(batch: &mut Batch<'_>, step: u64) {
    let task = step % WAITING_TASKS;
    let frames = [scattered(step, 4), 4, 5].map(|it| Spot::Label(origin(it)).to_frame());
    let stretch = Stretch {
        task: TaskId::first(task as u32),
        end: time_of(step),
        origin: origin(task % ORIGINS),
        cut: false,
        callstack: Callstack::new(&frames),
    };
    let (waiting, runnable) = (scattered(step, 1_000_000), scattered(step, 50_000));
    batch.push(&Record::Waited(stretch, OffTime { waiting, runnable }));
}

/// Fills a lane and reads it, in turns. Only the reading is timed.
fn measure(ring: Ring<'_>, write: fn(&mut Batch<'_>, u64), mut waits: Option<Waits>) -> f64 {
    let lane = ring.lane(0).unwrap();
    let trampolines = ring.trampolines();
    let mut frames = Vec::from_iter((0..40).map(|frame| CODE + frame * 64));
    frames[20] = TRAMPOLINES;
    let sample = Physical {
        frames: &frames,
        whole: true,
        guessed: false,
    };
    let (mut reader, mut thread) = (LaneReader::at_head(lane), ThreadState::default());
    let (mut copy, mut steps, mut records, mut spent) = (Vec::new(), 0, 0, 0.0);
    while records < RECORDS {
        let mut heads = Vec::new();
        while lane.free() > lane.capacity() / 2 {
            assert!(LaneWriter::write(lane, |batch| {
                (steps..steps + STEPS_PER_SAMPLE).for_each(|step| write(batch, step));
            }));
            steps += STEPS_PER_SAMPLE;
            heads.push(lane.head());
        }
        let start = cpu_nanoseconds();
        for head in heads {
            reader.read_until(lane, head, &mut copy).unwrap();
            let sound = Records::new(&copy).visit(
                #[inline(always)]
                |record| {
                    thread.apply(record);
                    if let Some(waits) = &mut waits {
                        waits.apply(record);
                    }
                    records += 1;
                },
            );
            sound.unwrap();
            if waits.is_none() {
                let evidence = Evidence::Records(&thread);
                let stack = black_box(join(sample, &trampolines, evidence, ring.chains()));
                assert!(matches!(stack.context, Context::Joined { .. }));
            }
        }
        if let Some(waits) = &mut waits {
            waits.advance(time_of(steps), |_| Cause::Unknown);
        }
        spent += cpu_nanoseconds() - start;
    }
    if let Some(mut waits) = waits {
        let start = cpu_nanoseconds();
        waits.finish(time_of(steps), Vec::new(), |_| Cause::Unknown);
        let waited: u64 = waits.take_waits().map(|(_, time)| time.waiting).sum();
        spent += cpu_nanoseconds() - start;
        let written: u64 = (0..steps).map(|step| scattered(step, 1_000_000)).sum();
        assert_eq!(waited, written);
    }
    spent / records as f64
}

fn main() {
    let memory = HeapRing::new(Geometry::SMALL);
    let ring = memory.ring();
    let range = |slot| TRAMPOLINES + slot as u64 * 16..TRAMPOLINES + slot as u64 * 16 + 13;
    ring.initialize(&TrampolineTable::new(std::array::from_fn(range)));
    for number in 0..ORIGINS {
        let (flags, frames) = (ChainFlags::default(), [CODE + number; SPAWNER_FRAMES]);
        assert!((ring.chains()).put(origin(number), ChainId::NONE, flags, &frames));
    }
    println!("ready");
    for kind in std::io::stdin().lines().map(Result::unwrap) {
        let nanoseconds = match kind.as_str() {
            "polls" => measure(ring, next_dispatcher::<0>, None),
            "chains" => measure(ring, next_dispatcher::<8>, None),
            "waits" => measure(ring, next_wait, Some(Waits::new(0))),
            _ => panic!("there are no records of kind {kind}"),
        };
        println!("{nanoseconds}");
    }
}
