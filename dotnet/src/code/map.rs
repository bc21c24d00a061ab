//! All that the events have told of one process's code.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::events::{self, BodyKey, CodeEvent, Sighting};
use super::il_map::IlMap;
use super::index::{self, Index};
use super::module::ModulePlace;
use super::{Code, CodeId, MethodId, Module, ModuleId, RuntimeInfo};
use crate::allowance;
use crate::nettrace::Event;

/// About a million methods. Events past this are refused and counted.
const MAX_BYTES: usize = 1 << 30;
const BYTES_PER_PAGE: usize = 256;
/// The pages that bodies may cover beyond `PAGES_PER_EVENT` each: twice the largest. An event of
/// a few bytes can make the index visit thousands.
const SPARE_PAGES: usize = 16 << 10;
const PAGES_PER_EVENT: usize = 4;
const BYTES_PER_MODULE_PLACE: usize = 64;
const MAX_BODY_BYTES: u32 = 16 << 20;
/// A dynamic method's id is reused without end.
const MAX_BODIES_OF_A_METHOD: usize = 64;
const MAX_EARLY_IL_MAPS: usize = 64;
/// How far a ReadyToRun body of unknown length is taken to reach.
const MAX_UNSIZED_BYTES: u64 = 16 << 10;

/// Answers what code was at an address at a time. Its handles can be sent to other threads.
#[derive(Debug, Default)]
pub struct CodeMap {
    index: Index,
    /// ReadyToRun bodies of which only the start is known.
    entries: BTreeMap<u64, Arc<Code>>,
    methods: FxHashMap<MethodId, Vec<Arc<Code>>>,
    modules: FxHashMap<ModuleId, ModulePlace>,
    early_il_maps: FxHashMap<BodyKey, IlMap>,
    runtime: Option<RuntimeInfo>,
    bodies: u64,
    bytes: usize,
    spare_pages_used: usize,
    rundowns: u32,
    module_unloads: u64,
    refused: u64,
}

impl CodeMap {
    /// Takes any event of any session of the process. Returns the body that it tells of, if that is new.
    pub fn apply(&mut self, event: &Event<'_>) -> Option<Arc<Code>> {
        let parsed = events::parse(event).transpose()?;
        let Some(parsed) = parsed
            .ok()
            .filter(|_| self.bytes < MAX_BYTES.min(allowance::bytes()))
        else {
            self.refused += 1;
            return None;
        };
        match parsed {
            CodeEvent::Method(sighting, code) => {
                return self.note_method(sighting, code, event.time);
            }
            CodeEvent::PrecompiledEntry(code) => return self.note_entry(code),
            CodeEvent::IlMap(sighting, key, map) => self.note_il_map(sighting, key, map),
            CodeEvent::Module(sighting, module) => self.note_module(sighting, module),
            CodeEvent::Runtime(info) => self.runtime = Some(info),
            CodeEvent::RundownEnd => self.rundowns = self.rundowns.saturating_add(1),
        }
        None
    }

    /// The body that held `address` at `time`. Code that a rundown lists was always there, but for
    /// the times at which other code is known to have been.
    pub fn at(&self, address: u64, time: u64) -> Option<&Arc<Code>> {
        self.index.at(address, time).or_else(|| {
            // Each ReadyToRun method that runs is announced or listed, so the nearest start is its own.
            let reach = address.saturating_sub(MAX_UNSIZED_BYTES)..=address;
            let (&start, code) = self.entries.range(reach).next_back()?;
            (self.rundowns > 0 && !self.index.any_starts_in(start..address)).then_some(code)
        })
    }

    /// The bodies of `method`, in the order in which they became known.
    pub fn of_method(&self, method: MethodId) -> &[Arc<Code>] {
        self.methods.get(&method).map_or(&[], Vec::as_slice)
    }

    /// Every body, old ones too, in no order.
    pub fn bodies(&self) -> impl Iterator<Item = &Arc<Code>> {
        self.index.bodies().chain(self.entries.values())
    }

    /// The latest module with this id.
    pub fn module(&self, id: ModuleId) -> Option<&Arc<Module>> {
        self.modules.get(&id)?.get()
    }

    /// The latest module of each id, in no order.
    pub fn modules(&self) -> impl Iterator<Item = &Arc<Module>> {
        self.modules.values().filter_map(|place| place.get())
    }

    /// The runtime's version and GC mode, once a rundown has begun.
    pub fn runtime(&self) -> Option<&RuntimeInfo> {
        self.runtime.as_ref()
    }

    /// Whether a rundown has come to its end, so that the map has the code from before the session.
    pub fn has_rundown(&self) -> bool {
        self.rundowns > 0
    }

