//! Turns each joined sample into a stack of the profile. Each address is named once.

use std::cell::LazyCell;

use awaitscope_stitch::{Names, Role, Shown, present, present_physical};
use awaitscope_symbolizer::{DebugSearch, FunctionName, KernelSymbols};
use rustc_hash::FxHashMap;

use super::managed::RuntimeNames;
use super::module_file::ModuleNames;
use super::{JoinedSample, Message, ModuleId, Place, RuntimeId};
use crate::cli::{Stacks, View};
use crate::profile::{Frame, FrameId, Kind, Profile};

/// Frames that look the same can differ in their role.
type Named = (FrameId, Role);

pub struct Namer {
    view: View,
    search: DebugSearch,
    profile: Profile,
    modules: FxHashMap<ModuleId, ModuleNames>,
    runtimes: FxHashMap<RuntimeId, RuntimeNames>,
    kernel: LazyCell<KernelSymbols>,
    named: FxHashMap<(Place, bool), Box<[Named]>>,
}

impl Namer {
    pub fn new(view: View, search: DebugSearch) -> Self {
        Self {
            view,
            search,
            profile: Profile::default(),
            modules: FxHashMap::default(),
            runtimes: FxHashMap::default(),
            kernel: LazyCell::new(|| {
                KernelSymbols::parse(&std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
            }),
            named: FxHashMap::default(),
        }
    }

    pub fn take(&mut self, message: Message) {
        match message {
            Message::Module(id, file) => {
                self.modules
                    .insert(id, ModuleNames::new(file, self.search.clone()));
            }
            Message::ModuleGone(gone) => {
                if let Some(module) = self.modules.remove(&gone) {
                    self.profile.problems.extend(module.problems());
                }
                let is_gone = |place| matches!(place, Place::InFile(id, _) if id == gone);
                self.named.retain(|&(place, _), _| !is_gone(place));
            }
            Message::Runtime(id, root, executable) => {
                self.runtimes
                    .insert(id, RuntimeNames::new(root, executable));
            }
            Message::Managed(id, place) => self.runtime(id).places.push(place),
            Message::RuntimeGone(gone) => {
                if let Some(runtime) = self.runtimes.remove(&gone) {
                    self.profile.problems.extend(runtime.problems());
                }
                let is_gone = |place| matches!(place, Place::Managed(id, _) if id == gone);
                self.named.retain(|&(place, _), _| !is_gone(place));
            }
            Message::MountsGone(namespace) => drop(namespace),
            Message::Note(note) => self.profile.notes.push(note),
            Message::Sample(sample) => self.add(sample),
        }
    }

    pub fn into_profile(mut self) -> Profile {
        let problems = self.modules.values().flat_map(ModuleNames::problems);
        self.profile.problems.extend(problems);
        self.profile
    }

    fn add(&mut self, sample: JoinedSample) {
        let shown = match self.view.stacks {
            Stacks::Logical => present(&sample.stack, self),
            Stacks::Physical => present_physical(&sample.stack, self),
        };
        let mut stack = Vec::with_capacity(shown.len() + sample.kernel.len());
        for shown in shown {
            let frame = match shown {
                Shown::Frame((frame, _)) => frame,
                Shown::Marker(marker) => self
                    .profile
                    .intern(Frame::bare(marker.name(), Kind::Marker)),
            };
            stack.pop_if(|&mut caller| !self.view.lines && self.is_closure_of(frame, caller));
            stack.push(frame);
        }
        stack.extend(
            sample
                .without_stack
                .map(|name| self.profile.intern(Frame::bare(name, Kind::Marker))),
        );
        for &address in sample.kernel.iter().rev() {
            let frame = self.frames(Place::Kernel(address), false)[0].0;
            // Where the kernel hides its addresses, all its frames are one.
            stack.pop_if(|&mut caller| {
                caller == frame && self.profile.frame(frame).kind == Kind::Marker
            });
            stack.push(frame);
        }
        self.profile.add(sample.process, &stack);
    }

    /// Without lines, a closure right under its function would look like recursion.
    fn is_closure_of(&self, inner: FrameId, outer: FrameId) -> bool {
        let (inner, outer) = (self.profile.frame(inner), self.profile.frame(outer));
        inner.closures > outer.closures && inner.name == outer.name
    }

    fn runtime(&mut self, id: RuntimeId) -> &mut RuntimeNames {
        self.runtimes
            .get_mut(&id)
            .expect("a runtime comes before its places")
    }

    fn look_up(&mut self, place: Place, suspended: bool) -> Box<[Named]> {
        let frames = match place {
            Place::Managed(runtime, number) => {
                let names = self
                    .runtimes
                    .get_mut(&runtime)
                    .expect("it came before its places");
                let mapped = |module, offset| self.modules.get_mut(&module)?.managed_frame(offset);
                let (frame, role) = names.frame(number, mapped);
                return [(self.profile.intern(frame), role)].into();
            }
            Place::InFile(module, offset) => {
                let names = self
                    .modules
                    .get_mut(&module)
                    .expect("it came before its samples");
                if let Some((frame, role)) = names.managed_frame(offset) {
                    return [(self.profile.intern(frame), role)].into();
                }
                names.frames(offset, suspended)
            }
            Place::Anonymous(address) => {
                vec![Frame::bare(format!("anon+{address:#x}"), Kind::Native)]
            }
            Place::Stub => vec![Frame::bare("RuntimeStub", Kind::Managed)],
            Place::Kernel(address) => vec![match self.kernel.name(address) {
                Some(name) => Frame::bare(FunctionName::demangle(name).text, Kind::Kernel),
                None => Frame::bare("[kernel]", Kind::Marker),
            }],
        };
        let named = |frame: Frame| {
            let role = Role::of(&frame.name);
            (self.profile.intern(frame), role)
        };
        frames.into_iter().map(named).collect()
    }
}

impl Names for Namer {
    type Address = Place;
    type Frame = Named;

    fn frames(&mut self, place: Place, suspended: bool) -> &[Named] {
        if !self.named.contains_key(&(place, suspended)) {
            let frames = self.look_up(place, suspended);
            self.named.insert((place, suspended), frames);
        }
        &self.named[&(place, suspended)]
    }

    fn role(&self, (_, role): Named) -> Role {
        role
    }

    fn same_function(&self, (one, _): Named, (other, _): Named) -> bool {
        let (one, other) = (self.profile.frame(one), self.profile.frame(other));
        one.name == other.name && one.closures == other.closures
    }
}
