//! Turns each joined sample into a stack of the profile. Each address is named once.

use std::sync::Arc;

use awaitscope_proc::memory;
use awaitscope_stitch::{Cause, Context, LogicalStack, Names, Polls, Role, Shown, Step};
use awaitscope_symbolizer::DebugSearch;
use rustc_hash::FxHashMap;

use super::follower::{Follower, News, Progress};
use super::generated::{Gaps, HeldStacks, Unnamed};
use super::kernel::Kernel;
use super::managed::RuntimeNames;
use super::module_file::ModuleNames;
use super::repeats::{Repeats, Shape};
use super::slots::Slots;
use super::stacks::{Pending, Presented, Wanted};
use super::thrift::Thrift;
use super::{JoinedSample, Message, ModuleId, Place, RuntimeId};
use crate::profile::{Activity, Frame, FrameId, Kind, Profile, TOO_MANY_STACKS};
use crate::spent::Spent;
use crate::worst::LONG_POLL;

const SAMPLES_BETWEEN_SETTLING: u64 = 256;
/// Past this, a renewal forgets the frames of all addresses.
const MOST_KEPT_BYTES: usize = 16 << 20;
/// What an entry of `named` takes.
const NAMED_BYTES: usize = 96;
/// Of the stacks that wait for JITs, all processes together. Past this they are named with what is known.
const MOST_HELD_BYTES: usize = 256 << 20;
const UNLOADED: &str = "[unloaded code]";
const SPAWN_BLOCKING: &str = "awaitscope_sdk::task::spawn_blocking";

/// Frames that look the same can differ in their role.
type Named = (FrameId, Role);

pub struct Namer {
    search: DebugSearch,
    pub(super) profile: Profile,
    follower: Option<Box<dyn Follower>>,
    modules: FxHashMap<ModuleId, ModuleNames>,
    runtimes: FxHashMap<RuntimeId, RuntimeNames>,
    told: Vec<Frame>,
    kernel: Option<Kernel>,
    thrift: Thrift,
    named: FxHashMap<(Place, bool), Box<[Named]>>,
    /// The latest frames that the profile had no room for.
    unkept: Box<[Named]>,
    repeats: Repeats,
    /// By the address of their names.
    held: FxHashMap<usize, HeldStacks>,
    holds: u32,
    /// The ids of those that the follower does not know to be settled.
    settled: Vec<u32>,
    gaps: Gaps,
    samples: u64,
    weight: u64,
}

impl Namer {
    pub fn new(
        mut profile: Profile,
        search: DebugSearch,
        follower: Option<Box<dyn Follower>>,
    ) -> Self {
        profile.fresh = follower.is_some().then(Vec::new);
        Self {
            search,
            profile,
            follower,
            modules: FxHashMap::default(),
            runtimes: FxHashMap::default(),
            told: Vec::new(),
            kernel: None,
            thrift: Thrift::start(),
            named: FxHashMap::default(),
            unkept: Box::default(),
            repeats: Repeats::default(),
            held: FxHashMap::default(),
            holds: 0,
            settled: Vec::new(),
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
            Message::Began(start, clock) => self.profile.begin(start, clock),
            Message::Sample(sample) => self.add(sample),
            Message::Progress(progress) => self.tell_follower(Some(*progress)),
            Message::Settle => self.settle_all(),
            Message::Renew => self.renew(),
        }
    }

    pub fn rest_if_due(&mut self) {
        self.thrift.rest_if_due(&mut self.modules);
    }

    pub fn into_profile(mut self) -> Profile {
        self.settle_all();
        self.tell_follower(None);
        self.profile
    }

    fn settle_all(&mut self) {
        self.settle(|_| true);
        let (gaps, weight) = (
            std::mem::take(&mut self.gaps),
            std::mem::take(&mut self.weight),
        );
        if let Some(problem) = gaps.problem(weight) {
            self.profile.problems.shift_insert(0, problem);
        }
        let problems = self.modules.values().flat_map(ModuleNames::problems);
        self.profile.problems.extend(problems);
    }

    /// Only the frames of code that is still there stay, so that what comes and goes cannot pile up.
    fn renew(&mut self) {
        let old = self.profile.renew();
        self.repeats = Repeats::default();
        (self.named).retain(|(place, _), _| !matches!(place, Place::Anonymous(_)));
        let mut kept = vec![None; old.frames().len()];
        for (id, _) in self.named.values_mut().flatten() {
            let frame = || self.profile.intern(old.frame(*id).clone());
            *id = *kept[id.0 as usize].get_or_insert_with(frame);
        }
        let bytes = self.profile.bytes() + self.named.len() * NAMED_BYTES;
        if bytes > MOST_KEPT_BYTES.min(self.profile.room.most() / 3) {
            self.profile.renew();
            self.named = FxHashMap::default();
        }
    }

