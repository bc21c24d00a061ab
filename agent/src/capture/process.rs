//! One watched process: its code, and what the sampler has been told of it.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use awaitscope_ebpf::{
    Description, End, Image, MappedFile, MappingList, Pid, Pool, Sample, Sampler, Watch, now,
};
use awaitscope_symbolizer::FileOffset;

use super::address_space::{AddressSpace, Source};
use super::modules::{Module, Modules, is_generated};
use super::ring_search::RingSearch;
use crate::dotnet::{self, Recognition};
use crate::naming::Place;
use crate::profile::ProcessLabel;
use crate::target::{self, Root};

pub struct Process {
    pub pid: Pid,
    pub watch: Watch,
    /// Notices from before this time are already part of the state.
    pub since: u64,
    pub ring: RingSearch,
    pub dotnet: Recognition,
    /// The sampler's description is out of date.
    pub changed: bool,
    /// The last sweep did not find it.
    pub gone: bool,
    name: Arc<str>,
    root: Option<Arc<Root>>,
    space: AddressSpace,
    /// A JIT has put code where no room was known to be reserved for it.
    has_new_code_heap: bool,
    image: Option<Image>,
    /// Of the last description.
    serial: u32,
    published: MappingList,
    /// A newer list than the published one, made to finish a walk.
    unpublished: Option<MappingList>,
}

impl Process {
    /// A process of which nothing is known yet.
    pub fn new(pid: Pid, watch: Watch, since: u64) -> Self {
        Self {
            pid,
            watch,
            since,
            ring: RingSearch::default(),
            dotnet: Recognition::default(),
            changed: true,
            gone: false,
            name: "".into(),
            root: None,
            space: AddressSpace::default(),
            has_new_code_heap: false,
            image: None,
            serial: 0,
            published: MappingList::default(),
            unpublished: None,
        }
    }

    pub fn fork(&self, child: Pid, time: u64) -> Self {
        Self {
            name: Arc::clone(&self.name),
            space: self.space.forked(),
            ..Self::new(child, self.watch, time)
        }
    }

    pub fn label(&self) -> ProcessLabel {
        let (pid, name) = (self.pid.0, Arc::clone(&self.name));
        ProcessLabel { pid, name }
    }

    /// Learns the present state from `/proc`. Returns whether the process has any code.
    pub fn read(&mut self, pool: &mut Pool) -> io::Result<bool> {
        let time = now();
        let regions = target::regions(self.pid)?;
        if regions.is_empty() {
            return Ok(false);
        }
        self.since = time;
        self.name = target::name(self.pid).into();
        for region in regions.into_iter().filter(|region| region.executable) {
            self.map(region.mapped, pool);
        }
        Ok(true)
    }

    pub fn map(&mut self, mapped: MappedFile, pool: &mut Pool) {
        if !is_generated(&mapped) {
            self.ring.code_was_loaded();
        }
        self.dotnet.note(&mapped);
        if dotnet::is_code_heap(&mapped) {
            if self.space.is_generated(&mapped.addresses) {
                return;
            }
            self.has_new_code_heap = true;
        }
        self.space.map(mapped, self.serial + 1);
        self.outdate(pool);
    }

    /// A walk that stops at new code gets no async callers, and .NET maps its code a page at a time.
    /// So the room that it has reserved counts as code already.
    fn map_reserved_code(&mut self, pool: &mut Pool) {
        for region in target::regions(self.pid).unwrap_or_default() {
            if region.reserved && dotnet::is_code_heap(&region.mapped) {
                self.map(region.mapped, pool);
            }
        }
        self.has_new_code_heap = false;
    }

    pub fn execute(&mut self, name: &str, pool: &mut Pool) {
        self.name = name.into();
        self.root = None;
        self.dotnet = Recognition::default();
        self.space = AddressSpace::default();
        self.image = None;
        self.outdate(pool);
    }

    fn outdate(&mut self, pool: &mut Pool) {
        self.changed = true;
        pool.remove_mappings(self.unpublished.take().unwrap_or_default());
    }

