//! A ring that the first released SDK has made, by `sdk/examples/specimen.rs`. Every later version
//! must read it as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use awaitscope_protocol::layout::{Dispatch, Header, LaneControl, Link};
use awaitscope_protocol::tasks::Slot;
use awaitscope_protocol::{
    ChainId, ChainTable, Geometry, Keywords, Label, LaneReader, LaneWriter, Record, Records, Ring,
    Spot, TaskId,
};
use awaitscope_stitch::{
    Cause, Context, Evidence, LogicalStack, Physical, Step, ThreadState, WaitStack, Waits, join,
    open_tasks,
};

use super::*;

const IMAGE: &str = include_str!("../../captures/format-1.ring");

fn number(digits: &str) -> u64 {
    u64::from_str_radix(digits, 16).unwrap()
}

/// The words after `kind` on each line that starts with it.
fn lines(kind: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let rests = IMAGE
        .lines()
        .filter_map(move |line| line.strip_prefix(kind));
    rests.map(|rest| rest.split_whitespace().collect())
}

fn image() -> Vec<u8> {
    let mut bytes = vec![0; number(lines("size").next().unwrap()[0]) as usize];
    for words in lines("bytes") {
        for (at, digits) in words[1].as_bytes().chunks(2).enumerate() {
            bytes[number(words[0]) as usize + at] = number(str::from_utf8(digits).unwrap()) as u8;
        }
    }
    bytes
}

struct Memory(Vec<AtomicU64>, Geometry);

impl Memory {
    fn new(bytes: &[u8], geometry: Geometry) -> Self {
        let words = bytes.as_chunks().0.iter();
        Self(
            words.map(|it| u64::from_le_bytes(*it).into()).collect(),
            geometry,
        )
    }

    fn of_image() -> Self {
        let bytes = image();
        Self::new(&bytes, Geometry::parse(&bytes, bytes.len() as u64).unwrap())
    }

    fn ring(&self) -> Ring<'_> {
        assert_eq!(8 * self.0.len(), self.1.total_bytes());
        // SAFETY: the words are aligned, have the geometry's size, and are atomics.
        unsafe { Ring::from_raw(NonNull::from(&*self.0).cast(), self.1) }
    }

    fn words(&self, bytes: Range<usize>) -> Vec<u64> {
        let words = self.0[bytes.start / 8..bytes.end / 8].iter();
        words.map(|word| word.load(Relaxed)).collect()
    }
}

fn lane_bytes(ring: Ring<'_>) -> Vec<u8> {
    let (lane, mut bytes) = (ring.used_lanes().next().unwrap(), Vec::new());
    (LaneReader::default().read_until(lane, lane.head(), &mut bytes)).unwrap();
    bytes
}

fn function(address: u64) -> Option<String> {
    let has_it = |words: &Vec<&str>| address.wrapping_sub(number(words[0])) < number(words[1]);
    Some(
        lines("function").find(has_it)?[2]
            .split("::")
            .next()?
            .into(),
    )
}

/// The specimen's own functions. One that repeats itself has its count.
fn path<A: Copy>(stack: &LogicalStack<A>, name: impl Fn(A) -> Option<String>) -> String {
    assert_eq!(stack.context, Context::Joined { partial: false });
    let names = Vec::from_iter(stack.steps.iter().filter_map(|step| match *step {
        Step::Call(at) | Step::Waiting(at) | Step::Resumed(at) => name(at),
        Step::Spawn | Step::Respawned => None,
    }));
    let runs = names.chunk_by(String::eq).map(|run| match run {
        [name] => name.clone(),
        _ => format!("{}*{}", run[0], run.len()),
    });
    Vec::from_iter(runs).join(" ")
}

fn wait_path(stack: &WaitStack, chains: ChainTable<'_>) -> String {
    path(&stack.join(chains), |spot| match spot {
        Spot::Code(address) => function(address),
        Spot::Function(_) => None,
        Spot::Label(id) => {
            let mut room = String::new();
            let label = Label::from_entry(&chains.get(id)?, &mut room)?;
            Some(format!("[{}]", label.function.split("::").nth(1)?))
        }
    })
}

#[test]
fn its_dispatchers_have_their_callers() {
    let memory = Memory::of_image();
    let (ring, mut thread, mut paths) = (memory.ring(), ThreadState::default(), Vec::new());
    let trampolines = ring.trampolines();
    for record in Records::new(&lane_bytes(ring)).map(Result::unwrap) {
        thread.apply(&record);
        let slot = match record {
            Record::ResumeCallstack(resume) if resume.callstack.len() < 255 => resume.slot.into(),
            Record::AppendCallstack(_) | Record::Called { .. } => 0,
            Record::Wrapped { .. } => 299 % 32,
            _ => continue,
        };
        let sample = Physical {
            frames: &[trampolines.ranges()[slot].start],
            whole: true,
            guessed: false,
        };
        let stack = join(
            sample,
            &trampolines,
            Evidence::Records(&thread),
            ring.chains(),
        );
        paths.push(path(&stack, function));
    }
    paths.dedup();
    assert_eq!(
        paths,
        [
            "main spawn_route",
            "main spawn_sleeper",
            "main spawn_parent",
            "main spawn_parent*2 spawn_child",
            "main spawn_parent",
            "main start_chain handler skipped*298 thrower",
            "main start_chain handler",
            "main start_chain after_handler",
            "c_caller",
            "c_caller c_callee",
            "main spawn_route",
            "main spawn_sleeper",
        ]
    );
}

