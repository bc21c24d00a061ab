//! Turns each joined sample into a stack of the profile. Each address is named once.

use std::cell::LazyCell;
use std::sync::Arc;

use awaitscope_stitch::{
    Cause, LogicalStack, Names, Role, Shown, Step, present, present_blocked, present_physical,
};
use awaitscope_symbolizer::{DebugSearch, FunctionName, KernelSymbols};
use rustc_hash::FxHashMap;

use super::generated::{Gaps, HeldStacks, Slot, Unnamed};
use super::managed::RuntimeNames;
use super::module_file::ModuleNames;
use super::slots::Slots;
use super::{JoinedSample, Message, ModuleId, Place, RuntimeId};
use crate::cli::{Stacks, View};
use crate::profile::{Frame, FrameId, Kind, Profile};
use crate::spent::{Scale, Spent};
use crate::worst::LONG_POLL;

const SAMPLES_BETWEEN_SETTLING: u64 = 256;
const SPAWN_BLOCKING: &str = "awaitscope_sdk::task::spawn_blocking";

/// Frames that look the same can differ in their role.
type Named = (FrameId, Role);

pub struct Namer {
    view: View,
    scale: Scale,
    search: DebugSearch,
    profile: Profile,
    modules: FxHashMap<ModuleId, ModuleNames>,
    runtimes: FxHashMap<RuntimeId, RuntimeNames>,
    told: Vec<Frame>,
    kernel: LazyCell<KernelSymbols>,
    named: FxHashMap<(Place, bool), Box<[Named]>>,
    /// By the address of their names.
    held: FxHashMap<usize, HeldStacks>,
    gaps: Gaps,
    samples: u64,
    weight: u64,
}

