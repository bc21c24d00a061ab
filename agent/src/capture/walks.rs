//! Checks and finishes a process's walks, and tells what is at their addresses.

use std::ops::Range;
use std::rc::Rc;

use awaitscope_ebpf::{End, Pid, Sample, now};
use awaitscope_proc::Proc;
use awaitscope_symbolizer::FileOffset;

use super::Shared;
use super::address_space::Mapping;
use super::process::Process;
use super::samples::without_stack;
use super::source::is_generated;
use crate::naming::{ModuleId, Place};

const FIRST_PAUSE: u64 = 10_000_000;
const LONGEST_PAUSE: u64 = 10_000_000_000;

/// When to look again for code that came without a notice, as by `mremap`. Most walks that end at an
/// unknown address have only gone astray, so it gets rarer while it finds nothing.
#[derive(Default)]
pub struct CodeSearch {
    last: u64,
    pause: u64,
}

impl Process {
    /// Makes the sample's stack as whole and as true as it can be.
    pub fn complete(&mut self, sample: &mut Sample, shared: &mut Shared) {
        if without_stack(sample.end).is_some() {
            return;
        }
        self.changed |= self.image.replace(sample.image).is_none();
        let (serial, time) = (sample.serial, sample.time);
        let mut last: Option<&Mapping> = None;
        let stale = |address: &u64| {
            let same = last.filter(|it| it.addresses.contains(address));
            last = same.or_else(|| self.space.find_at(*address, time));
            last.is_none_or(|mapping| mapping.known_from > serial)
        };
        let last_true = sample.user.iter().position(stale);
        let last_true = last_true.or_else(|| self.finish_walk(sample, shared));
        if let Some(last_true) = last_true {
            sample.user.truncate(last_true + 1);
            sample.end = End::StaleMapping;
        }
    }

    /// Returns the first of the new frames whose code is only known from after the sample.
    fn finish_walk(&mut self, sample: &mut Sample, shared: &mut Shared) -> Option<usize> {
        let start = sample.unfinished.as_ref()?.address();
        let runs_dotnet = self.dotnet.is_found();
        let reader = runs_dotnet.then(|| Proc(self.pid.0).live_thread());
        let reader = reader.flatten().map_or(self.pid, Pid);
        let (done, mut last_obstacle) = (sample.user.len(), None);
        loop {
            let pool = shared.sampler.pool();
            let list = self.lists.own(pool, || self.space.code(runs_dotnet));
            let obstacle = sample.finish(reader, pool, list);
            let mapping = obstacle.and_then(|address| self.space.find(address));
            let Some(mapping) = mapping.filter(|_| obstacle != last_obstacle) else {
                break;
            };
            let source = Rc::clone(&mapping.source);
            let module = self.module(&source, sample.time, shared);
            module.compile(shared.sampler.pool());
            self.outdate(shared.sampler.pool());
            last_obstacle = obstacle;
        }
        let is_later = |&address: &u64| self.space.find_at(address, sample.time).is_none();
        let later = sample.user[done..].iter().position(is_later);
        let end = sample.unfinished.as_ref()?.address();
        // The thread did run at its first address, whatever is there.
        if sample.user.is_empty() {
            sample.user.push(end);
        }
        if sample.end == End::NoMapping {
            self.look_for_code(end, shared);
        } else {
            // A table that another process caused to be compiled is news to this one's description.
            self.changed |= !self.space.is_unsettled(start);
        }
        later.map(|index| done + index)
    }

    fn look_for_code(&mut self, address: u64, shared: &mut Shared) {
        let CodeSearch { last, pause } = self.code_search;
        let time = now();
        if time < last + pause {
            return;
        }
        let code = self.read_code(shared).unwrap_or_default();
        let is_there = code.iter().any(|it| it.addresses.contains(&address));
        let pause = if is_there { 0 } else { pause * 2 };
        self.code_search = CodeSearch {
            last: time,
            pause: pause.clamp(FIRST_PAUSE, LONGEST_PAUSE),
        };
        if is_there {
            self.add_missing(code, time, shared);
        }
    }

    /// What was at `address` at `time`.
    pub fn place(&mut self, address: u64, time: u64, shared: &mut Shared) -> Place {
        let source = self.space.find_at(address, time).map(|it| &it.source);
        let Some(source) = source.filter(|source| !is_generated(&source.mapped)) else {
            return Place::Anonymous(address);
        };
        let offset = FileOffset(source.file_offset(address));
        let module = match source.module() {
            Some(module) => module.id,
            None => self.module(&Rc::clone(source), time, shared).id,
        };
        Place::InFile(module, offset)
    }

    /// The same for the addresses of a stack, most of which are in the mapping of the one before.
    pub fn placer(&mut self, time: u64, shared: &mut Shared) -> impl FnMut(u64) -> Place {
        let mut last = None::<(Range<u64>, ModuleId, u64)>;
        move |address| {
            if let Some((_, module, origin)) = last.as_ref().filter(|it| it.0.contains(&address)) {
                return Place::InFile(*module, FileOffset(address.wrapping_sub(*origin)));
            }
            let place = self.place(address, time, shared);
            if let (Place::InFile(module, offset), Some(it)) = (place, self.space.find(address)) {
                last = Some((it.addresses.clone(), module, address.wrapping_sub(offset.0)));
            }
            place
        }
    }

    /// Whether `address` is in a file of native code.
    pub fn is_native(&self, address: u64) -> bool {
        let mapping = self.space.find(address);
        mapping.is_some_and(|mapping| mapping.source.is_native())
    }
}
