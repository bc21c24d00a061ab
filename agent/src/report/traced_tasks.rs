//! The callers and the waits of .NET 8 to 10, from the task events in a nettrace.

use awaitscope_dotnet::code::CodeMap;
use awaitscope_dotnet::task_events::file::{History, Joined, Reason, Sample, Streams};

use super::nettrace::Nettrace;
use super::perf::PerfSample;
use super::tally::Tally;
use super::traced::{add_joined, add_waits, mapped, true_frames};
use crate::dotnet::{Places, waits};
use crate::naming::Place;
use crate::profile::ProcessLabel;

pub struct Tasks<'a> {
    pub nettrace: &'a Nettrace,
    pub streams: Streams<'a>,
    pub code: &'a CodeMap,
}

impl Tasks<'_> {
    pub fn join(&self, samples: Vec<PerfSample>, places: &mut Places, tally: &mut Tally) {
        let mut history = History::read(&self.streams, self.code);
        if !tally.stats.mode.has_waits() {
            tally.stats.dotnet.task_events += history.events();
        }
        for sample in samples {
            let time = self.nettrace.clock.to_process(sample.time);
            let frames = true_frames(&sample, time, self.code);
            let is_in_file = |&address: &u64| matches!(mapped(&sample, address), Place::InFile(..));
            let seen = Sample {
                thread: self.nettrace.own_thread(sample.thread),
                time,
                frames: &frames,
                in_file: &frames.iter().map(is_in_file).collect::<Vec<_>>(),
                whole: sample.is_whole(),
            };
            let Joined { stack, reason } = history.join(seen, self.code);
            let joined = (stack, reason.map(Reason::name));
            add_joined(sample, joined, (self.code, self.nettrace), places, tally);
        }
    }

    pub fn add_waits(&self, process: &ProcessLabel, places: &mut Places, tally: &mut Tally) {
        let mut timed = self.streams.waits(self.code);
        add_waits(timed.take(), self.code, process, places, tally);
        let mut counts = waits::counts(&timed, None);
        // The reader of code has counted those of all streams.
        counts.events_dropped = 0;
        tally.stats.add_dotnet(counts);
    }
}
