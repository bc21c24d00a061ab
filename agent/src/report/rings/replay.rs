//! Plays the rings of one file of events forward, a tick ahead of the samples.

use awaitscope_proc::ClockOffset;
use awaitscope_protocol::TrampolineTable;
use awaitscope_protocol::layout::MAX_LANES;
use awaitscope_stitch::{Context, Evidence, LogicalStack, Loss, Physical, ThreadState, join};
use rustc_hash::FxHashMap;

use super::chains::Chains;
use super::lane::Lane;
use crate::events::SavedEvents;
use crate::events::format::Tick;

/// Of all rings together: 256 MiB.
const MOST_CHAIN_WORDS: usize = 32 << 20;
const MOST_LANES: usize = 1 << 18;
/// Each exec brings new ones, and each sample looks at all.
const MOST_RINGS_OF_A_PID: usize = 64;
/// A lane holds 16 MiB at most, and only its last tick can lie ahead of the samples.
const MOST_UNPLAYED_BYTES: usize = 32 << 20;

struct Ring {
    program: u32,
    clock: ClockOffset,
    has_own_ids: bool,
    trampolines: TrampolineTable,
    chains: Chains,
    lanes: FxHashMap<u32, Lane>,
    /// Where each thread was last seen, by its own id.
    lane_of: FxHashMap<u32, u32>,
}

pub struct Replay<'a> {
    ticks: Box<dyn Iterator<Item = Tick> + 'a>,
    /// The time of the last tick that was taken.
    time: u64,
    rings: FxHashMap<u32, Ring>,
    /// The newest first.
    by_pid: FxHashMap<u32, Vec<u32>>,
    /// By program and by the id that perf sees.
    own_ids: FxHashMap<(u32, u32), u32>,
    chain_room: usize,
    lanes: usize,
}

impl<'a> Replay<'a> {
    /// Rings are known from the start, so that a sample from before theirs admits its loss.
    pub fn new(events: &SavedEvents<'a>) -> Self {
        let (mut rings, mut by_pid) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        for (&number, (program, trampolines)) in events.rings.iter().rev() {
            let Some(program) = events.programs.get(program) else {
                continue;
            };
            let of_process: &mut Vec<_> = by_pid.entry(program.pid).or_default();
            if of_process.len() == MOST_RINGS_OF_A_PID {
                continue;
            }
            of_process.push(number);
            let ring = Ring {
                program: program.number,
                clock: ClockOffset(program.clock_offset),
                has_own_ids: program.has_own_ids,
                trampolines: trampolines.clone(),
                chains: Chains::default(),
                lanes: FxHashMap::default(),
                lane_of: FxHashMap::default(),
            };
            rings.insert(number, ring);
        }
        Self {
            ticks: Box::new(events.ticks()),
            time: 0,
            rings,
            by_pid,
            own_ids: FxHashMap::default(),
            chain_room: MOST_CHAIN_WORDS,
            lanes: 0,
        }
    }

    /// `None` if the process has no ring. Samples come in the order of time.
    pub fn join(
        &mut self,
        (pid, thread): (u32, u32),
        time: u64,
        sample: Physical<'_>,
    ) -> Option<LogicalStack> {
        self.by_pid.get(&pid)?;
        while self.time < time
            && let Some(tick) = self.ticks.next()
        {
            self.take(tick, time);
        }
        // Of several copies of the SDK, the one that runs the innermost task counts. An idle
        // one can name the same trampolines.
        let numbers = &self.by_pid[&pid];
        let runs = |ring: &Ring, address| ring.trampolines.slot_of(address).is_some();
        let mut frames = sample.frames.iter().copied();
        let innermost = frames.find(|&at| numbers.iter().any(|it| runs(&self.rings[it], at)));
        let mut unknown = sample.unjoined(match innermost {
            Some(_) => Context::Lost(Loss::NoRecords),
            None => Context::None,
        });
        for number in numbers {
            let ring = self.rings.get_mut(number)?;
            let own = match ring.has_own_ids {
                true => self.own_ids.get(&(ring.program, thread)).copied(),
                false => Some(thread),
            };
            let Some(own) = own.filter(|_| innermost.is_none_or(|at| runs(ring, at))) else {
                continue;
            };
            match ring.join(own, time, self.time >= time, sample) {
                Some(stack) if innermost.is_some() => return Some(stack),
                Some(stack) if stack.context != Context::None => unknown = stack,
                _ => {}
            }
        }
        Some(unknown)
    }

    /// No sample that is still to come is older than `time`.
    fn take(&mut self, tick: Tick, time: u64) {
        self.time = tick.time;
        if self.own_ids.len() > MOST_LANES {
            self.own_ids.clear();
        }
        let threads = tick.threads.iter();
        (self.own_ids).extend(threads.map(|it| ((it.program, it.seen), it.own)));
        for chain in &tick.chains {
            if let Some(ring) = self.rings.get_mut(&chain.ring) {
                ring.chains.add(chain, &mut self.chain_room);
            }
        }
        for news in tick.lanes.iter().filter(|it| it.lane < MAX_LANES) {
            let Some(ring) = self.rings.get_mut(&news.ring) else {
                continue;
            };
            if !ring.lanes.contains_key(&news.lane) {
                if self.lanes == MOST_LANES {
                    continue;
                }
                self.lanes += 1;
            }
            let lane = ring.lanes.entry(news.lane).or_default();
            lane.push(&news.records, news.is_synced);
            lane.play(ring.clock.to_process(time), &ring.chains);
            if lane.unplayed_bytes() > MOST_UNPLAYED_BYTES {
                *lane = Lane::default();
            }
        }
    }
}

