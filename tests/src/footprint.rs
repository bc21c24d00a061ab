//! What a running agent holds, seen from outside.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// As in `ebpf/bpf/maps.h`.
const SEGMENT_BYTES: u64 = 1 << 20;
const HASH_MAP: &str = "map_type:\t1\n";
const PROCESS_MAP: [&str; 3] = [HASH_MAP, "key_size:\t4\n", "max_entries:\t16384\n"];

/// See the module's description.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Resident memory that no file is behind.
    pub own_bytes: u64,
    /// Open files.
    pub descriptors: usize,
    /// Lines in its `maps`.
    pub mappings: usize,
    /// How much of the pool of unwind tables has ever been in use.
    pub pool_bytes: u64,
}

impl Footprint {
    /// That of the agent with this PID.
    pub fn of(agent: u32) -> Self {
        let read = |name| fs::read_to_string(format!("/proc/{agent}/{name}")).unwrap();
        let (status, maps) = (read("status"), read("maps"));
        let mut words = status.split_whitespace().skip_while(|it| *it != "RssAnon:");
        Self {
            own_bytes: words.nth(1).unwrap().parse::<u64>().unwrap() << 10,
            descriptors: fs::read_dir(format!("/proc/{agent}/fd")).unwrap().count(),
            mappings: maps.lines().count(),
            pool_bytes: pool_bytes(agent, &maps),
        }
    }

    /// Whether it is no larger than `earlier`, but for the play of an allocator, and for the frames
    /// that so many new `programs` have in the profile.
    /// One that was never let go of would take over 100 KiB, and 2 KiB of the pool.
    pub fn is_like(&self, earlier: &Self, programs: u64) -> bool {
        self.own_bytes <= earlier.own_bytes + (4 << 20) + programs * (32 << 10)
            && self.descriptors <= earlier.descriptors
            && self.mappings <= earlier.mappings + 80
            && self.pool_bytes <= earlier.pool_bytes + (512 << 10) + (programs << 10)
    }
}

fn pool_bytes(agent: u32, maps: &str) -> u64 {
    let start_of_segment = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
        (line.ends_with("bpf-map") && end - start == SEGMENT_BYTES).then_some(start)
    };
    let memory = File::open(format!("/proc/{agent}/mem")).unwrap();
    let used_pages = |start| {
        let mut segment = vec![0; SEGMENT_BYTES as usize];
        memory.read_exact_at(&mut segment, start).unwrap();
        let used = segment.chunks(4096).filter(|page| **page != [0; 4096]);
        used.count() as u64
    };
    let segments = maps.lines().filter_map(start_of_segment);
    let pages = segments.map(used_pages).reduce(|sum, more| sum + more);
    pages.expect("the pool has a segment") * 4096
}

/// The number of entries in the agent's BPF map of processes.
pub fn watched_processes(agent: u32) -> usize {
    entries(&maps(agent, &PROCESS_MAP)[0])
}

/// The same for all its hash maps together.
pub fn map_entries(agent: u32) -> usize {
    maps(agent, &[HASH_MAP]).iter().map(entries).sum()
}

fn entries(map: &OwnedFd) -> usize {
    const GET_NEXT_KEY: libc::c_long = 4;
    type Key = [u8; 64];
    let next = |key: Option<&Key>| {
        let mut next: Key = [0; 64];
        let key = key.map_or(0, |key| std::ptr::from_ref(key) as u64);
        let request = [map.as_raw_fd() as u64, key, &raw mut next as u64];
        // SAFETY: the request has the layout of this command, and no map has larger keys.
        let result = unsafe { libc::syscall(libc::SYS_bpf, GET_NEXT_KEY, &request, 24_usize) };
        (result == 0).then_some(next)
    };
    std::iter::successors(next(None), |key| next(Some(key))).count()
}

/// Those whose descriptions have all these `lines`.
fn maps(agent: u32, lines: &[&str]) -> Vec<OwnedFd> {
    let handle = pidfd_open(Pid::from_raw(agent as i32).unwrap(), PidfdFlags::empty()).unwrap();
    let mut by_id = BTreeMap::new();
    for entry in fs::read_dir(format!("/proc/{agent}/fdinfo"))
        .unwrap()
        .flatten()
    {
        let about = fs::read_to_string(entry.path()).unwrap_or_default();
        if lines.iter().all(|line| about.contains(line)) {
            let id = about.lines().find(|line| line.starts_with("map_id:"));
            let number = entry.file_name().to_str().unwrap().parse().unwrap();
            let map = pidfd_getfd(&handle, number, PidfdGetfdFlags::empty()).unwrap();
            by_id.insert(id.unwrap().to_owned(), map);
        }
    }
    by_id.into_values().collect()
}
