//! The records of all threads of a process.

use rustc_hash::FxHashMap;

use super::lineage::Lineages;
use super::timeline::{Counted, Dispatcher, Timeline};
use super::waits::Waits;
use super::{Decoder, Reason, Stats};
use crate::allowance;

/// In frames. About 100 MB.
const MAX_WEIGHT: usize = 6 << 20;
const BYTES_PER_WEIGHT: usize = 16;
const BYTES_PER_THREAD: usize = 512;
const MAX_THREADS: usize = 1 << 15;

#[derive(Debug, Default)]
pub struct Threads {
    pub decoder: Decoder,
    pub lineages: Lineages,
    /// All records up to this time have come.
    pub flushed: u64,
    /// When records were last lost, if they were.
    pub lost_at: Option<u64>,
    /// Set if waits are timed.
    pub waits: Option<Waits>,
    timelines: FxHashMap<u64, Timeline>,
    counted: Counted,
    /// Bytes of buffers since the timelines were last weighed.
    unweighed: usize,
    weight: usize,
    newest: u64,
}

impl Threads {
    pub fn bytes(&self) -> usize {
        self.timelines.len() * BYTES_PER_THREAD
            + self.weight * BYTES_PER_WEIGHT
            + self.lineages.bytes()
            + self.waits.as_ref().map_or(0, Waits::bytes)
    }

    pub fn apply(&mut self, bytes: &[u8], stats: &mut Stats) {
        stats.buffers += 1;
        let Ok(buffer) = self.decoder.decode(bytes) else {
            stats.malformed_buffers += 1;
            return self.lose();
        };
        stats.records += buffer.records.len() as u64;
        for (time, record) in &buffer.records {
            self.counted.learn(record);
            self.newest = self.newest.max(*time);
        }
        self.waits.iter_mut().for_each(|it| it.push(&buffer));
        if self.timelines.len() >= MAX_THREADS {
            self.forget_quiet_threads();
        }
        let timeline = self.timelines.entry(buffer.thread).or_default();
        let was_broken = timeline.is_broken();
        timeline.apply(&buffer.records, self.counted, &mut self.lineages);
        if timeline.is_broken() && !was_broken {
            stats.broken_threads += 1;
            self.lost_at = Some(self.newest);
        }
        self.unweighed += bytes.len();
        let most = allowance::items(MAX_WEIGHT, BYTES_PER_WEIGHT);
        if self.unweighed > most / 16 && self.weigh() > most {
            self.timelines.values_mut().for_each(Timeline::shed);
            self.weigh();
        }
    }

    fn weigh(&mut self) -> usize {
        (self.unweighed, self.weight) = (0, self.timelines.values().map(Timeline::weight).sum());
        self.weight
    }

    /// A buffer is missing. Nothing says whose it was.
    pub fn lose(&mut self) {
        self.timelines.values_mut().for_each(Timeline::lose);
        self.waits.iter_mut().for_each(|it| it.lose(self.newest));
        self.lost_at = Some(self.newest);
    }

    /// Whether all records of `thread` up to `time` have come.
    pub fn covers(&self, thread: u64, time: u64) -> bool {
        let timeline = self.timelines.get(&thread);
        time <= self.flushed || timeline.is_some_and(|it| time <= it.watermark())
    }

    pub fn innermost(&self, thread: u64, time: u64) -> Result<Option<&Dispatcher>, Reason> {
        if !self.covers(thread, time) {
            return Err(Reason::RecordsLate);
        }
        let timeline = self.timelines.get(&thread);
        match timeline.map_or(Err(Reason::NotRecorded), |it| it.at(time)) {
            // Its first buffer, with the reset, may be the one that is missing.
            Err(Reason::NotRecorded) if self.lost_at.is_some() => Err(Reason::RecordsLost),
            innermost => innermost,
        }
    }

    /// No sample before `time` will ask, unless its thread's records have not come.
    pub fn forget_before(&mut self, time: u64) {
        for timeline in self.timelines.values_mut() {
            timeline.forget_before(time);
        }
    }

    /// No record tells of a thread's end.
    fn forget_quiet_threads(&mut self) {
        let mut times: Vec<_> = self.timelines.values().map(Timeline::watermark).collect();
        let (_, &mut median, _) = times.select_nth_unstable(MAX_THREADS / 2);
        self.timelines.retain(|_, it| it.watermark() > median);
        self.lost_at = Some(self.newest);
    }
}
