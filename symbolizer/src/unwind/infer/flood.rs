//! Follows all paths from one instruction, and keeps what there is evidence for.

use rustc_hash::FxHashMap;

use super::code::Spot;
use super::frame::Frame;
use super::instruction::Flow;
use super::parts::{FIRST, OUTSIDE, Part, Parts};
use super::state::State;
use super::stubs::SystemCall;
use super::sweep::Returns;
use super::{Inference, LooseEnd};

/// Why the first instruction is believed to have the frame that it is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// It has a symbol, or is called.
    Entry,
    /// It may start a function. If `is_alone`, nothing suggests that it is of the one before.
    PossibleEntry { is_alone: bool },
    /// It may belong to the function before it, as a case of a switch does.
    PossibleBlock,
}

struct Claim {
    frame: Frame,
    length: u8,
    part: usize,
}

/// The paths contradict each other, or the calling convention.
struct Contradiction;

pub(super) struct Flood<'i, 'a> {
    inference: &'i mut Inference<'a>,
    start: Spot<'a>,
    why: Start,
    claims: FxHashMap<u64, Claim>,
    parts: Parts,
    /// What the current part has claimed, and where it has yet to go.
    claimed: Vec<u64>,
    paths: Vec<(u64, State)>,
    /// The parts yet to follow: the sure ones, and the doubtful ones.
    waiting: [Vec<(Part, u64, State)>; 2],
    loose_ends: Vec<(usize, u64, LooseEnd)>,
    /// For the first part: whether all of its calls have an aligned stack, if it has any.
    calls_aligned: Option<bool>,
    has_trap: bool,
    has_failed: bool,
}

impl<'i, 'a> Flood<'i, 'a> {
    /// Returns whether `start` got a rule.
    pub fn run(
        inference: &'i mut Inference<'a>,
        start: Spot<'a>,
        frame: Frame,
        why: Start,
    ) -> bool {
        let mut flood = Self {
            inference,
            start,
            why,
            claims: FxHashMap::default(),
            parts: Parts::new(),
            claimed: Vec::new(),
            paths: Vec::new(),
            waiting: [Vec::new(), Vec::new()],
            loose_ends: Vec::new(),
            calls_aligned: None,
            has_trap: false,
            has_failed: false,
        };
        let mut state = State::new(frame);
        if matches!(why, Start::PossibleEntry { .. }) {
            state.unsaved = flood.inference.abi.kept_by_call;
        }
        if !flood.follow_part(Part::default(), start.address, state) {
            return false;
        }
        while let Some((part, address, state)) = flood.waiting.iter_mut().find_map(Vec::pop) {
            flood.follow_part(part, address, state);
        }
        flood.settle()
    }

    fn follow_part(&mut self, part: Part, address: u64, state: State) -> bool {
        let number = self.parts.begin(part);
        let before = (self.waiting.each_ref().map(Vec::len), self.loose_ends.len());
        self.claimed.clear();
        self.paths.push((address, state));
        while let Some((address, state)) = self.paths.pop() {
            if self.follow_path(address, state).is_ok() {
                continue;
            }
            // If not even its first instruction fits, the call just does not return.
            if !self.claimed.is_empty() {
                self.parts.suspect(number);
            }
            for address in &self.claimed {
                self.claims.remove(address);
            }
            self.has_failed = true;
            self.paths.clear();
            self.parts.abandon();
            (self.waiting.iter_mut().zip(before.0)).for_each(|(it, length)| it.truncate(length));
            self.loose_ends.truncate(before.1);
            return false;
        }
        true
    }

    fn follow_path(&mut self, mut address: u64, mut state: State) -> Result<(), Contradiction> {
        let abi = self.inference.abi;
        loop {
            let Some(spot) = self.arrive(address, &mut state.frame)? else {
                return Ok(());
            };
            let instruction = self.inference.decode(spot).ok_or(Contradiction)?;
            if let Some(length) = self.inference.probing_loop(spot, &instruction)
                && let Some(frame) = state.probe(abi)
            {
                self.claim(address, frame, length);
                address += u64::from(length);
                continue;
            }
            self.claim(address, state.frame, instruction.length);
            let next = address + u64::from(instruction.length);
            let flow = instruction.flow;
            if flow == Flow::SystemCall
                && self.inference.system_call(spot, &state) == SystemCall::Exit
            {
                return Ok(());
            }
            for effect in instruction.effects.into_iter().flatten() {
                state.apply(effect, abi).ok_or(Contradiction)?;
            }
            state.frame.rule(abi).ok_or(Contradiction)?;
            address = match flow {
                Flow::Next | Flow::Padding | Flow::SystemCall => next,
                Flow::Jump(target) => target,
                Flow::Branch(target, _) => {
                    self.paths.push((target, state));
                    next
                }
                Flow::Call(callee) => return self.call(callee, spot, instruction.length, state),
                _ => return self.leave(flow, address, state.frame),
            };
        }
    }