impl Ring {
    /// `None` if the state of `thread` at `time` is unknown.
    fn join(
        &mut self,
        thread: u32,
        time: u64,
        is_covered: bool,
        sample: Physical<'_>,
    ) -> Option<LogicalStack> {
        let time = self.clock.to_process(time);
        let last = self.lane_of.get(&thread);
        if let Some(lane) = last.and_then(|number| self.lanes.get_mut(number)) {
            lane.play(time, &self.chains);
        }
        if self.state(thread, time, is_covered).is_none() {
            // It may have taken a lane since.
            self.lane_of.clear();
            for (&number, lane) in &mut self.lanes {
                lane.play(time, &self.chains);
                let owner = lane
                    .owner
                    .filter(|_| lane.state(time, is_covered).is_some());
                self.lane_of.extend(owner.map(|owner| (owner, number)));
            }
        }
        let evidence = Evidence::Records(self.state(thread, time, is_covered)?);
        Some(join(
            sample,
            &self.trampolines,
            evidence,
            self.chains.table(),
        ))
    }

    fn state(&self, thread: u32, time: u64, is_covered: bool) -> Option<&ThreadState> {
        let lane = self.lanes.get(self.lane_of.get(&thread)?)?;
        (lane.state(time, is_covered)).filter(|_| lane.owner == Some(thread))
    }
}

#[cfg(test)]
mod tests {
    use awaitscope_protocol::{Callstack, ChainId, Keywords, Record, Resume};
    use awaitscope_stitch::Step;
    use prost::Message;

    use super::*;
    use crate::events::format::{Chain, LaneNews, Program, RingStart};
    use crate::saved::container::{Kind, write_all};

    const THREAD: (u32, u32) = (7, 8);
    const SAMPLE: Physical<'_> = Physical {
        frames: &[1, 0x1000, 2],
        whole: true,
        guessed: false,
    };

    /// The thread polls a task from 10 on, and is last looked at at 30.
    fn block() -> Vec<u8> {
        let (thread, keywords) = (THREAD.1, Keywords::TIME);
        let resume = Record::ResumeCallstack(Resume {
            depth: 0,
            origin: ChainId(u32::MAX),
            slot: 0,
            cut: false,
            callstack: Callstack::EMPTY,
        });
        let (mut records, time) = (Vec::new(), Record::Time { nanoseconds: 10 });
        for record in [
            Record::Reset,
            Record::Metadata { thread, keywords },
            time,
            resume,
        ] {
            record.encode(&mut records);
        }
        let first = Tick {
            time: 20,
            programs: vec![Program {
                pid: THREAD.0,
                ..Program::default()
            }],
            rings: vec![RingStart {
                trampolines: (0x1000..0x1040).collect(),
                ..RingStart::default()
            }],
            chains: vec![Chain {
                id: u32::MAX,
                addresses: vec![9],
                ..Chain::default()
            }],
            lanes: vec![LaneNews {
                records,
                is_synced: true,
                ..LaneNews::default()
            }],
            ..Tick::default()
        };
        let last = Tick {
            time: 30,
            ..Tick::default()
        };
        [first, last]
            .map(|it| it.encode_length_delimited_to_vec())
            .concat()
    }

    fn joined(block: Vec<u8>) -> Option<[Option<LogicalStack>; 3]> {
        let mut file = Vec::new();
        write_all(Kind::Events, [block], &mut file).unwrap();
        let mut replay = Replay::new(&SavedEvents::open(String::new(), &file).ok()?);
        Some([5, 25, 35].map(|time| replay.join(THREAD, time, SAMPLE)))
    }

    #[test]
    fn a_thread_is_known_from_its_first_record_to_the_last_tick() {
        let [before, during, after] = joined(block()).unwrap().map(Option::unwrap);
        assert_eq!(during.steps, [Step::Call(9), Step::Spawn, Step::Call(1)]);
        assert_eq!(
            [before.context, after.context],
            [Context::Lost(Loss::NoRecords); 2]
        );
    }

    #[test]
    fn whatever_the_file_says_a_sample_keeps_its_leaf() {
        for (at, byte) in (0..block().len()).flat_map(|at| [0, 0x7f, 0xff].map(|it| (at, it))) {
            let mut block = block();
            block[at] = byte;
            for stack in joined(block).into_iter().flatten().flatten() {
                let is_whole = stack.steps.last() == Some(&Step::Call(1));
                assert!(is_whole, "{at}, {byte}: {stack:?}");
            }
        }
    }
}
