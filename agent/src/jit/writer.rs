//! The process that writes a perf map or a jitdump: where its files are, and whether they are its own.

use std::fs::{File, Metadata};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use awaitscope_ebpf::{MappedFile, Pid, now};
use awaitscope_proc::{ClockOffset, Proc};
use awaitscope_symbolizer::jit::Clock;
use rustix::fs::{FileType, Mode, OFlags, fstat, openat};
use rustix::param::clock_ticks_per_second;
use rustix::time::{ClockId, clock_gettime};

use crate::target::{self, Root};

/// File times are rounded down, by at most this.
const CLOCK_TICK: u64 = 10_000_000;

pub struct Writer {
    pid: Pid,
    /// As the process sees it.
    own_pid: u32,
    users: Vec<u32>,
    /// When its program started.
    started: u64,
    clock: ClockOffset,
    root: Root,
    /// A mount is no longer found from the root once its namespace has ended.
    tmp: Option<OwnedFd>,
}

impl Writer {
    /// `None` if the process has ended, or may not be read.
    pub fn of(pid: Pid, executed: u64) -> Option<Self> {
        let root = Root::of(pid);
        let tmp = root.find_folder("/tmp".as_ref());
        // Otherwise that was the agent's own root.
        Proc(pid.0).find("root").ok()?;
        Some(Self {
            pid,
            own_pid: *numbers(pid, "NSpid").last()?,
            users: numbers(pid, "Uid"),
            started: start_time(pid)?.max(executed),
            clock: Proc(pid.0).clock_offset(),
            root,
            tmp,
        })
    }

    pub fn exists(&self) -> bool {
        !target::has_exited(self.pid)
    }

    pub fn clock(&self) -> Clock {
        let time = now();
        Clock {
            ahead: self.clock.to_process(time).wrapping_sub(time).cast_signed(),
            started: self.started,
        }
    }

    pub fn perf_map_path(&self) -> PathBuf {
        format!("/tmp/perf-{}.map", self.own_pid).into()
    }

    /// `None` if there is none, or it is the `known` one. Anyone can put a file at that path.
    pub fn open_perf_map(&self, known: Option<&File>) -> Result<Option<File>, &'static str> {
        let path = self.perf_map_path();
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let find = || openat(self.tmp.as_ref()?, path.file_name()?, flags, Mode::empty()).ok();
        let Some((found, state)) = find().and_then(|it| fstat(&it).ok().map(|at| (it, at))) else {
            return Ok(None);
        };
        let known = known.and_then(|file| fstat(file).ok());
        if known.is_some_and(|it| (it.st_dev, it.st_ino) == (state.st_dev, state.st_ino)) {
            return Ok(None);
        }
        if FileType::from_raw_mode(state.st_mode) != FileType::RegularFile || state.st_nlink > 1 {
            return Err("it is a link or no regular file; delete it and restart the process");
        }
        if !self.trusts(state.st_uid) {
            return Err("it belongs to another user; delete it and restart the process");
        }
        let file = target::open_regular(format!("/proc/self/fd/{}", found.as_raw_fd()).as_ref());
        file.map(Some)
            .ok_or("it cannot be read; run awaitscope with sudo, or grant it CAP_DAC_READ_SEARCH")
    }

    /// A forked child has its parent's marker too.
    pub fn open_dump(&self, marker: &MappedFile) -> Option<File> {
        let is_own = process_in_name(&marker.path) == Some(self.own_pid);
        let file = is_own.then(|| self.root.open_mapped(self.pid, marker))??;
        self.trusts(file.metadata().ok()?.uid()).then_some(file)
    }

    /// Whether the file was last written before the program started.
    pub fn is_left_over(&self, file: &Metadata) -> bool {
        last_write(file) < self.started
    }

    /// A service may make the file before or after it gives up being root.
    fn trusts(&self, user: u32) -> bool {
        user == 0 || self.users.contains(&user) || numbers(self.pid, "Uid").contains(&user)
    }
}

/// The latest time by the samples' clock at which the file can have been written.
pub fn last_write(file: &Metadata) -> u64 {
    let age = |time| SystemTime::now().duration_since(time).ok();
    let age = file.modified().ok().and_then(age).unwrap_or_default();
    (now() + CLOCK_TICK).saturating_sub(age.as_nanos().try_into().unwrap_or(u64::MAX))
}

/// Whether a mapping of `path` marks a jitdump.
pub fn is_dump(path: &Path) -> bool {
    process_in_name(path).is_some()
}

fn process_in_name(path: &Path) -> Option<u32> {
    let name = path.file_name()?.to_str()?.trim_end_matches(" (deleted)");
    (name.strip_prefix("jit-")?.strip_suffix(".dump")?.parse()).ok()
}

fn numbers(pid: Pid, field: &str) -> Vec<u32> {
    let status = Proc(pid.0).status();
    status.map_or(Vec::new(), |status| status.numbers(field))
}

/// By the samples' clock, which stands still while the machine sleeps.
fn start_time(pid: Pid) -> Option<u64> {
    let ticks = Proc(pid.0).start_ticks().ok()?;
    let after_boot = Duration::from_secs(ticks) / clock_ticks_per_second() as u32;
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    Some(now().saturating_sub(uptime.saturating_sub(after_boot).as_nanos() as u64))
}
