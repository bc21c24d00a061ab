//! Finds the frame of a chain that a sample runs in. Where the evidence disagrees, it finds none.

use std::sync::Arc;

use awaitscope_stitch::{Context, LogicalStack, Step};
use rustc_hash::FxHashSet;

use super::landmarks::{Boundary, Run, Survey, bare};
use super::lineage::Lineage;
use super::record::WRAPPERS;
use super::timeline::{Chain, Dispatcher};
use super::{Frame, Kind, Reason};
use crate::code::{Code, CodeMap, MethodId};

const PAGE: usize = WRAPPERS as usize;

/// A sample in its chain.
#[derive(Debug)]
pub struct Placed {
    pub chain: Arc<Chain>,
    /// The number of the frame that runs. It can lie beyond a cut.
    running: usize,
    /// From the method that runs to the leaf.
    calls: Vec<Frame>,
    /// One of the calls is missing.
    partial: bool,
}

/// `None` if the thread was in no dispatcher, and its stack agrees. `resumed` gathers the methods
/// that samples have been placed in.
pub fn place(
    survey: &Survey,
    boundary: &Boundary,
    innermost: Option<&Dispatcher>,
    code: &CodeMap,
    resumed: &mut FxHashSet<MethodId>,
) -> Result<Option<Placed>, Reason> {
    let dispatcher = match (innermost, boundary) {
        (None, Boundary::None) => return Ok(None),
        (None, Boundary::Boxes { all: false, .. }) => return Err(Reason::NotRecorded),
        (Some(dispatcher), _) if survey.depths().contains(&dispatcher.depth) => dispatcher,
        _ => return Err(Reason::DepthMismatch),
    };
    let check = Check {
        survey,
        dispatcher,
        code,
        resumed,
    };
    let (running, calls) = match (boundary, dispatcher.chain.kind) {
        (&Boundary::Wrapper { slot, calls }, Kind::RuntimeAsync) => {
            (check.by_wrapper(slot.into(), calls)?, calls)
        }
        (Boundary::Boxes { runs, all }, Kind::StateMachine) => check.by_boxes(runs, *all)?,
        _ => return Err(Reason::DepthMismatch),
    };
    resumed.extend(check.code_of(running).map(|code| code.method));
    Ok(Some(Placed {
        chain: dispatcher.chain.clone(),
        running,
        calls: survey.frames[calls..].to_vec(),
        partial: survey.orphans.iter().any(|&orphan| orphan > calls),
    }))
}

struct Check<'a> {
    survey: &'a Survey,
    dispatcher: &'a Dispatcher,
    code: &'a CodeMap,
    resumed: &'a FxHashSet<MethodId>,
}

