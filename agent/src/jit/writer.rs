//! The process that writes a perf map or a jitdump: where its files are, and whether they are its own.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use awaitscope_ebpf::{MappedFile, Pid, now};
use awaitscope_proc::files::{Access, Found, Refusal, Rights};
use awaitscope_proc::{ClockOffset, Proc, Status};
use awaitscope_symbolizer::jit::Clock;
use rustix::fs::{Mode, OFlags, openat};
use rustix::param::clock_ticks_per_second;
use rustix::time::{ClockId, clock_gettime};

use crate::target::{self, Root};

/// File times are rounded down, by at most this.
const CLOCK_TICK: u64 = 10_000_000;
const NO_FILE: &str = "it is a link or no regular file; delete it and restart the process";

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
    tmp: Option<Found>,
}

impl Writer {
    /// `None` if the process has ended, or may not be read.
    pub fn of(pid: Pid, executed: u64) -> Option<Self> {
        let root = Root::of(pid);
        let tmp = root.find("/tmp".as_ref()).ok();
        let tmp = tmp.filter(|it| it.permits(Access::Search).is_ok());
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
        let Some(found) = find().and_then(|it| Found::new(it).ok()) else {
            return Ok(None);
        };
        let (state, known) = (found.metadata(), known.and_then(|it| it.metadata().ok()));
        if known.is_some_and(|known| is_same(&known, state)) {
            return Ok(None);
        }
        if !state.is_file() || state.nlink() > 1 {
            return Err(NO_FILE);
        }
        if !self.is_its_user(state.uid()) && !self.may_use_roots(&found) {
            return Err("it belongs to another user; delete it and restart the process");
        }
        found.read().map_err(|refusal| match refusal {
            Refusal::Special => NO_FILE,
            Refusal::Leased => "a process holds a lease on it; end that process",
            _ => "it cannot be read; run awaitscope with sudo, or grant it CAP_DAC_READ_SEARCH",
        })
    }

    /// A forked child has its parent's marker too.
    pub fn open_dump(&self, marker: &MappedFile) -> Option<File> {
        let is_own = process_in_name(&marker.path) == Some(self.own_pid);
        let file = is_own.then(|| self.root.open_mapped(self.pid, marker))??;
        let user = file.metadata().ok()?.uid();
        (user == 0 || self.is_its_user(user)).then_some(file)
    }

    /// Whether the file was last written before the program started.
    pub fn is_left_over(&self, file: &Metadata) -> bool {
        last_write(file) < self.started
    }

    fn is_its_user(&self, user: u32) -> bool {
        self.users.contains(&user) || numbers(self.pid, "Uid").contains(&user)
    }

    /// A service may make the file before it gives up being root. But in a PID namespace any
    /// process can have the id in the name of root's file.
    fn may_use_roots(&self, file: &Found) -> bool {
        let rights = || Rights::of(Proc(self.pid.0)).unwrap_or_else(|_| Rights::of_anyone());
        file.metadata().uid() == 0
            && (rights().allow(file, Access::Read) || self.writes_to(file.metadata()))
    }

    fn writes_to(&self, file: &Metadata) -> bool {
        let process = Proc(self.pid.0);
        let is_for_writing = |link: &str| {
            let facts = Status::from(process.read(&link.replace("fd", "fdinfo")).ok()?);
            let flags = i32::from_str_radix(facts.field("flags")?, 8).ok()?;
            // The descriptor may be another by now.
            let is_still = facts.field("ino")?.parse() == Ok(file.ino());
            Some(is_still && flags & (libc::O_WRONLY | libc::O_RDWR) != 0)
        };
        let mut descriptors = process.descriptors().unwrap_or_default().into_iter();
        descriptors.any(|(link, path)| {
            path.file_name() == self.perf_map_path().file_name()
                && process.metadata(&link).is_ok_and(|it| is_same(&it, file))
                && is_for_writing(&link) == Some(true)
        })
    }
}

fn is_same(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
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
