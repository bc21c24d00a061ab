//! Loom runs these under each order of loads and stores that it models. It does not model a load
//! that sees a later store, which the release of the tail rules out.

use std::sync::atomic::Ordering::Relaxed;

use loom::thread;

use crate::atomic::{AtomicU8, AtomicU64};
use crate::layout::{Header, LaneControl};
use crate::tasks::Slot;
use crate::{
    ChainFlags, ChainId, ChainTable, Control, Keywords, Lane, LaneReader, LaneWriter, Record,
    Records, TaskId,
};

/// Loom's threads take only what lives for ever.
fn leak<T: Default>(count: usize) -> &'static [T] {
    Vec::leak(std::iter::repeat_with(T::default).take(count).collect())
}

#[test]
fn a_reader_sees_each_published_record_whole_and_once() {
    loom::model(|| {
        // The second record wraps around, and fits only once the first was read.
        let lane = Lane::new(0, &leak::<LaneControl>(1)[0], leak::<AtomicU8>(4));
        let writer = thread::spawn(move || {
            let write = |&times: &u32| {
                LaneWriter::write(lane, |batch| batch.push(&Record::Wrapped { times }))
            };
            [1, 2].into_iter().filter(write).collect::<Vec<_>>()
        });
        let (mut reader, mut bytes, mut seen) = (LaneReader::default(), Vec::new(), Vec::new());
        let mut read = || {
            reader.read_until(lane, lane.head(), &mut bytes).unwrap();
            seen.extend(Records::new(&bytes).map(|record| match record {
                Ok(Record::Wrapped { times }) => times,
                other => panic!("{other:?}"),
            }));
        };
        read();
        read();
        let written = writer.join().unwrap();
        read();
        assert_eq!(seen, written);
    });
}

#[test]
fn a_chain_entry_is_whole_or_absent() {
    loom::model(|| {
        let chains = ChainTable::new(leak::<AtomicU64>(5));
        let flags = ChainFlags::default();
        let writer =
            thread::spawn(move || chains.put(ChainId::FIRST, ChainId::NONE, flags, &[7, 8]));
        if let Some(entry) = chains.get(ChainId::FIRST) {
            assert!(entry.addresses().eq([7, 8]));
        }
        assert!(writer.join().unwrap());
    });
}

#[test]
fn a_lanes_next_owner_goes_on_where_the_last_has_stopped() {
    loom::model(|| {
        let lane = Lane::new(0, &leak::<LaneControl>(1)[0], leak::<AtomicU8>(8));
        let own = move |times: u32| {
            let is_owner = lane.control().claim(times);
            if is_owner {
                assert_eq!(lane.control().synced.load(Relaxed), 0);
                lane.control().synced.store(1, Relaxed);
                LaneWriter::write(lane, |batch| batch.push(&Record::Wrapped { times }));
                lane.control().release();
            }
            usize::from(is_owner)
        };
        let other = thread::spawn(move || own(1));
        let owners = own(2) + other.join().unwrap();
        let mut bytes = Vec::new();
        (LaneReader::default().read_until(lane, lane.head(), &mut bytes)).unwrap();
        assert!(owners > 0);
        assert_eq!(Records::new(&bytes).map(Result::unwrap).count(), owners);
    });
}

#[test]
fn the_end_of_a_lapsed_lease_never_ends_the_next() {
    loom::model(|| {
        let header = &leak::<Header>(1)[0];
        let lapsed = header.lease(Keywords::WAITS);
        let app = thread::spawn(move || header.end_lease(lapsed));
        let next = header.lease(Keywords::WAITS);
        app.join().unwrap();
        assert!(header.renew(next) && !header.renew(lapsed));
    });
}

#[test]
fn an_agent_without_the_lock_never_displaces_the_one_that_has_it() {
    loom::model(|| {
        let header = &leak::<Header>(1)[0];
        let guest = thread::spawn(move || {
            let lease = header.lease_if_free(Keywords::SPAWN_STACKS);
            lease.inspect(|&lease| header.end_lease(lease))
        });
        let held = header.lease(Keywords::SPAWN_STACKS);
        assert_ne!(guest.join().unwrap(), Some(held));
        assert!(header.renew(held));
        header.end_lease(held);
        assert_eq!(header.control.load(Relaxed), Control::OFF.0);
    });
}

#[test]
fn a_slot_is_read_with_the_words_of_one_owner_or_not_at_all() {
    loom::model(|| {
        let slot = &leak::<Slot>(1)[0];
        let occupy = move |id: TaskId| {
            slot.occupy(id, || {
                slot.origin.store(id.0, Relaxed);
                slot.spot.store(id.0, Relaxed);
            });
        };
        let first = TaskId::first(0);
        occupy(first);
        let agent = thread::spawn(move || {
            slot.read(|id| [id.0, slot.origin.load(Relaxed), slot.spot.load(Relaxed)])
        });
        slot.id.store(0, Relaxed);
        occupy(first.next());
        if let Some([id, origin, spot]) = agent.join().unwrap() {
            assert_eq!([origin, spot], [id; 2]);
        }
    });
}
