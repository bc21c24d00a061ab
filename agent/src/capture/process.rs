//! One watched process: its code, and what the sampler has been told of it.

use std::fs::File;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use awaitscope_ebpf::{Description, Image, MappedFile, Pid, Pool, Sample, Watch, now};

use super::Shared;
use super::address_space::AddressSpace;
use super::lists::Lists;
use super::modules::Module;
use super::ring_search::RingSearch;
use super::samples::without_stack;
use super::source::{Source, is_generated};
use super::walks::CodeSearch;
use crate::dotnet::{self, Recognition};
use crate::jit;
use crate::profile::{Labels, ProcessLabel};
use crate::target::{self, Root};

pub struct Process {
    pub pid: Pid,
    pub watch: Watch,
    /// Notices from before this time are already part of the state.
    pub since: u64,
    pub ring: RingSearch,
    pub dotnet: Recognition,
    pub jit: jit::Watch,
    /// The sampler's description is out of date.
    pub changed: bool,
    /// The last sweep did not find it.
    pub gone: bool,
    pub(super) space: AddressSpace,
    pub(super) lists: Lists,
    pub(super) image: Option<Image>,
    pub(super) code_search: CodeSearch,
    /// One with its id that is made after this time is another.
    first_seen: u64,
    name: Arc<str>,
    pub labels: Labels,
    /// As it was last seen, here or in an ancestor.
    pub(super) root: Arc<Root>,
    /// Keeps its debug files within reach until its last sample is named.
    pub(super) mounts: Option<Arc<File>>,
    /// A JIT has put code where no room was known to be reserved for it.
    has_new_code_heap: bool,
}

impl Process {
    /// The process that had `pid` at `time`. Nothing else is known of it yet.
    pub fn new(pid: Pid, watch: Watch, time: u64) -> Self {
        Self {
            pid,
            watch,
            since: 0,
            ring: RingSearch::default(),
            dotnet: Recognition::default(),
            jit: jit::Watch::default(),
            changed: true,
            gone: false,
            space: AddressSpace::default(),
            lists: Lists::default(),
            image: None,
            code_search: CodeSearch::default(),
            first_seen: time,
            name: "".into(),
            labels: Labels::default(),
            root: Arc::default(),
            mounts: None,
            has_new_code_heap: false,
        }
    }

    pub fn fork(&self, child: Pid, time: u64) -> Self {
        Self {
            name: Arc::clone(&self.name),
            root: Arc::clone(&self.root),
            mounts: self.mounts.clone(),
            space: self.space.forked(),
            jit: self.jit.forked(),
            ..Self::new(child, self.watch, time)
        }
    }

    pub fn label(&self) -> ProcessLabel {
        ProcessLabel {
            pid: self.pid.0,
            name: Arc::clone(&self.name),
            labels: Arc::clone(&self.labels),
        }
    }

    /// Whether its id leads to it, or to nobody. Events are taken late, so ask before each reading.
    pub fn has_its_id(&self, shared: &Shared) -> bool {
        shared.sampler.is_unchanged_since(self.pid, self.first_seen)
    }

    /// Whether `sample` is of this process, and not of a later one with its id.
    pub fn made(&self, sample: &Sample) -> bool {
        !sample.image.is_born_after(self.first_seen)
    }

    /// Whether `sample` may be of the program that it is known to run.
    pub fn ran_in(&self, sample: &Sample) -> bool {
        // Inside an exec, the notice and the new image do not come at one instant.
        without_stack(sample.end).is_some() || self.image.is_none_or(|it| it == sample.image)
    }

    /// Learns the present state from `/proc`. Returns whether the process has any code.
    pub fn read(&mut self, shared: &mut Shared) -> io::Result<bool> {
        let time = now();
        let code = self.read_code(shared)?;
        if code.is_empty() {
            return Ok(false);
        }
        self.since = time;
        // Samples of the old program may still come, and the first of a new one will tell.
        if !self.was_sampled() {
            self.name = target::name(self.pid).into();
        }
        self.follow_root();
        self.space.keep_only(&code);
        self.outdate(shared.sampler.pool());
        self.add_missing(code, time, shared);
        Ok(true)
    }

    /// Returns whether it could be read.
    fn follow_root(&mut self) -> bool {
        let has_moved = Root::follow(&mut self.root, self.pid);
        if has_moved == Some(true) {
            self.mounts = self.root.hold_mounts(self.pid).map(Arc::new);
        }
        has_moved.is_some()
    }

