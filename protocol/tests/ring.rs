//! Both ends of the ring, in one process.

use std::sync::atomic::Ordering::Relaxed;

use awaitscope_protocol::{
    ChainFlags, ChainId, Geometry, HeaderError, HeapRing, Keywords, LaneCorrupt, LaneReader,
    LaneWriter, Record, Records, TrampolineTable,
};

fn time(nanoseconds: u64) -> Record<'static> {
    Record::Time { nanoseconds }
}

#[test]
fn a_racing_reader_sees_each_record_once_or_counted_as_dropped() {
    const RECORDS: u64 = 400_000;
    let memory = HeapRing::new(Geometry::SMALL);
    let lane = memory.ring().claim_lane(7).unwrap();
    let (mut reader, mut bytes, mut seen) = (LaneReader::default(), Vec::new(), Vec::new());
    let written = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let fits = |&n: &u64| LaneWriter::write(lane, |batch| batch.push(&time(n)));
            (0..RECORDS).filter(fits).collect::<Vec<_>>()
        });
        while !writer.is_finished() || reader.position() < lane.head() {
            reader.read_until(lane, lane.head(), &mut bytes).unwrap();
            seen.extend(Records::new(&bytes).map(|record| match record {
                Ok(Record::Time { nanoseconds }) => nanoseconds,
                other => panic!("{other:?}"),
            }));
        }
        writer.join().unwrap()
    });
    assert!(seen == written);
    assert_eq!(
        seen.len() as u64 + lane.control().dropped.load(Relaxed),
        RECORDS
    );
}

#[test]
fn a_full_lane_drops_the_whole_batch_and_leaves_unread_bytes_alone() {
    let memory = HeapRing::new(Geometry::SMALL);
    let lane = memory.ring().claim_lane(7).unwrap();
    lane.control().synced.store(9, Relaxed);
    while lane.free() > 2 {
        assert!(LaneWriter::write(lane, |batch| batch.push(&Record::Reset)));
    }
    assert!(!LaneWriter::write(lane, |batch| {
        batch.push(&Record::SuspendContext);
        batch.push(&time(1 << 40));
    }));
    assert_eq!(lane.control().dropped.load(Relaxed), 2);
    assert_eq!(lane.control().synced.load(Relaxed), 0);

    let mut bytes = Vec::new();
    LaneReader::default()
        .read_until(lane, lane.head(), &mut bytes)
        .unwrap();
    assert_eq!(bytes.len() as u64, lane.capacity() - 2);
    assert!(Records::new(&bytes).all(|record| record == Ok(Record::Reset)));
}

#[test]
fn a_reader_refuses_impossible_positions() {
    let memory = HeapRing::new(Geometry::SMALL);
    let lane = memory.ring().claim_lane(7).unwrap();
    LaneWriter::write(lane, |batch| batch.push(&time(5)));
    let mut reader = LaneReader::at_head(lane);
    for end in [0, lane.head() + 1, u64::MAX] {
        assert_eq!(
            reader.read_until(lane, end, &mut Vec::new()),
            Err(LaneCorrupt)
        );
    }
}

#[test]
fn lanes_are_reused_lowest_first_and_refusals_are_counted() {
    let memory = HeapRing::new(Geometry::SMALL);
    let ring = memory.ring();
    let lanes: Vec<_> = (1..).map_while(|thread| ring.claim_lane(thread)).collect();
    assert_eq!((lanes.len(), ring.used_lanes().count()), (128, 128));
    assert_eq!(ring.header().threads_refused.load(Relaxed), 1);
    ring.release_lane(41, lanes[40]);
    ring.release_lane(4, lanes[3]);
    assert_eq!(ring.claim_lane(500).unwrap().index(), 3);
}

#[test]
fn a_thread_frees_the_lane_of_a_dead_one_that_had_its_id() {
    let memory = HeapRing::new(Geometry::SMALL);
    let ring = memory.ring();
    ring.claim_lane(1).unwrap();
    for _ in 0..20 {
        let lane = ring.claim_lane(7).unwrap();
        assert_eq!(
            (lane.index(), lane.control().synced.swap(9, Relaxed)),
            (1, 0)
        );
    }
}

#[test]
fn a_full_directory_bucket_gives_its_lane_back() {
    let memory = HeapRing::new(Geometry::SMALL);
    let ring = memory.ring();
    assert_eq!((1..).map_while(|n| ring.claim_lane(n * 256)).count(), 16);
    assert_eq!(ring.claim_lane(1).unwrap().index(), 16);
}

#[test]
fn ending_an_old_lease_leaves_the_new_one() {
    let memory = HeapRing::new(Geometry::SMALL);
    let ring = memory.ring();
    let (old, new) = (
        ring.lease(Keywords::DISPATCH),
        ring.lease(Keywords::DISPATCH),
    );
    ring.end_lease(old);
    assert!(!ring.renew(old) && ring.renew(new));
    ring.end_lease(new);
    assert!(!ring.renew(new));
}

#[test]
fn chain_entries_cannot_loop_or_leave_the_table() {
    let memory = HeapRing::new(Geometry::SMALL);
    let chains = memory.ring().chains();
    let flags = ChainFlags {
        partial: true,
        respawned: false,
    };
    assert!(chains.put(ChainId::FIRST, ChainId::NONE, flags, &[10, 20]));
    let entry = chains.get(ChainId::FIRST).unwrap();
    assert_eq!(
        (entry.flags, entry.addresses().collect()),
        (flags, vec![10, 20])
    );

    assert!(chains.put(ChainId(9), ChainId(9), flags, &[1]));
    let last = ChainId(chains.capacity() as u32 - 1);
    assert!(!chains.put(last, ChainId::NONE, flags, &[1]));
    for id in [
        ChainId::NONE,
        ChainId::LOST,
        ChainId(9),
        last,
        ChainId(u32::MAX),
    ] {
        assert!(chains.get(id).is_none(), "{id:?}");
    }
}

#[test]
fn headers_are_checked() {
    let parse = |fields: [u32; 4], file_bytes| {
        let fields = fields.iter().flat_map(|field| field.to_le_bytes());
        let header: Vec<u8> = b"AWSCRING".iter().copied().chain(fields).collect();
        let header = [&header[..], &[0; 8], &4096u32.to_le_bytes()].concat();
        Geometry::parse(&header, file_bytes)
    };
    let size = Geometry::SMALL.total_bytes() as u64;
    assert_eq!(parse([1, 128, 1 << 16, 1 << 20], size), Ok(Geometry::SMALL));
    assert_eq!(
        parse([1, 128, 1 << 16, 1 << 20], size - 1),
        Err(HeaderError::Geometry)
    );
    assert_eq!(
        parse([1, 1, 70_000, 1 << 20], size),
        Err(HeaderError::Geometry)
    );
    assert_eq!(
        parse([1, 4096, 1 << 16, 1 << 20], u64::MAX),
        Err(HeaderError::Geometry)
    );
    assert_eq!(
        parse([2, 128, 1 << 16, 1 << 20], size),
        Err(HeaderError::Version(2))
    );
    assert_eq!(Geometry::parse(&[0; 64], size), Err(HeaderError::NotReady));
}

#[test]
fn folded_trampolines_are_noticed() {
    let table = |stride: u64| {
        TrampolineTable::new(std::array::from_fn(|n| {
            n as u64 * stride..n as u64 * stride + 16
        }))
    };
    assert!(table(32).is_distinct() && !table(0).is_distinct());
    assert_eq!(
        [64, 79, 80].map(|address| table(32).slot_of(address)),
        [Some(2), Some(2), None]
    );
}