    fn tell_follower(&mut self, progress: Option<Progress>) {
        let Some(follower) = &mut self.follower else {
            return;
        };
        let held = self.held.values_mut();
        let drafts = held.map(|held| (held.id, held.draft(&mut self.profile)));
        let news = News {
            drafts: drafts.filter(|(_, drafts)| !drafts.is_empty()).collect(),
            samples: self.profile.fresh.replace(Vec::new()).unwrap_or_default(),
            settled: std::mem::take(&mut self.settled),
            progress,
        };
        follower.follow(&self.profile, news);
    }

    fn settle(&mut self, is_due: impl Fn(&HeldStacks) -> bool) {
        for (_, held) in self.held.extract_if(|_, held| is_due(held)) {
            (self.settled).extend(self.follower.is_some().then_some(held.id));
            held.settle(&mut self.profile, &mut self.gaps);
        }
    }

    fn make_room_for_held(&mut self) {
        let sizes = self.held.values().map(HeldStacks::bytes);
        if sizes.clone().sum::<usize>() > MOST_HELD_BYTES.min(memory::share(16)) {
            let largest = sizes.max();
            self.settle(|held| Some(held.bytes()) == largest);
        }
    }

    fn add(&mut self, mut sample: JoinedSample) {
        self.samples += 1;
        if self.samples.is_multiple_of(SAMPLES_BETWEEN_SETTLING) {
            self.settle(|held| held.names.is_complete());
        }
        if sample.jit.is_some() {
            self.make_room_for_held();
        }
        self.profile.turn_to(sample.thread.process.pid);
        if let Spent::Waiting(_, cause @ Cause::Unknown) = &mut sample.spent
            && let Some(&Step::Waiting(Place::Managed(runtime, place))) = sample.stack.steps.last()
        {
            *cause = self.runtime(runtime).cause(place);
        }
        let scale = self.profile.scale;
        let measure = (sample.spent.measure()).filter(|it| scale.weight(it.0, it.1) > 0);
        if measure.is_none() && !matches!(sample.spent, Spent::Poll(it) if it.longest >= LONG_POLL)
        {
            return;
        }
        let (listed, wanted) = (self.for_worst(&sample), Wanted::by(&self.profile));
        let (jit, physical) = (sample.jit.take(), sample.physical.take());
        let stack = LogicalStack {
            steps: std::mem::take(&mut sample.stack.steps),
            ..sample.stack
        };
        let is_joined = matches!(stack.context, Context::Joined { .. });
        let physical = physical.filter(|_| is_joined && wanted.has_physical());
        if let (Spent::Cpu, None, Some(measure)) = (sample.spent, &jit, measure) {
            return self.add_running(sample, (stack, physical), measure);
        }
        let weight = measure.map_or(0, |it| scale.weight(it.0, it.1));
        self.weight = self.weight.saturating_add(weight);
        let Some(jit) = jit else {
            let presented = Presented::new(wanted, &sample, (stack, physical), self);
            self.note_interval(listed, &presented.shown);
            if let Some(measure) = measure {
                let stacks =
                    (presented.complete(&sample, self)).insert(|it| self.profile.insert_stack(it));
                self.profile.add(sample.measured(measure, stacks));
            }
            return;
        };
        let key = Arc::as_ptr(&jit.names).addr();
        let mut held = self.held.remove(&key).unwrap_or_else(|| {
            self.holds += 1;
            HeldStacks::new(self.holds, jit.names, &self.profile)
        });
        let mut addresses = jit.addresses.into_iter();
        let mut addressed =
            |stack: LogicalStack<Place>| stack.map(|place| (place, addresses.next().unwrap_or(0)));
        let stacks = (addressed(stack), physical.map(addressed));
        let presented = Presented::new(wanted, &sample, stacks, &mut Slots::new(self, &mut held));
        self.note_interval(listed, &presented.shown);
        if let Some(measure) = measure {
            let stacks = presented
                .complete(&sample, self)
                .insert(|it| held.tree.insert_all(it));
            held.add(sample.measured(measure, stacks));
        }
        self.held.insert(key, held);
    }