impl Namer {
    pub fn new(view: View, scale: Scale, search: DebugSearch) -> Self {
        Self {
            view,
            scale,
            search,
            profile: Profile::default(),
            modules: FxHashMap::default(),
            runtimes: FxHashMap::default(),
            told: Vec::new(),
            kernel: LazyCell::new(|| {
                KernelSymbols::parse(&std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
            }),
            named: FxHashMap::default(),
            held: FxHashMap::default(),
            gaps: Gaps::default(),
            samples: 0,
            weight: 0,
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
            Message::Told(frame) => self.told.push(frame),
            Message::Note(note) => self.profile.notes.push(note),
            Message::Sample(sample) => self.add(sample),
        }
    }

    pub fn into_profile(mut self) -> Profile {
        for held in self.held.into_values() {
            held.settle(&mut self.profile, &mut self.gaps);
        }
        if let Some(problem) = self.gaps.problem(self.weight) {
            self.profile.problems.shift_insert(0, problem);
        }
        let problems = self.modules.values().flat_map(ModuleNames::problems);
        self.profile.problems.extend(problems);
        self.profile
    }

    fn add(&mut self, mut sample: JoinedSample) {
        self.samples += 1;
        if self.samples.is_multiple_of(SAMPLES_BETWEEN_SETTLING) {
            let is_due = |held: &mut HeldStacks| held.names.is_complete() || held.is_full();
            for (_, held) in self.held.extract_if(|_, held| is_due(held)) {
                held.settle(&mut self.profile, &mut self.gaps);
            }
        }
        if let Spent::Waiting(_, cause @ Cause::Unknown) = &mut sample.spent
            && let Some(&Step::Waiting(Place::Managed(runtime, place))) = sample.stack.steps.last()
        {
            *cause = self.runtime(runtime).cause(place);
        }
        let (stacks, weight) = (self.view.stacks, self.scale.weight(sample.spent));
        if weight == 0 && !matches!(sample.spent, Spent::Poll(LONG_POLL..)) {
            return;
        }
        self.weight = self.weight.saturating_add(weight);
        let listed = self.for_worst(&sample);
        let Some(jit) = sample.jit.take() else {
            let shown = shown(stacks, sample.spent, &sample.stack, self);
            self.note_interval(listed, &shown, Some);
            let stack = self.complete(shown, sample.leaf(), &sample.kernel, Some);
            if weight > 0 {
                self.profile.add(sample.process, &stack, weight);
            }
            return;
        };
        let key = Arc::as_ptr(&jit.names).addr();
        let mut held = (self.held.remove(&key)).unwrap_or_else(|| HeldStacks::new(jit.names));
        let mut addresses = jit.addresses.into_iter();
        let leaf = sample.leaf();
        let stack = (sample.stack).map(|place| (place, addresses.next().unwrap_or(0)));
        let shown = shown(
            stacks,
            sample.spent,
            &stack,
            &mut Slots::new(self, &mut held),
        );
        self.note_interval(listed, &shown, Slot::named);
        let stack = self.complete(shown, leaf, &sample.kernel, Slot::named);
        if weight > 0 {
            held.add(sample.process, jit.time, &stack, weight);
        }
        self.held.insert(key, held);
    }

    /// `None` for a block on a thread that is there for blocking, which starves nobody.
    fn for_worst(&mut self, sample: &JoinedSample) -> Option<Spent> {
        if !matches!(sample.spent, Spent::Blocked(_)) {
            return Some(sample.spent);
        }
        let site = sample
            .stack
            .steps
            .windows(2)
            .rev()
            .find_map(|pair| match pair {
                [Step::Call(site), Step::Spawn] => Some(*site),
                _ => None,
            });
        let spawners = site.map_or(Vec::new(), |site| self.frames(site, false).to_vec());
        let mut names = spawners.iter().map(|it| &self.profile.frame(it.0).name);
        (!names.any(|name| **name == *SPAWN_BLOCKING)).then_some(sample.spent)
    }

    fn note_interval<F: Copy>(
        &mut self,
        spent: Option<Spent>,
        shown: &[Shown<(F, Role)>],
        named: impl Fn(F) -> Option<FrameId>,
    ) {
        let (intervals, nanoseconds) = match spent {
            Some(Spent::Blocked(time)) => (&mut self.profile.blocks, time),
            Some(Spent::Poll(time)) => (&mut self.profile.polls, time),
            _ => return,
        };
        let frames = shown.iter().filter_map(|shown| match *shown {
            Shown::Frame((frame, role)) => Some((named(frame)?, role)),
            Shown::Marker(_) => None,
        });
        intervals.add(&Vec::from_iter(frames), nanoseconds);
    }

    /// Adds markers and kernel frames. `named` tells which frame of the profile an `F` is, if it is one yet.
    fn complete<F: Copy + PartialEq + From<FrameId>>(
        &mut self,
        shown: Vec<Shown<(F, Role)>>,
        leaf: Leaf,
        kernel: &[u64],
        named: impl Fn(F) -> Option<FrameId>,
    ) -> Vec<F> {
        let mut stack = Vec::with_capacity(shown.len() + kernel.len());
        for shown in shown {
            let frame = match shown {
                Shown::Frame((frame, _)) => frame,
                Shown::Marker(marker) => self.marker(marker.name()).into(),
            };
            stack.pop_if(|&mut caller| {
                let both = named(frame).zip(named(caller)).filter(|_| !self.view.lines);
                both.is_some_and(|(frame, caller)| self.is_closure_of(frame, caller))
            });
            stack.push(frame);
        }
        stack.extend(leaf.without_stack.map(|name| F::from(self.marker(name))));
        for &address in kernel.iter().rev() {
            let frame = self.frames(Place::Kernel(address), false)[0].0;
            // Where the kernel hides its addresses, all its frames are one.
            stack.pop_if(|caller| {
                *caller == frame.into() && self.profile.frame(frame).kind == Kind::Marker
            });
            stack.push(frame.into());
        }
        stack.extend(leaf.marker.map(|name| F::from(self.marker(name))));
        stack
    }

    fn marker(&mut self, name: &str) -> FrameId {
        self.profile.intern(Frame::bare(name, Kind::Marker))
    }

    /// Set if no file names the code at `place`, so that a JIT may.
    pub fn unnamed(&mut self, place: Place) -> Option<Unnamed> {
        let (frame, is_generated) = match place {
            Place::Anonymous(address) => (anonymous(address), true),
            Place::InFile(module, offset) => {
                let names = self.modules.get_mut(&module)?;
                if names.has_name(offset) || names.managed_frame(offset).is_some() {
                    return None;
                }
                (names.frames(offset, false).pop()?, !names.is_binary())
            }
            _ => return None,
        };
        Some(Unnamed {
            frame,
            is_generated,
        })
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
            Place::Anonymous(address) => vec![anonymous(address)],
            Place::Told(number) => vec![self.told[number as usize].clone()],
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

/// The markers before and after a stack's kernel frames.
#[derive(Clone, Copy)]
struct Leaf {
    without_stack: Option<&'static str>,
    marker: Option<&'static str>,
}

impl JoinedSample {
    fn leaf(&self) -> Leaf {
        Leaf {
            without_stack: self.without_stack,
            marker: self.spent.marker(),
        }
    }
}

fn anonymous(address: u64) -> Frame {
    Frame::bare(format!("anon+{address:#x}"), Kind::Native)
}

fn shown<N: Names>(
    stacks: Stacks,
    spent: Spent,
    stack: &LogicalStack<N::Address>,
    names: &mut N,
) -> Vec<Shown<N::Frame>> {
    match stacks {
        Stacks::Logical if matches!(spent, Spent::Blocked(_)) => present_blocked(stack, names),
        Stacks::Logical => present(stack, names),
        Stacks::Physical => present_physical(stack, names),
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
