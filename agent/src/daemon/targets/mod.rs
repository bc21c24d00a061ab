//! Keeps the capture watching the processes that the settings choose.
//!
//! **Strategy.** The kernel tells of each fork and exec, so a search reads only what has changed.
//! Nothing tells of a move to another cgroup, so each search also reads a few others again.
//!
//! **Gaps.** A process is not sampled before the first search after its start.

mod cgroup;
mod containers;
mod selection;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use awaitscope_ebpf::Pid;
use awaitscope_proc::Proc;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use self::cgroup::Cgroup;
use self::containers::Containers;
use self::selection::Facts;
pub use self::selection::Selection;
use crate::capture::{AsyncCode, Capture, Refusal};
use crate::dotnet::session::WATCHDOG;
use crate::profile::Labels;
use crate::{console, target};

pub const TIME_BETWEEN_SEARCHES: Duration = Duration::from_millis(500);
/// In case that a notice was missed without a word.
const TIME_BETWEEN_LISTINGS: Duration = Duration::from_secs(30);
/// It doubles: whatever starts a process moves it at once, and later moves are rare.
const SHORTEST_TIME_BETWEEN_READINGS: Duration = Duration::from_millis(400);
const LONGEST_TIME_BETWEEN_READINGS: Duration = Duration::from_secs(20);
const READ_AGAIN_IN_A_SEARCH: usize = 32;
/// Rings and samples must be taken meanwhile. The rest follows at once.
const LONGEST_SEARCH: Duration = Duration::from_millis(20);

/// As the API gives it.
#[derive(Serialize)]
pub struct Target {
    pub pid: u32,
    name: String,
    executable: Option<String>,
    cgroup: String,
    #[serde(serialize_with = "super::http::as_object")]
    labels: Labels,
    /// Where its async callers come from.
    pub runtime: Option<AsyncCode>,
    /// Why it is not profiled.
    pub problem: Option<&'static str>,
}

struct Known {
    facts: Facts,
    refusal: Option<Refusal>,
}

#[derive(Default)]
pub struct Finder {
    selection: Selection,
    /// When each process that was chosen by its id has started: a later one with that id is not meant.
    pinned: FxHashMap<u32, u64>,
    known: FxHashMap<Pid, Known>,
    due: FxHashSet<Pid>,
    /// Each of `known` once, by the time of its next reading, with the pause before that.
    round: BinaryHeap<Reverse<(Instant, Duration, u32)>>,
    containers: Containers,
    listed: Option<Instant>,
    has_warned: FxHashSet<Refusal>,
    /// The processes that ended before a search, so that nobody knows whether they were chosen.
    pub missed: u64,
}

/// A selection whose processes exist.
pub struct Checked(Selection, FxHashMap<u32, u64>);

impl Finder {
    /// A process that was chosen already may have ended since.
    pub fn check(&self, selection: Selection) -> Result<Checked> {
        let pin = |&pid: &u32| {
            if let Some(&start) = self.pinned.get(&pid) {
                return Ok((pid, start));
            }
            target::exit_handle(Pid(pid))?;
            let unreadable = |error| target::unreadable(Pid(pid), &error);
            let regions = target::regions(Pid(pid)).map_err(unreadable)?;
            ensure!(!regions.is_empty(), target::without_user_code(Pid(pid)));
            Ok((pid, Proc(pid).start_ticks().map_err(unreadable)?))
        };
        let pinned = selection.pids.iter().map(pin).collect::<Result<_>>()?;
        Ok(Checked(selection, pinned))
    }

    /// The next search looks at every process anew.
    pub fn select(&mut self, Checked(selection, pinned): Checked) {
        (self.selection, self.pinned, self.listed) = (selection, pinned, None);
        self.due.extend(self.known.keys());
    }

    pub fn describe(&self) -> String {
        self.selection.describe()
    }

    /// Returns whether it has got to the end.
    pub fn search(&mut self, capture: &mut Capture) -> bool {
        let began = Instant::now();
        self.note_changes(capture);
        for pid in Vec::from_iter(self.due.iter().copied()) {
            self.due.remove(&pid);
            self.examine(pid, capture);
            if began.elapsed() > LONGEST_SEARCH {
                return false;
            }
        }
        self.read_some_again(capture);
        capture.look_for_rings();
        capture.retry_runtimes();
        true
    }