    /// How many modules have been unloaded. The addresses of their types can be used again.
    pub fn module_unloads(&self) -> u64 {
        self.module_unloads
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        let early = self.early_il_maps.values().map(IlMap::bytes);
        self.bytes + early.sum::<usize>() + self.modules.len() * BYTES_PER_MODULE_PLACE
    }

    /// How many events about code were malformed, or came when the map was full.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// Frees the bodies that were unloaded before `time`. It visits all: call it once a minute or so.
    pub fn forget_before(&mut self, time: u64) {
        self.index.forget_before(time);
        let kept: FxHashSet<_> = self.bodies().map(|code| code.id).collect();
        self.methods.retain(|_, bodies| {
            bodies.retain(|code| kept.contains(&code.id));
            !bodies.is_empty()
        });
        // A body that its first page has forgotten can still be held by another.
        let mut counted = FxHashSet::default();
        let held = self.index.held().chain(self.entries.values());
        let held = held.filter(|code| counted.insert(code.id));
        self.bytes = held.map(|code| body_bytes(code)).sum::<usize>()
            + self.modules().map(|it| module_bytes(it)).sum::<usize>();
    }

    fn admit(&mut self, mut code: Code) -> Arc<Code> {
        self.bodies += 1;
        self.bytes += body_bytes(&code);
        code.id = CodeId(self.bodies);
        code.module = self.modules.entry(code.module_id).or_default().clone();
        let code = Arc::new(code);
        let bodies = self.methods.entry(code.method).or_default();
        bodies.retain(|body| body.size != 0 || body.start != code.start);
        if bodies.len() == MAX_BODIES_OF_A_METHOD {
            bodies.remove(0);
        }
        bodies.push(code.clone());
        code
    }

    fn note_method(&mut self, sighting: Sighting, code: Code, time: u64) -> Option<Arc<Code>> {
        self.spare_pages_used = self.spare_pages_used.saturating_sub(PAGES_PER_EVENT);
        let pages = || index::pages(code.start..code.end()).count();
        if !(1..=MAX_BODY_BYTES).contains(&code.size)
            || self.spare_pages_used + pages() > SPARE_PAGES
        {
            self.refused += 1;
            return None;
        }
        self.spare_pages_used += pages();
        self.entries.remove(&code.start);
        let known = self.index.find(&code).cloned();
        let is_new = known.is_none();
        let code = known.unwrap_or_else(|| self.admit(code));
        self.index.note(&code, sighting, time);
        if let Some(map) = self.early_il_maps.remove(&(code.method, code.version)) {
            self.bytes += attach(map, &code);
        }
        is_new.then_some(code)
    }

    fn note_entry(&mut self, code: Code) -> Option<Arc<Code>> {
        let start = code.start;
        if start == 0 || self.entries.contains_key(&start) || self.index.at(start, 0).is_some() {
            return None;
        }
        let code = self.admit(code);
        self.entries.insert(start, code.clone());
        Some(code)
    }

    fn note_il_map(&mut self, sighting: Sighting, key: BodyKey, map: IlMap) {
        if sighting == Sighting::Listed {
            if self.early_il_maps.len() == MAX_EARLY_IL_MAPS {
                self.early_il_maps.clear();
            }
            self.early_il_maps.insert(key, map);
        } else if let Some(code) = self.of_method(key.0).iter().rfind(|it| it.version == key.1) {
            self.bytes += attach(map, code);
        }
    }

    fn note_module(&mut self, sighting: Sighting, module: Module) {
        self.module_unloads += u64::from(sighting == Sighting::Unloaded);
        let place = self.modules.entry(module.id).or_default();
        match place.get() {
            Some(known) if **known == module || sighting == Sighting::Unloaded => return,
            // The id is reused. The old module's bodies keep the old place.
            Some(_) => *place = ModulePlace::default(),
            None => {}
        }
        self.bytes += module_bytes(&module);
        place.get_or_init(|| Arc::new(module));
    }
}

/// Returns how many bytes `code` has grown by.
fn attach(map: IlMap, code: &Code) -> usize {
    let bytes = map.bytes();
    code.il_map.set(map).map_or(0, |()| bytes)
}

fn body_bytes(code: &Code) -> usize {
    size_of::<Code>()
        + (code.type_name.len() + code.name.len() + code.signature.len())
        + code.il_map.get().map_or(0, IlMap::bytes)
        + index::pages(code.start..code.end()).count() * BYTES_PER_PAGE
}

fn module_bytes(module: &Module) -> usize {
    size_of::<Module>() + module.path.len() + module.pdb.as_ref().map_or(0, |pdb| pdb.path.len())
}
