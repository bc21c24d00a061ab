//! What a command costs.

use std::process::{Command, Stdio};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// User and system time, its children's included.
    pub cpu_seconds: f64,
    /// The peak resident size, and the BPF maps that it holds.
    pub megabytes: f64,
}

impl Usage {
    pub fn then(self, next: Self) -> Self {
        Self {
            cpu_seconds: self.cpu_seconds + next.cpu_seconds,
            megabytes: self.megabytes.max(next.megabytes),
        }
    }
}

pub fn measure(command: &mut Command) -> Usage {
    until_its_end(command, libc::WNOHANG)
}

/// For a command without BPF maps. It returns as soon as that ends.
pub fn of_plain(command: &mut Command) -> Usage {
    until_its_end(command, 0)
}

fn until_its_end(command: &mut Command, flags: i32) -> Usage {
    let pid = command.stderr(Stdio::null()).spawn().unwrap().id();
    let (mut status, mut maps) = (0, 0);
    // SAFETY: all zeros is a valid `rusage`.
    let mut used: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are valid for the call, and the process is our child.
    while unsafe { libc::wait4(pid as i32, &mut status, flags, &mut used) } == 0 {
        maps = maps.max(map_bytes(pid));
        std::thread::sleep(Duration::from_millis(200));
    }
    assert_eq!(status, 0, "{command:?} failed");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Usage {
        cpu_seconds: seconds(used.ru_utime) + seconds(used.ru_stime),
        megabytes: (used.ru_maxrss as u64 * 1024 + maps) as f64 / 1e6,
    }
}

/// The mapped part of a map is thus counted twice, which errs against awaitscope.
fn map_bytes(pid: u32) -> u64 {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .into_iter()
        .flatten();
    let map = |info: String| {
        let field = |name| {
            info.lines()
                .find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
        };
        Some((field("map_id:")?, field("memlock:")?))
    };
    let infos = descriptors.filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok());
    let by_id: std::collections::HashMap<_, _> = infos.filter_map(map).collect();
    by_id.values().sum()
}