    /// The chosen processes, by id.
    pub fn targets(&self, capture: &Capture) -> Vec<Target> {
        let target = |(&pid, known): (&Pid, &Known)| {
            let (facts, watched) = (&known.facts, capture.watched(pid));
            (watched.is_some() || known.refusal.is_some()).then(|| Target {
                pid: pid.0,
                name: facts.name.clone(),
                executable: facts.executable.clone(),
                cgroup: facts.cgroup.path.clone(),
                labels: self.selection.labels(facts),
                runtime: watched.flatten(),
                problem: known.refusal.map(Refusal::remedy),
            })
        };
        let mut targets = Vec::from_iter(self.known.iter().filter_map(target));
        targets.sort_by_key(|target| target.pid);
        targets
    }

    fn note_changes(&mut self, capture: &mut Capture) {
        let stirred = capture.take_stirred();
        let is_by_pid = self.selection.is_by_pid_alone();
        let own = [Some(0), Some(std::process::id()), WATCHDOG.pid()];
        let may_matter = |pid: &Pid| match is_by_pid {
            true => self.pinned.contains_key(&pid.0),
            false => !own.contains(&Some(pid.0)),
        };
        if stirred.is_none()
            || self
                .listed
                .is_none_or(|it| it.elapsed() > TIME_BETWEEN_LISTINGS)
        {
            self.listed = Some(Instant::now());
            let is_news = |pid: &Pid| stirred.is_none() || !self.known.contains_key(pid);
            let all = Proc::all().map(|it| Pid(it.0));
            self.due.extend(all.filter(may_matter).filter(is_news));
        }
        self.due
            .extend(stirred.into_iter().flatten().filter(may_matter));
    }

    fn read_some_again(&mut self, capture: &mut Capture) {
        let now = Instant::now();
        for _ in 0..READ_AGAIN_IN_A_SEARCH {
            let Some(&Reverse((_, pause, pid))) = self.round.peek().filter(|it| it.0.0 <= now)
            else {
                break;
            };
            self.round.pop();
            let pid = Pid(pid);
            let Some((cgroup, names)) = self.place(pid) else {
                self.known.remove(&pid);
                continue;
            };
            self.read_again(pid, (pause * 2).min(LONGEST_TIME_BETWEEN_READINGS));
            let Known { facts, refusal } = &self.known[&pid];
            if (&cgroup, &names) != (&facts.cgroup, &facts.names)
                || *refusal == Some(Refusal::TooMany)
            {
                self.examine(pid, capture);
            }
        }
    }

    fn read_again(&mut self, pid: Pid, pause: Duration) {
        self.round
            .push(Reverse((Instant::now() + pause, pause, pid.0)));
    }

    fn place(&mut self, pid: Pid) -> Option<(Cgroup, containers::Names)> {
        let text = match Proc(pid.0).read("cgroup") {
            // As on a kernel without cgroups.
            Err(_) if !target::has_exited(pid) => Vec::new(),
            text => text.ok()?,
        };
        let cgroup = Cgroup::parse(&String::from_utf8_lossy(&text));
        let names = cgroup.container().map(|id| self.containers.names(&id));
        Some((cgroup, names.unwrap_or_default()))
    }

    fn examine(&mut self, pid: Pid, capture: &mut Capture) {
        let process = Proc(pid.0);
        let (Ok(name), Some((cgroup, names))) = (process.name(), self.place(pid)) else {
            self.missed += u64::from(!self.known.contains_key(&pid));
            return;
        };
        let link = process.link("exe");
        // A thread of the kernel's runs no program.
        let runs_code = !matches!(&link, Err(error) if error.kind() == ErrorKind::NotFound);
        let executable = link
            .ok()
            .map(|it| it.to_string_lossy().trim_end_matches(" (deleted)").into());
        let facts = Facts {
            name,
            executable,
            cgroup,
            names,
        };
        let is_pinned =
            (self.pinned.get(&pid.0)).is_some_and(|&it| process.start_ticks().ok() == Some(it));
        let mut refusal = None;
        if runs_code && (is_pinned || self.selection.takes(&facts)) {
            refusal = capture.watch(pid, self.selection.labels(&facts)).err();
        } else if runs_code {
            capture.release(pid);
        }
        refusal.take_if(|it| *it == Refusal::NoCode);
        if let Some(refusal) = refusal.filter(|&it| self.has_warned.insert(it)) {
            console::warn(format_args!(
                "{} ({pid}) is not profiled: {}. /api/v1/targets lists any more such",
                facts.name,
                refusal.remedy()
            ));
        }
        if self.known.insert(pid, Known { facts, refusal }).is_none() {
            self.read_again(pid, SHORTEST_TIME_BETWEEN_READINGS);
        }
    }
}