    /// The spot at `address`, unless nothing new is to be learnt there.
    fn arrive(
        &mut self,
        address: u64,
        frame: &mut Frame,
    ) -> Result<Option<Spot<'a>>, Contradiction> {
        let inference = &*self.inference;
        let abi = inference.abi;
        if let Some(claim) = self.claims.get(&address) {
            let (known, part) = (claim.frame, claim.part);
            let Some(joined) = known.join(frame, abi) else {
                // Either side may be the wrong one.
                if !self.claimed.is_empty() {
                    self.parts.suspect(part);
                }
                return Err(Contradiction);
            };
            // A loop at the start of a part shows that the part is no other function.
            let is_own_start =
                part == self.parts.current() && self.claimed.first() == Some(&address);
            self.parts
                .reach(part - usize::from(is_own_start && part != FIRST));
            *frame = joined;
            return Ok(self
                .inference
                .code
                .spot(address)
                .filter(|_| joined != known));
        }
        let fits = match inference.code.spot(address) {
            None => frame.is_unwound(None, abi) && inference.is_described_entry(address),
            Some(spot) if inference.sweep.is_entry(spot) && spot.index != self.start.index => frame
                .is_unwound(None, abi)
                .then_some(true)
                .ok_or(Contradiction)?,
            Some(_) if inference.children.contains(&address) => false,
            Some(spot) => match inference.settled(spot) {
                None => return Ok(Some(spot)),
                Some((rule, known)) => {
                    let joined = known.and_then(|known| known.join(frame, abi));
                    let fits = joined.and_then(|it| it.rule(abi)) == Some(rule);
                    fits.then_some(true).ok_or(Contradiction)?
                }
            },
        };
        if fits {
            self.parts.reach(OUTSIDE);
        }
        Ok(None)
    }

    fn claim(&mut self, address: u64, frame: Frame, length: u8) {
        let part = self.parts.current();
        let entry = self.claims.entry(address);
        entry
            .and_modify(|claim| claim.frame = frame)
            .or_insert_with(|| {
                self.claimed.push(address);
                Claim {
                    frame,
                    length,
                    part,
                }
            });
    }

    fn call(
        &mut self,
        callee: Option<u64>,
        spot: Spot<'a>,
        length: u8,
        mut state: State,
    ) -> Result<(), Contradiction> {
        state.call(self.inference.abi).ok_or(Contradiction)?;
        let (current, is_aligned) = (self.parts.current(), state.frame.is_aligned());
        // The mark of having run into the next function, on x86_64.
        if (self.parts.last().was_aligned.zip(is_aligned)) == Some((true, false)) {
            self.parts.suspect(current);
        }
        if current == FIRST {
            *self.calls_aligned.get_or_insert(true) &= is_aligned != Some(false);
        }
        let (inference, next) = (&*self.inference, spot.after(length));
        let returns = inference.sweep.returns(callee, next, &inference.decoder);
        if returns != Returns::Surely {
            let end = LooseEnd::Call(state.frame);
            self.loose_ends.push((current, spot.address, end));
        }
        let next = next.and_then(|it| it.skip_padding(&inference.decoder));
        if let Some(next) = next.filter(|_| returns != Returns::Never) {
            let part = Part {
                parent: current,
                is_doubtful: returns == Returns::Perhaps,
                vouches: is_aligned != Some(false)
                    || returns == Returns::Surely && callee.is_some(),
                was_aligned: is_aligned,
                ..Part::default()
            };
            self.waiting[usize::from(part.is_doubtful)].push((part, next.address, state));
        }
        Ok(())
    }

    fn leave(&mut self, flow: Flow, address: u64, frame: Frame) -> Result<(), Contradiction> {
        let abi = self.inference.abi;
        let may_be_plt = self.why != Start::PossibleBlock && self.parts.current() == FIRST;
        let had_frame = self.parts.last().was_aligned == Some(true);
        match flow {
            Flow::Return(link) if frame.is_unwound(link, abi) => self.parts.reach(OUTSIDE),
            Flow::ImportJump
                if frame.is_unwound(None, abi) || may_be_plt && frame.enters_resolver(abi) =>
            {
                self.parts.reach(OUTSIDE);
            }
            Flow::IndirectJump if !frame.is_unwound(None, abi) => {
                (self.loose_ends).push((self.parts.current(), address, LooseEnd::Switch(frame)));
            }
            // A tail call is evidence once a frame has been taken down for it.
            Flow::IndirectJump if had_frame => self.parts.reach(OUTSIDE),
            Flow::IndirectJump => {}
            Flow::Trap => self.has_trap = true,
            _ => return Err(Contradiction),
        }
        Ok(())
    }

    fn settle(mut self) -> bool {
        let first = self.parts.gather_evidence();
        let is_believed = match self.why {
            Start::Entry => true,
            // GCC leaves the stack unaligned for a callee that it knows, but so does a wrong guess.
            Start::PossibleEntry { .. } if self.calls_aligned == Some(false) => {
                first.reaches == OUTSIDE && !self.has_failed
            }
            _ if first.reaches == OUTSIDE => true,
            // A block from the middle of a function would have the stack aligned already.
            Start::PossibleEntry { is_alone } => {
                let is_plain = !self.has_trap && self.loose_ends.is_empty();
                !first.is_suspect && self.calls_aligned.unwrap_or(is_alone && is_plain)
            }
            Start::PossibleBlock => false,
        };
        if !is_believed {
            return false;
        }
        let kept = self.parts.kept();
        for (address, claim) in self.claims.iter().filter(|it| kept[it.1.part]) {
            self.inference.settle(*address, claim.length, claim.frame);
        }
        let ends = self.loose_ends.iter().filter(|it| kept[it.0]);
        (self.inference.loose_ends).extend(ends.map(|it| (it.1, it.2)));
        true
    }
}