#[test]
fn its_waits_and_its_open_tasks_have_their_stacks() {
    let memory = Memory::of_image();
    let (ring, mut waits) = (memory.ring(), Waits::new(2));
    Records::new(&lane_bytes(ring)).for_each(|record| waits.apply(&record.unwrap()));
    waits.finish(u64::MAX, Vec::new(), |_| Cause::Unknown);
    let slept = waits.take_waits().filter(|it| it.1.waiting > 1_000_000);
    let slept = BTreeSet::from_iter(slept.map(|it| wait_path(it.0, ring.chains())));
    assert_eq!(
        Vec::from_iter(slept),
        [
            "main spawn_parent*2 spawn_child",
            "main spawn_route [route] [query]",
            "main spawn_sleeper",
        ]
    );
    let polls = waits.take_polls().map(|it| wait_path(it.0, ring.chains()));
    assert!(Vec::from_iter(polls).contains(&"main spawn_sleeper".into()));

    let mut open = BTreeMap::<String, u32>::new();
    for leaf in open_tasks(ring, [0, 0], |_, _| false)
        .into_iter()
        .flat_map(|it| it.leaves)
    {
        *open
            .entry(wait_path(&leaf.stack, ring.chains()))
            .or_default() += 1;
    }
    let expected = [
        ("main spawn_route [route] [query]".into(), 2),
        ("main spawn_sleeper".into(), 1),
    ];
    assert_eq!(open, expected.into());
}

#[test]
fn the_agent_lists_its_tasks() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, image()).unwrap();
    let holder = hostile(&["copy", file.path().to_str().unwrap()]);
    let listed = String::from_utf8(run("tasks --json", holder.id()).stdout).unwrap();
    let listing: serde_json::Value = serde_json::from_str(&listed).unwrap();
    assert_eq!(listing["tasks"], 3);
    for name in ["specimen::route", "specimen::query", "specimen::Pause"] {
        assert!(listed.contains(name), "{listed}");
    }
}

/// Today's writer, told the same, must put the same bytes in the same places.
#[test]
fn the_layout_has_not_moved() {
    let old = Memory::of_image();
    assert_eq!(old.1, Geometry::SMALL);
    let new = Memory::new(&vec![0; old.1.total_bytes()], Geometry::SMALL);
    let (from, to) = (old.ring(), new.ring());
    to.initialize(&from.trampolines());
    let all = Keywords::DISPATCH | Keywords::SPAWN_STACKS | Keywords::LIFECYCLE | Keywords::TIME;
    let control = to.lease(all | Keywords::WAITS);
    let process = from.header().process.load(Relaxed);
    to.header().process.store(process, Relaxed);
    to.header()
        .promises
        .store(Header::NEEDS_NO_RECORDS, Relaxed);
    to.header().began.store(2, Relaxed);
    to.header().slots_used.store(32, Relaxed);
    let lane = to.claim_lane(process as u32).unwrap();
    lane.control().synced.store(control.0, Relaxed);
    let innermost = old.words(0x9010..0x9018)[0];
    lane.control().innermost.store(innermost, Relaxed);

    let (bytes, mut tags) = (lane_bytes(from), BTreeSet::new());
    for record in Records::new(&bytes).map(Result::unwrap) {
        tags.insert(bytes[lane.head() as usize]);
        assert!(LaneWriter::write(lane, |batch| batch.push(&record)));
    }
    LaneReader::at_head(lane);
    let kinds = (1..=3).chain(0x41..=0x4a).chain(0x81..=0x86).chain([0x90]);
    assert_eq!(tags, kinds.collect());
    let mut id = ChainId::FIRST;
    while let Some(entry) = from.chains().get(id) {
        let addresses = Vec::from_iter(entry.addresses());
        assert!(to.chains().put(id, entry.parent, entry.flags, &addresses));
        id.0 += ChainTable::words_for(&addresses) as u32;
    }
    let table = old.1.slots_range(0).start;
    let differs =
        (old.words(0..table).iter().zip(new.words(0..table))).position(|it| *it.0 != it.1);
    assert_eq!(differs.map(|word| 8 * word), None);

    // What the image has no value for, or what lies outside a ring.
    assert_eq!(table, 0x95_0000);
    assert_eq!(TaskId::first(5).next().0, 2 << 20 | 5);
    assert_eq!(Spot::Label(ChainId(7)).to_word(), 2 << 62 | 7);
    macro_rules! offsets {
        ($of:ty: $($field:ident)*) => { [$(offset_of!($of, $field)),*] };
    }
    let counts = offsets!(Header: threads_refused chains_refused slots_refused hurry);
    assert_eq!(counts, [200, 208, 224, 232]);
    assert_eq!(offsets!(LaneControl: dropped), [24]);
    assert_eq!(offsets!(Dispatch: current origin depth), [0, 8, 12]);
    assert_eq!(offsets!(Link: caller address state), [0, 8, 16]);
    assert_eq!(
        offsets!(Slot: id state since woken branches lease spot waker given taken parent origin child_ended end),
        [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 104, 112, 120]
    );
}