    pub(super) fn read_code(&self, shared: &Shared) -> io::Result<Vec<MappedFile>> {
        if !self.has_its_id(shared) {
            return Ok(Vec::new());
        }
        let regions = target::regions(self.pid)?.into_iter();
        let code = regions.filter(|region| region.executable);
        Ok(code.map(|region| region.mapped).collect())
    }

    pub(super) fn add_missing(&mut self, code: Vec<MappedFile>, time: u64, shared: &mut Shared) {
        for mapped in code {
            if !self.space.has(&mapped) {
                self.map(mapped, time, shared);
            }
        }
    }

    /// Notices are lost, and it cannot be read: forgets what they may well have replaced.
    pub fn doubt_code(&mut self, shared: &mut Shared) {
        match self.was_sampled() {
            true => self.space.drop_unsettled(),
            // No sample could show that it has run another program.
            false => self.space = AddressSpace::default(),
        }
        self.outdate(shared.sampler.pool());
    }

    /// Adds code that is there from `time` on.
    pub fn map(&mut self, mapped: MappedFile, time: u64, shared: &mut Shared) {
        if !is_generated(&mapped) {
            self.ring.code_was_loaded();
        }
        self.dotnet.note(&mapped);
        if !self.dotnet.is_found() && self.jit.note(&mapped) && self.has_its_id(shared) {
            self.jit.follow(self.pid, &mapped);
        }
        if dotnet::is_code_heap(&mapped) {
            if self.space.is_generated(&mapped.addresses) {
                return;
            }
            self.has_new_code_heap = true;
        }
        let source = self.source(mapped, time, shared);
        self.space.map(source, self.lists.next_serial());
        self.outdate(shared.sampler.pool());
    }

    /// A walk that stops at new code gets no async callers, and .NET maps its code a page at a time.
    /// So the room that it has reserved counts as code already.
    fn map_reserved_code(&mut self, shared: &mut Shared) {
        for region in target::regions(self.pid).unwrap_or_default() {
            if region.reserved && dotnet::is_code_heap(&region.mapped) {
                self.map(region.mapped, 0, shared);
            }
        }
        self.has_new_code_heap = false;
    }

    pub fn execute(&mut self, name: &str, time: u64, shared: &mut Shared) {
        self.name = name.into();
        self.dotnet = Recognition::default();
        self.jit = jit::Watch::executed(time);
        self.space = AddressSpace::default();
        self.image = None;
        self.code_search = CodeSearch::default();
        self.outdate(shared.sampler.pool());
    }

    pub(super) fn outdate(&mut self, pool: &mut Pool) {
        self.changed = true;
        self.lists.drop_own(pool);
    }

    /// The module of `source`, whose code ran at `time`.
    pub(super) fn module(&mut self, source: &Source, time: u64, shared: &mut Shared) -> Rc<Module> {
        if let Some(module) = source.module() {
            return Rc::clone(module);
        }
        let pid = self.has_its_id(shared).then_some(self.pid);
        let root = match pid.is_some() && self.follow_root() {
            true => Arc::clone(&self.root),
            false => Arc::new(self.root.stale()),
        };
        Rc::clone(source.open(pid, &root, time, shared))
    }

    /// Compiles tables before the first sample needs them, as long as room is plentiful.
    pub fn prepare(&mut self, shared: &mut Shared) {
        let space = self.space.clone();
        for source in space.sources().filter(|it| !is_generated(&it.mapped)) {
            let module = self.module(source, now(), shared);
            if !shared.sampler.pool().is_crowded() {
                module.compile(shared.sampler.pool());
            }
        }
        self.outdate(shared.sampler.pool());
    }

    /// Whether a sample has shown which program runs. Until then there is no use in publishing.
    pub fn was_sampled(&self) -> bool {
        self.image.is_some()
    }

    /// Gives the walks through code that has stopped changing back to the sampler.
    pub fn settle(&mut self, time: u64) {
        self.changed |= self.space.settle(time);
    }

    pub fn publish(&mut self, shared: &mut Shared) {
        if self.has_its_id(shared) {
            if self.has_new_code_heap {
                self.map_reserved_code(shared);
            }
            let code = self.space.settled_code(self.dotnet.is_found());
            let (serial, mappings) = self.lists.renew(shared.sampler.pool(), code);
            let description = Description {
                watch: self.watch,
                image: self.image,
                serial,
                mappings,
                ring: self.ring.location(),
            };
            shared.sampler.publish(self.pid, &description);
        }
        self.changed = false;
    }

    /// Gives back its part of the pool.
    pub fn release(self, pool: &mut Pool) {
        self.lists.release(pool);
    }
}
