//! What a command costs.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const TIME_BETWEEN_LOOKS: Duration = Duration::from_millis(200);

const RING_BUFFER: u64 = 27;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// User and system time, its children's included.
    pub cpu_seconds: f64,
    /// The peak resident size, and the BPF maps that it holds.
    pub megabytes: f64,
    /// From the interrupt, or else from the start.
    pub seconds_to_end: f64,
}

impl Usage {
    pub fn then(self, next: Self) -> Self {
        Self {
            cpu_seconds: self.cpu_seconds + next.cpu_seconds,
            megabytes: self.megabytes.max(next.megabytes),
            seconds_to_end: self.seconds_to_end + next.seconds_to_end,
        }
    }
}

pub fn measure(command: &mut Command) -> Usage {
    until_its_end(start(command), libc::WNOHANG, 0, command)
}

/// For a command without BPF maps. It returns as soon as that ends.
pub fn of_plain(command: &mut Command) -> Usage {
    until_its_end(start(command), 0, 0, command)
}

/// For a command that runs until Ctrl-C.
pub fn interrupted_after(seconds: f64, command: &mut Command) -> Usage {
    let (pid, mut maps) = (start(command), 0);
    let stop = Instant::now() + Duration::from_secs_f64(seconds);
    while let Some(left) = stop.checked_duration_since(Instant::now()) {
        maps = maps.max(map_bytes(pid));
        std::thread::sleep(left.min(TIME_BETWEEN_LOOKS));
    }
    // SAFETY: the process is our child, and has not been waited for.
    unsafe { libc::kill(pid as i32, libc::SIGINT) };
    until_its_end(pid, 0, maps, command)
}

#[expect(clippy::zombie_processes, reason = "`wait4` gives its usage too")]
fn start(command: &mut Command) -> u32 {
    let child = command.stderr(Stdio::null()).spawn().unwrap();
    child.id()
}

fn until_its_end(pid: u32, flags: i32, mut maps: u64, command: &Command) -> Usage {
    let (since, mut status) = (Instant::now(), 0);
    // SAFETY: all zeros is a valid `rusage`.
    let mut used: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are valid for the call, and the process is our child.
    while unsafe { libc::wait4(pid as i32, &mut status, flags, &mut used) } == 0 {
        maps = maps.max(map_bytes(pid));
        std::thread::sleep(TIME_BETWEEN_LOOKS);
    }
    // perf ends itself by the signal that has stopped it.
    assert!(matches!(status, 0 | libc::SIGINT), "{command:?} failed");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Usage {
        cpu_seconds: seconds(used.ru_utime) + seconds(used.ru_stime),
        megabytes: (used.ru_maxrss as u64 * 1024 + maps) as f64 / 1e6,
        seconds_to_end: since.elapsed().as_secs_f64(),
    }
}

/// Of the BPF maps that `pid` holds, as far as they are not part of its resident size.
fn map_bytes(pid: u32) -> u64 {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .into_iter()
        .flatten();
    let map = |info: String| {
        let field = |name| {
            info.lines()
                .find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
        };
        // A ring buffer is mapped, and so are the arrays of the pool, which have no descriptor.
        let is_mapped = field("map_type:")? == RING_BUFFER;
        (!is_mapped).then_some((field("map_id:")?, field("memlock:")?))
    };
    let infos = descriptors.filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok());
    let by_id: std::collections::HashMap<_, _> = infos.filter_map(map).collect();
    by_id.values().sum()
}
