//! Plays one lane's records forward to the time of a sample.

use awaitscope_protocol::{Record, Records};
use awaitscope_stitch::ThreadState;

use super::chains::Chains;

#[derive(Default)]
pub struct Lane {
    records: Vec<u8>,
    /// How many bytes of them have been played.
    played: usize,
    /// The last tick has found that no record was missing after these.
    is_synced: bool,
    /// By its own id.
    pub owner: Option<u32>,
    thread: ThreadState,
    /// The time of the last time record, unless a change has come without one.
    since: Option<u64>,
    /// No change has used that time record yet.
    has_fresh_time: bool,
}

impl Lane {
    pub fn push(&mut self, records: &[u8], is_synced: bool) {
        self.records.drain(..std::mem::take(&mut self.played));
        self.records.extend(records);
        self.is_synced = is_synced;
    }

    pub fn unplayed_bytes(&self) -> usize {
        self.records.len() - self.played
    }

    /// Applies the changes up to `time`. A reset is applied at once: nothing is known between the
    /// change before it and the time record after it.
    pub fn play(&mut self, time: u64, chains: &Chains) {
        let mut records = Records::new(&self.records[self.played..]);
        while let Some(record) = records.next() {
            let Ok(mut record) = record else {
                self.thread.gap();
                break;
            };
            match &mut record {
                Record::Time { nanoseconds } if *nanoseconds > time => return,
                Record::Time { nanoseconds } => {
                    (self.since, self.has_fresh_time) = (Some(*nanoseconds), true);
                }
                Record::Reset => (self.since, self.has_fresh_time) = (None, false),
                Record::Metadata { thread, .. } => self.owner = Some(*thread),
                Record::ResumeCallstack(resume) => resume.origin = chains.renumbered(resume.origin),
                _ => {}
            }
            if is_change(&record) && !std::mem::take(&mut self.has_fresh_time) {
                self.since = None;
            }
            self.thread.apply(&record);
            self.played = self.records.len() - records.unread_bytes();
        }
        (self.records, self.played) = (Vec::new(), 0);
    }

    /// The thread's state at `time`, to which it has been played. `is_covered` says that a tick
    /// at or after that time has been pushed.
    pub fn state(&self, time: u64, is_covered: bool) -> Option<&ThreadState> {
        let lasts = self.unplayed_bytes() > 0 || is_covered && self.is_synced;
        let is_known = lasts && self.since.is_some_and(|since| since <= time);
        (is_known && self.thread.is_synced()).then_some(&self.thread)
    }
}

fn is_change(record: &Record<'_>) -> bool {
    matches!(
        record,
        Record::ResumeCallstack(_)
            | Record::SuspendContext
            | Record::CompleteContext
            | Record::Wrapped { .. }
            | Record::Unwound { .. }
            | Record::Called { .. }
    )
}

#[cfg(test)]
mod tests {
    use awaitscope_protocol::{Callstack, ChainId, Resume};

    use super::*;

    const RESUME: Record<'_> = Record::ResumeCallstack(Resume {
        depth: 0,
        origin: ChainId::NONE,
        slot: 0,
        cut: false,
        callstack: Callstack::EMPTY,
    });
    const SUSPEND: Record<'_> = Record::SuspendContext;

    fn at(nanoseconds: u64) -> Record<'static> {
        Record::Time { nanoseconds }
    }

    /// Those of the times 5, 15, 25, 35 and 45 at which the state is known.
    fn known(records: &[Record<'_>], is_synced: bool) -> Vec<u64> {
        let (mut bytes, mut lane) = (Vec::new(), Lane::default());
        records.iter().for_each(|record| record.encode(&mut bytes));
        lane.push(&bytes, is_synced);
        let is_known = |&time: &u64| {
            lane.play(time, &Chains::default());
            lane.state(time, true).is_some()
        };
        [5, 15, 25, 35, 45].into_iter().filter(is_known).collect()
    }

    #[test]
    fn nothing_is_known_between_the_last_record_before_a_drop_and_the_next_sync_point() {
        let reset = Record::Reset;
        let records = [
            reset,
            at(10),
            RESUME,
            at(20),
            SUSPEND,
            reset,
            at(40),
            RESUME,
        ];
        assert_eq!(known(&records, true), [15, 45]);
        assert_eq!(known(&records, false), [15]);
    }

    #[test]
    fn a_change_without_a_time_could_have_happened_at_any() {
        let wrap = Record::Wrapped { times: 1 };
        let records = [Record::Reset, at(10), RESUME, wrap, at(30), SUSPEND];
        assert_eq!(known(&records, true), [35, 45]);
        assert!(known(&[Record::Reset, RESUME], true).is_empty());
    }
}
