//! Loom runs these under each order of loads and stores that it models. It does not model a load
//! that sees a later store, which the release of the tail rules out.

use loom::thread;

use crate::atomic::{AtomicU8, AtomicU64};
use crate::layout::LaneControl;
use crate::{ChainFlags, ChainId, ChainTable, Lane, LaneReader, LaneWriter, Record, Records};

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