    fn module(&mut self, source: &Source, modules: &mut Modules) -> Rc<Module> {
        let root = self
            .root
            .get_or_insert_with(|| Arc::new(Root::of(self.pid)));
        let open = || modules.open(self.pid, root, &source.mapped);
        Rc::clone(source.module.get_or_init(open))
    }

    /// Compiles tables before the first sample needs them, as long as room is plentiful.
    pub fn prepare(&mut self, modules: &mut Modules, pool: &mut Pool) {
        let space = self.space.clone();
        for source in space
            .sources()
            .filter(|source| !is_generated(&source.mapped))
        {
            let module = self.module(source, modules);
            if !pool.is_crowded() {
                module.compile(pool);
            }
        }
        self.outdate(pool);
    }

    /// Makes the sample's stack as whole and as true as it can be.
    pub fn complete(&mut self, sample: &mut Sample, modules: &mut Modules, pool: &mut Pool) {
        self.changed |= self.image.replace(sample.image) != Some(sample.image);
        let stale = |&address: &u64| {
            let mapping = self.space.find(address);
            mapping.is_none_or(|mapping| mapping.known_from > sample.serial)
        };
        if let Some(last_true) = sample.user.iter().position(stale) {
            sample.user.truncate(last_true + 1);
            sample.end = End::StaleMapping;
            return;
        }
        let mut last_obstacle = None;
        while sample.unfinished.is_some() {
            let list = self
                .unpublished
                .get_or_insert_with(|| pool.add_mappings(self.space.code(self.dotnet.is_found())));
            let obstacle = sample.finish(pool, list);
            let mapping = obstacle.and_then(|address| self.space.find(address));
            let Some(source) = mapping.filter(|_| obstacle != last_obstacle) else {
                break;
            };
            let source = Rc::clone(&source.source);
            self.module(&source, modules).compile(pool);
            self.outdate(pool);
            last_obstacle = obstacle;
        }
        // The thread did run at its first address, whatever is there.
        if let (true, Some(walk)) = (sample.user.is_empty(), &sample.unfinished) {
            sample.user.push(walk.address());
        }
        // A table that another process caused to be compiled is news to this one's description.
        self.changed |= sample.unfinished.is_some() && sample.end != End::NoMapping;
    }

    /// What is at `address` now.
    pub fn place(&mut self, address: u64, modules: &mut Modules) -> Place {
        let source = self.space.find(address).map(|mapping| &mapping.source);
        let Some(source) = source.filter(|source| !is_generated(&source.mapped)) else {
            return Place::Anonymous(address);
        };
        let offset = FileOffset(source.file_offset(address));
        let module = match source.module.get() {
            Some(module) => module.id,
            None => self.module(&Rc::clone(source), modules).id,
        };
        Place::InFile(module, offset)
    }

    /// Whether `address` is in a file of native code.
    pub fn is_native(&self, address: u64) -> bool {
        let mapping = self.space.find(address);
        mapping.is_some_and(|mapping| mapping.source.is_native())
    }

    /// Whether a sample has shown which program runs. Until then there is no use in publishing.
    pub fn was_sampled(&self) -> bool {
        self.image.is_some()
    }

    /// Does the slow part of [`publish`](Self::publish).
    pub fn list_mappings(&mut self, pool: &mut Pool) {
        if self.has_new_code_heap {
            self.map_reserved_code(pool);
        }
        self.unpublished
            .get_or_insert_with(|| pool.add_mappings(self.space.code(self.dotnet.is_found())));
    }

    pub fn publish(&mut self, sampler: &mut Sampler) {
        self.list_mappings(sampler.pool());
        let list = self.unpublished.take().unwrap_or_default();
        self.serial += 1;
        let description = Description {
            watch: self.watch,
            image: self.image,
            serial: self.serial,
            mappings: &list,
            ring: self.ring.location(),
        };
        sampler.publish(self.pid, &description);
        let old = std::mem::replace(&mut self.published, list);
        sampler.pool().remove_mappings(old);
        self.changed = false;
    }

    /// Gives back its part of the pool.
    pub fn release(mut self, pool: &mut Pool) {
        self.outdate(pool);
        pool.remove_mappings(self.published);
    }
}
