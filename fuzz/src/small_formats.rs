//! The file of events, a stored unwind table, and the text in `/proc`. The first byte says which.

use std::os::unix::ffi::OsStrExt;

use awaitscope::untrusted;
use awaitscope_proc::{Environment, Status};
use awaitscope_protocol::{Callstack, ChainId, Keywords, Record, Resume};
use awaitscope_stitch::{Context, Physical, Step};
use awaitscope_symbolizer::unwind::UnwindTable;
use awaitscope_symbolizer::{Binary, KernelSymbols};

use crate::input::{self, message, tagged};
use crate::script::numbers;
use crate::{Target, elf, recordings};

/// Finds joins, rows and mappings.
pub const TARGET: Target = Target { check, seeds };

const THREAD: (u32, u32) = (7, 8);

fn check(bytes: &[u8]) -> usize {
    match bytes.split_first() {
        Some((b'T', table)) => check_table(table),
        Some((b'P', text)) => check_proc(text),
        Some((_, ticks)) => check_events(ticks),
        None => 0,
    }
}

/// Each part is a tick, which gets its length and its checksum.
fn check_events(ticks: &[u8]) -> usize {
    untrusted::be_quiet();
    let with_length = |tick: &[u8]| [&numbers(&[tick.len() as u64]), tick].concat();
    let block = Vec::from_iter(input::parts(ticks).flat_map(with_length));
    let file = untrusted::pack(true, [&*block].into_iter());
    let sample = Physical {
        frames: &[1, 64, 2],
        whole: true,
        guessed: false,
    };
    let stacks = untrusted::join_with_events(&file, THREAD, &[5, 15, 25, 35, u64::MAX], sample);
    let is_joined = |context| matches!(context, Context::Joined { .. });
    for stack in &stacks {
        // The leaf is lost only if the file calls it a trampoline.
        assert!(is_joined(stack.context) || stack.steps.last() == Some(&Step::Call(1)));
    }
    stacks
        .iter()
        .filter(|stack| is_joined(stack.context))
        .count()
}

/// It gets its checksum.
fn check_table(body: &[u8]) -> usize {
    let stored = [body, &crc32fast::hash(body).to_le_bytes()].concat();
    let Some(table) = UnwindTable::from_stored(&stored) else {
        return 0;
    };
    crate::unwind::check_table(&table);
    let again = UnwindTable::from_stored(&table.to_stored()).unwrap();
    assert_eq!((again.rows(), again.rules()), (table.rows(), table.rules()));
    table.rows().len()
}

fn check_proc(text: &[u8]) -> usize {
    Environment::from(text.to_vec()).get("TMPDIR");
    Status::from(text.to_vec()).numbers("Uid");
    let kernel = KernelSymbols::parse(&String::from_utf8_lossy(text));
    let names = [0, 0x1008, u64::MAX]
        .into_iter()
        .filter_map(|address| kernel.name(address));

    // Whatever a file is called, it is one mapping with that path.
    let name = [b"/", text].concat();
    let escaped = Vec::from_iter(name.split(|&byte| byte == b'\n')).join(&b"\\012"[..]);
    let paths = untrusted::mapped_paths(&[b"1000-2000 r-xp 0 fd:01 42    ", &*escaped].concat());
    assert_eq!(paths.len(), 1);
    if memchr::memmem::find(&name, b"\\012").is_none() {
        assert_eq!(paths[0].as_os_str().as_bytes(), name);
    }
    untrusted::mapped_paths(text).len() + names.count()
}

fn seeds() -> Vec<Vec<u8>> {
    let binary = Binary::from_bytes(elf::built("x86_64", "$LINK -O2 frames.c calls.c")).unwrap();
    let table = UnwindTable::compile(&binary).to_stored();
    let texts: [&[u8]; 2] = [
        b"P7f00-7fff r-xp 00002000 fd:01 42   /opt/my app\\012.so\n1000-2000 ---p 0 00:00 0 \nUid:\t0\t1\n",
        b"P1000 T start\n1010 t next\t[module]\n1020 d data\n\0TMPDIR=/tmp\0",
    ];
    let mut seeds = vec![[b"T", &table[..table.len() - 4]].concat(), events()];
    seeds.extend(texts.map(Vec::from));
    seeds
}

/// A process with ids and a clock of its own polls a task from 10 on, and has a nettrace too.
fn events() -> Vec<u8> {
    let (pid, seen) = (THREAD.0.into(), THREAD.1.into());
    let resume = Resume {
        depth: 0,
        origin: ChainId(9),
        slot: 0,
        cut: false,
        callstack: Callstack::EMPTY,
    };
    let lane = |records: &[Record<'_>]| {
        let mut bytes = Vec::new();
        records.iter().for_each(|record| record.encode(&mut bytes));
        message(
            6,
            &[&tagged(&[(1, 1), (2, 3), (4, 1)]), &message(3, &[&bytes])],
        )
    };
    let at = |nanoseconds| Record::Time { nanoseconds };
    let metadata = Record::Metadata {
        thread: 2,
        keywords: Keywords::TIME,
    };
    let trampolines = Vec::from_iter((64..96).flat_map(|start| [start, start + 1]));
    let nettrace = recordings::file("lost-tail", "events.nettrace");
    let first = [
        b"E".to_vec(),
        tagged(&[(1, 20)]),
        message(
            2,
            &[
                &tagged(&[(1, 1), (2, pid), (4, 2), (5, 1)]),
                &message(3, &[b"shop"]),
            ],
        ),
        message(3, &[&tagged(&[(1, 1), (2, seen), (3, 2)])]),
        message(
            4,
            &[&tagged(&[(1, 1), (2, 1)]), &message(3, &[&trampolines])],
        ),
        message(
            5,
            &[&tagged(&[(1, 1), (2, 9), (4, 1)]), &message(6, &[&[5, 6]])],
        ),
        lane(&[
            Record::Reset,
            metadata,
            at(10),
            Record::ResumeCallstack(resume),
        ]),
    ];
    let second = [
        tagged(&[(1, 40)]),
        lane(&[at(30), Record::SuspendContext]),
        message(
            7,
            &[&tagged(&[(1, 1), (2, 1)]), &message(3, &[&nettrace[..110]])],
        ),
        message(8, &[&tagged(&[(1, 3)])]),
    ];
    input::join(&[first.concat(), second.concat()])
}