impl Check<'_> {
    fn code_of(&self, number: usize) -> Option<&Code> {
        let chain = &self.dispatcher.chain;
        Some(
            self.code
                .at(chain.frames.get(number)?.address, chain.time)?,
        )
    }

    /// Whether frame `number` can exist, and `agrees` has nothing against its code.
    fn fits(&self, number: usize, agrees: impl Fn(&Code) -> bool) -> bool {
        let chain = &self.dispatcher.chain;
        (number < chain.frames.len() || chain.cut) && self.code_of(number).is_none_or(agrees)
    }

    /// The method at `index` of the stack, if it is the one that was resumed.
    ///
    /// A walk by frame pointers misses the caller of a method that has no frame: of a leaf in its
    /// prolog, and of many small methods. Async methods are not among those.
    fn resumed_at(&self, index: usize) -> Option<&Code> {
        let Survey {
            frames, orphans, ..
        } = self.survey;
        let sampled = frames.get(index)?.code.as_deref()?;
        let mut chain = (0..self.dispatcher.chain.frames.len()).filter_map(|it| self.code_of(it));
        let is_async = self.resumed.contains(&sampled.method)
            || sampled.name == "MoveNext"
            || chain.any(|code| code.same_method(sampled));
        (is_async && index + 1 < frames.len() && !orphans.contains(&index)).then_some(sampled)
    }

    fn by_wrapper(&self, slot: usize, calls: usize) -> Result<usize, Reason> {
        let dispatcher = self.dispatcher;
        let first_slot = usize::from(dispatcher.chain.first_slot);
        let sampled = self.resumed_at(calls);
        let fits = |&number: &usize| {
            self.fits(number, |code| sampled.is_none_or(|it| it.same_method(code)))
        };
        if let Some(done) = dispatcher.done {
            let agreed = Some(done).filter(|done| (done % PAGE + first_slot) % PAGE == slot);
            return agreed.filter(fits).ok_or(Reason::FrameMismatch);
        }
        let pages = (0..=dispatcher.doubtful_pages.min(PAGE))
            .filter_map(|more| dispatcher.pages.checked_add(more));
        let mut numbers = pages
            .filter_map(|page| (page.checked_mul(PAGE)? + slot).checked_sub(first_slot))
            .filter(|&number| number >= dispatcher.unwound)
            .filter(fits);
        match (numbers.next(), numbers.next()) {
            (Some(number), None) => Ok(number),
            (Some(_), Some(_)) => Err(Reason::Ambiguous),
            (None, _) => Err(Reason::FrameMismatch),
        }
    }

    /// Returns the number of the frame that runs, and where its calls start.
    fn by_boxes(&self, runs: &[Run], all: bool) -> Result<(usize, usize), Reason> {
        let &innermost = runs.last().ok_or(Reason::FrameMismatch)?;
        let in_user_code = self.survey.is_in_method(innermost);
        let running = match (all, self.dispatcher.done) {
            // A box that runs before the one outside it has returned is of another chain.
            (true, Some(done)) if runs.len() - 1 > done => return Err(Reason::FrameMismatch),
            (true, _) => runs.len() - 1,
            // Between two methods, the count may be for either.
            (false, Some(done)) if in_user_code => done,
            (false, _) => return Err(Reason::Ambiguous),
        };
        let numbers = (0..=running).rev();
        let agreed = running + 1 >= runs.len()
            && (runs.iter().rev().zip(numbers))
                .all(|(&run, number)| self.fits(number, |code| self.can_be(run, code)));
        agreed
            .then_some((running, innermost.calls))
            .ok_or(Reason::FrameMismatch)
    }

    /// Whether `run` can be one of the state machine whose `MoveNext` is `expected`.
    fn can_be(&self, run: Run, expected: &Code) -> bool {
        // A box is named after its state machine, unless its code is shared.
        let holder = self.survey.frames[run.holder].code.as_deref();
        let name = holder.map(|holder| holder.type_name.as_str());
        if let Some(name) = name.filter(|name| !name.ends_with("System.__Canon]")) {
            return name.contains(bare(&expected.type_name));
        }
        let sampled = self.resumed_at(run.calls);
        sampled.is_none_or(|sampled| sampled.same_method(expected))
    }
}

impl Placed {
    /// The whole stack, given the ancestors of the chain.
    pub fn under(self, lineage: &Lineage, code: &CodeMap) -> LogicalStack<Frame> {
        let chain = &self.chain;
        // Leaf first, until the calls.
        let mut steps = Vec::new();
        let running = chain.frames.get(self.running);
        let running =
            running.and_then(|&it| Frame::waiting(chain.kind, it, None, chain.time, code));
        steps.extend(running.map(|frame| Step::Resumed(frame.running())));
        let waiting = chain.waiting(self.running.saturating_add(1), code);
        steps.extend(waiting.map(Step::Waiting));
        if !chain.cut {
            steps.extend_from_slice(lineage.beyond(chain, code));
        }
        steps.reverse();
        steps.extend(self.calls.into_iter().map(Step::Call));
        LogicalStack {
            context: Context::Joined {
                partial: self.partial || lineage.partial,
            },
            truncated: chain.cut || lineage.truncated,
            steps,
        }
    }
}