    /// A CPU sample that waits for no JIT.
    fn add_running(
        &mut self,
        mut sample: JoinedSample,
        stacks: (LogicalStack<Place>, Option<LogicalStack<Place>>),
        measure @ (activity, weight): (Activity, u64),
    ) {
        let shape = Shape::new(stacks, &mut sample);
        let stacks = self.repeats.find(&shape).unwrap_or_else(|| {
            sample.kernel.clone_from(&shape.kernel);
            let stacks = (shape.stack.clone(), shape.physical.clone());
            let presented = Presented::new(Wanted::by(&self.profile), &sample, stacks, self);
            let stacks =
                (presented.complete(&sample, self)).insert(|it| self.profile.insert_stack(it));
            if !self.profile.room.is_full() {
                self.repeats.add(shape, stacks);
            }
            stacks
        });
        self.weight = (self.weight).saturating_add(self.profile.scale.weight(activity, weight));
        self.profile.add(sample.measured(measure, stacks));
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

    fn note_interval<F: Pending>(&mut self, spent: Option<Spent>, shown: &[Shown<(F, Role)>]) {
        let (intervals, times) = match spent {
            Some(Spent::Blocked(time)) => (&mut self.profile.blocks, Polls::one(time)),
            Some(Spent::Poll(polls)) => (&mut self.profile.polls, polls),
            _ => return,
        };
        let frames = shown.iter().filter_map(|shown| shown.frame());
        let frames = frames.filter_map(|(frame, role)| Some((frame.named()?, role)));
        intervals.add(&Vec::from_iter(frames), times);
    }

    pub(super) fn marker(&mut self, name: &str) -> FrameId {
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

    fn runtime(&mut self, id: RuntimeId) -> &mut RuntimeNames {
        self.runtimes
            .get_mut(&id)
            .expect("a runtime comes before its places")
    }

    fn look_up(&mut self, place: Place, suspended: bool) -> Box<[Named]> {
        self.thrift.before_address(&mut self.modules);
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
                // A sample can wait for a silent .NET runtime until its library has been forgotten.
                let Some(names) = self.modules.get_mut(&module) else {
                    return [(self.marker(UNLOADED), Role::Library)].into();
                };
                if let Some((frame, role)) = names.managed_frame(offset) {
                    return [(self.profile.intern(frame), role)].into();
                }
                names.frames(offset, suspended)
            }
            Place::Anonymous(address) => vec![anonymous(address)],
            Place::Told(number) => vec![self.told[number as usize].clone()],
            Place::Stub => vec![Frame::bare("RuntimeStub", Kind::Managed)],
            Place::Kernel(address) => {
                vec![self.kernel.get_or_insert_with(Kernel::open).frame(address)]
            }
        };
        let named = |frame: Frame| {
            let role = Role::of(&frame.name);
            (self.profile.intern(frame), role)
        };
        frames.into_iter().map(named).collect()
    }
}

fn anonymous(address: u64) -> Frame {
    Frame::bare(format!("anon+{address:#x}"), Kind::Native)
}

impl Names for Namer {
    type Address = Place;
    type Frame = Named;

    fn frames(&mut self, place: Place, suspended: bool) -> &[Named] {
        if !self.named.contains_key(&(place, suspended)) {
            let frames = self.look_up(place, suspended);
            let is_stand_in = |it: &Named| *self.profile.frame(it.0).name == *TOO_MANY_STACKS;
            if self.profile.room.is_full() && frames.iter().any(is_stand_in) {
                self.unkept = frames;
                return &self.unkept;
            }
            if self.named.len() * NAMED_BYTES > self.profile.room.most() / 2 {
                self.named.clear();
            }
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

#[cfg(test)]
mod tests {
    use awaitscope_symbolizer::FileOffset;

    use super::*;
    use crate::naming::ModuleFile;
    use crate::profile::ProcessLabel;

    #[test]
    fn a_sample_that_comes_after_its_module_has_gone_is_kept() {
        let mut namer = Namer::new(Profile::for_test(), DebugSearch::default(), None);
        let file = ModuleFile::new("/lib/gone.so".as_ref(), None, Arc::default());
        namer.take(Message::Module(ModuleId(0), file));
        namer.take(Message::ModuleGone(ModuleId(0)));
        let stack = LogicalStack {
            context: Context::None,
            truncated: false,
            steps: vec![Step::Call(Place::InFile(ModuleId(0), FileOffset(16)))],
        };
        let process = ProcessLabel::new(1, "app".into());
        let sample = JoinedSample::suspended(process, 0, stack, Spent::Cpu);
        namer.take(Message::Sample(sample));
        let profile = namer.into_profile();
        let (_, stack, count) = profile.stacks().next().unwrap();
        assert_eq!((&*profile.frame(stack[0]).name, count), (UNLOADED, 1));
    }
}
