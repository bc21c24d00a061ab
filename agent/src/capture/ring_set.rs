//! The rings of one process. Each copy of the SDK in it has one, and the sampler reads only one:
//! that in whose tasks most samples fall.

use awaitscope_ebpf::{Evidence, Pid, RingLocation};
use awaitscope_stitch::{Context, LogicalStack, Loss, Physical, Step};

use super::allowance::Allowance;
use super::app_ring::AppRing;
use super::callers::Callers;
use crate::console;

/// Each change of rings costs samples, so another ring takes over only with this many times more.
const LEAD_TO_TAKE_OVER: u64 = 4;
/// The tick of a change tells the sampler. The next two drain what it saw of the old ring.
const TICKS_OF_A_CHANGE: u8 = 3;

struct Member {
    ring: AppRing,
    samples: u64,
}

/// What a process may still ask of the agent, over all its rings and all the programs that it runs.
pub struct Share {
    pub allowance: Allowance,
    pub callers: Callers,
}

impl Share {
    pub fn new(pid: Pid) -> Self {
        Self {
            allowance: Allowance::new(pid),
            callers: Callers::default(),
        }
    }
}

pub struct RingSet {
    pub share: Box<Share>,
    pid: Pid,
    members: Vec<Member>,
    chosen: usize,
    /// Until this is 0, a sample's evidence may come from the ring that was chosen before.
    ticks_to_settle: u8,
    warned: bool,
    new_drain: bool,
}

impl RingSet {
    pub fn new(pid: Pid, ring: AppRing, share: Box<Share>) -> Self {
        Self {
            share,
            pid,
            members: vec![Member { ring, samples: 0 }],
            chosen: 0,
            ticks_to_settle: 0,
            warned: false,
            new_drain: false,
        }
    }

    pub fn add(&mut self, ring: AppRing) {
        self.members.push(Member { ring, samples: 0 });
    }

    pub fn rings(&self) -> impl Iterator<Item = &AppRing> {
        self.members.iter().map(|member| &member.ring)
    }

    pub fn rings_mut(&mut self) -> (impl Iterator<Item = &mut AppRing>, &mut Share) {
        let rings = self.members.iter_mut().map(|member| &mut member.ring);
        (rings, &mut self.share)
    }

    pub fn location(&self) -> RingLocation {
        self.members[self.chosen].ring.location()
    }

    /// Call before the sampler is drained.
    pub fn before_samples(&mut self) {
        let count = self.members.len();
        let (rings, Share { allowance, .. }) = self.rings_mut();
        allowance.refill();
        rings.for_each(|ring| ring.before_samples(allowance, count));
        self.new_drain = true;
    }

    /// True once for each drain of the sampler.
    pub fn take_new_drain(&mut self) -> bool {
        std::mem::take(&mut self.new_drain)
    }

    /// Makes room in the lanes. Returns the largest share of one that was full.
    pub fn after_samples(&mut self) -> f64 {
        let (rings, share) = self.rings_mut();
        let shares = rings.map(|ring| ring.after_samples(&mut share.allowance));
        shares.fold(0.0, f64::max)
    }

    /// Call once at the end of each tick. Returns whether the location has changed.
    pub fn renew(&mut self) -> bool {
        let changed = self.ticks_to_settle == TICKS_OF_A_CHANGE;
        self.ticks_to_settle = self.ticks_to_settle.saturating_sub(1);
        let (rings, _) = self.rings_mut();
        rings.fold(changed, |changed, ring| ring.renew() | changed)
    }

    pub fn join(&mut self, sample: Physical<'_>, seen: &Evidence) -> LogicalStack {
        if let Some(runner) = self.innermost_runner(sample) {
            self.members[runner].samples += 1;
            if runner != self.chosen {
                self.consider(runner);
                return sample.unjoined(Context::Lost(Loss::OtherRing));
            }
        }
        let settled = self.ticks_to_settle == 0;
        let seen = if settled { seen } else { &Evidence::None };
        let Share { allowance, callers } = &mut *self.share;
        let stack = self.members[self.chosen].ring.join(sample, seen, allowance);
        let is_told = |step: &Step<u64>| !matches!(step, Step::Call(_));
        let told = stack.steps.iter().rposition(is_told).map_or(0, |at| at + 1);
        match callers.admit(&stack.steps[..told], |address| address) {
            true => stack,
            false => sample.unjoined(Context::Lost(Loss::TooManyCallers)),
        }
    }

    /// The ring whose trampoline is the nearest to the sample's leaf.
    fn innermost_runner(&self, sample: Physical<'_>) -> Option<usize> {
        let mut frames = sample.frames.iter();
        frames.find_map(|&address| {
            let mut members = std::iter::once(self.chosen).chain(0..self.members.len());
            members.find(|&member| self.members[member].ring.runs(address))
        })
    }

    fn consider(&mut self, other: usize) {
        let ours = self.members[self.chosen].samples;
        if ours > 0 && !std::mem::replace(&mut self.warned, true) {
            console::warn(format_args!(
                "process {} has several copies of the SDK, and only the busiest gets async callers; link all its parts with one",
                self.pid
            ));
        }
        if self.members[other].samples > ours * LEAD_TO_TAKE_OVER {
            (self.chosen, self.ticks_to_settle) = (other, TICKS_OF_A_CHANGE);
        }
    }
}
