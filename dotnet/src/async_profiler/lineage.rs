//! Follows create records: a context's ancestors are its creator's chain, then that one's ancestors.
//!
//! The create record is in another thread's buffer as often as not, so it can come seconds after
//! the records of the context itself. Ancestors are therefore worked out only when asked for.

use std::sync::Arc;

use awaitscope_stitch::Step;
use rustc_hash::FxHashMap;

use super::timeline::{Chain, Dispatcher};
use super::{ContextId, Frame, Kind};
use crate::allowance;
use crate::code::CodeMap;

const MAX_STEPS: usize = 1024;
/// In frames; a context itself counts as `CONTEXT_WEIGHT`. About 100 MB.
const MAX_WEIGHT: usize = 6 << 20;
const CONTEXT_WEIGHT: usize = 8;
const BYTES_PER_WEIGHT: usize = 16;

fn max_weight() -> usize {
    allowance::items(MAX_WEIGHT, BYTES_PER_WEIGHT)
}

/// The callers beyond a chain's root.
#[derive(Debug, Default)]
pub struct Lineage {
    /// Leaf first.
    pub steps: Vec<Step<Frame>>,
    pub partial: bool,
    pub truncated: bool,
}

#[derive(Debug)]
enum Origin {
    /// No create record has come.
    Unknown,
    Creator(Dispatcher),
    Known(Arc<Lineage>),
}

#[derive(Debug)]
struct Context {
    origin: Origin,
    /// The first and the last record about it.
    first: u64,
    last: u64,
    completed: bool,
    /// The ancestor whose create record was missing when it was last looked for.
    waits_for: Option<ContextId>,
}

impl Context {
    fn weight(&self) -> usize {
        CONTEXT_WEIGHT
            + match &self.origin {
                Origin::Unknown => 0,
                Origin::Creator(creator) => creator.chain.frames.len(),
                Origin::Known(lineage) => 2 * lineage.steps.len(),
            }
    }
}

#[derive(Debug, Default)]
pub struct Lineages {
    contexts: FxHashMap<ContextId, Context>,
    weight: usize,
    /// The weight at which the next sweep is due.
    sweep_at: usize,
    /// Contexts that were forgotten before their end.
    pub evicted: u64,
}

impl Lineages {
    pub fn bytes(&self) -> usize {
        self.weight * BYTES_PER_WEIGHT
    }

    fn touch(&mut self, id: ContextId, time: u64) -> &mut Context {
        let context = self.contexts.entry(id).or_insert_with(|| {
            self.weight += CONTEXT_WEIGHT;
            Context {
                origin: Origin::Unknown,
                first: time,
                last: time,
                completed: false,
                waits_for: None,
            }
        });
        context.first = context.first.min(time);
        context.last = context.last.max(time);
        context
    }

    pub fn resumed(&mut self, id: ContextId, time: u64) {
        self.touch(id, time);
    }

    pub fn completed(&mut self, id: ContextId, time: u64) {
        self.touch(id, time).completed = true;
    }

    /// An iterator that its consumer calls from within the iterator's own dispatcher is created
    /// under the id that it has, and resumes under a new one. So its create record comes last.
    pub fn created(
        &mut self,
        id: ContextId,
        parent: Option<ContextId>,
        running: Option<&Dispatcher>,
        time: u64,
    ) {
        let running_id = running.map_or(ContextId(0), |it| it.chain.context);
        let origin = match (parent.unwrap_or(running_id), running) {
            (ContextId(0), _) => Origin::Known(Arc::default()),
            (parent, Some(creator)) if parent == running_id => {
                self.weight += creator.chain.frames.len();
                Origin::Creator(creator.clone())
            }
            _ => Origin::Known(Lineage::unknown()),
        };
        let context = self.touch(id, time);
        if matches!(context.origin, Origin::Unknown) {
            context.origin = origin;
        }
    }

    /// Whether `id`'s create record may still come. All from before `horizon` have come, or never will.
    fn is_awaited(&self, id: ContextId, horizon: u64) -> bool {
        let context = self.contexts.get(&id);
        context.is_some_and(|it| matches!(it.origin, Origin::Unknown) && it.first > horizon)
    }

    /// The ancestors of `id`, or `None` while a record that they depend on may still come.
    pub fn of(&mut self, id: ContextId, horizon: u64, code: &CodeMap) -> Option<Arc<Lineage>> {
        // Each creator is taken out on the way up, so that a cycle ends at an unknown origin.
        let mut path = Vec::new();
        let mut next = id;
        let found = loop {
            let Some(context) = self.contexts.get(&next) else {
                break Ok(Lineage::unknown());
            };
            if let Some(ancestor) = context.waits_for.filter(|&it| self.is_awaited(it, horizon)) {
                break Err(ancestor);
            }
            match &context.origin {
                Origin::Known(lineage) => break Ok(lineage.clone()),
                Origin::Unknown if context.first > horizon => break Err(next),
                Origin::Unknown => break Ok(Lineage::unknown()),
                Origin::Creator(creator) => {
                    let (child, creator) = (next, creator.clone());
                    next = creator.chain.context;
                    self.set(child, Origin::Known(Lineage::unknown()), None);
                    path.push((child, creator));
                }
            }
        };
        let mut lineage = match found {
            Ok(lineage) => lineage,
            Err(ancestor) => {
                for (child, creator) in path {
                    self.set(child, Origin::Creator(creator), Some(ancestor));
                }
                return None;
            }
        };
        for (child, creator) in path.into_iter().rev() {
            lineage = Arc::new(lineage.extended(&creator, code));
            if self.weight < 2 * max_weight() {
                self.set(child, Origin::Known(lineage.clone()), None);
            }
        }
        Some(lineage)
    }

    fn set(&mut self, id: ContextId, origin: Origin, waits_for: Option<ContextId>) {
        if let Some(context) = self.contexts.get_mut(&id) {
            self.weight = self.weight.saturating_sub(context.weight());
            (context.origin, context.waits_for) = (origin, waits_for);
            self.weight += context.weight();
        }
    }

    /// Now and then, forgets the contexts that ended before `horizon`. Over the limit it moves the
    /// horizon on, and at last forgets the suspended contexts that have been quiet longest.
    pub fn sweep(&mut self, horizon: u64, code: &CodeMap) {
        if self.weight < self.sweep_at {
            return;
        }
        self.forget_ended(horizon, code);
        if self.weight > max_weight() / 2 {
            self.forget_ended(self.time_of_quantile(3), code);
        }
        while self.weight > max_weight() / 2 {
            let quiet = self.time_of_quantile(2);
            let before = self.contexts.len();
            self.retain(|context| context.last > quiet);
            self.evicted += (before - self.contexts.len()) as u64;
        }
        self.sweep_at = 2 * self.weight + 4096;
    }

    fn time_of_quantile(&self, quarters: usize) -> u64 {
        let mut times: Vec<_> = self.contexts.values().map(|it| it.last).collect();
        let index = times.len() * quarters / 4;
        *times.select_nth_unstable(index).1
    }

    fn forget_ended(&mut self, horizon: u64, code: &CodeMap) {
        let stays = |context: &Context| !context.completed || context.last > horizon;
        // Those that stay must no longer depend on those that go.
        let elders = self.contexts.iter();
        let elders = elders.filter(|(_, it)| stays(it) && it.first <= horizon);
        for id in elders.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.of(id, horizon, code);
        }
        self.retain(stays);
    }

    fn retain(&mut self, keep: impl Fn(&Context) -> bool) {
        self.contexts.retain(|_, context| keep(context));
        self.weight = self.contexts.values().map(Context::weight).sum();
    }
}

impl Lineage {
    fn unknown() -> Arc<Self> {
        Arc::new(Self {
            partial: true,
            ..Self::default()
        })
    }

    /// The steps that follow `chain`, whose ancestors these are.
    ///
    /// A state machine that awaits its child hands the child its whole chain, so that the child's
    /// chain ends with its own ancestors. They are shown once.
    pub fn beyond(&self, chain: &Chain, code: &CodeMap) -> &[Step<Frame>] {
        let mut rest = &self.steps[..];
        if chain.kind == Kind::StateMachine {
            for own in chain.waiting(0, code) {
                let next = rest.iter().position(|it| matches!(it, Step::Waiting(_)));
                if let Some([Step::Waiting(ancestor), after @ ..]) = next.map(|at| &rest[at..])
                    && ancestor.same_method(&own)
                {
                    rest = after;
                }
            }
        }
        rest
    }

    /// The ancestors of a context that `creator`, whose ancestors these are, has made.
    fn extended(&self, creator: &Dispatcher, code: &CodeMap) -> Self {
        let chain = &creator.chain;
        let first = chain.frames.iter().position(|frame| frame.address != 0);
        let root = chain.frames.len().saturating_sub(1);
        // With no count, all that is sure is that the root had not returned.
        let running = creator.done.unwrap_or(root + usize::from(chain.cut));
        let guessed = creator.done.is_none() && first != Some(running);

        let mut frames = chain.waiting(running, code);
        let mut steps = vec![Step::Spawn];
        let is_own = chain.frames.get(running).is_some_and(|it| it.address != 0);
        steps.extend(frames.next().map(|frame| {
            Step::Waiting(match is_own && creator.suspends_again() {
                true => frame.suspended_again(),
                false => frame.running(),
            })
        }));
        steps.extend(frames.map(Step::Waiting));
        if !chain.cut {
            let mut beyond = self.beyond(chain, code);
            // Work that starts itself again and again is shown once.
            let repeats = |earlier: &[Step<Frame>]| match (earlier, &steps[..]) {
                (
                    [Step::Spawn, Step::Waiting(one), above @ ..],
                    [_, Step::Waiting(other), rest @ ..],
                ) => one.address == other.address && one.code == other.code && above == rest,
                _ => false,
            };
            if steps.len() > 1
                && let Some(at) = beyond.windows(steps.len()).position(repeats)
            {
                beyond = &beyond[at + steps.len()..];
                beyond = beyond.strip_prefix(&[Step::Respawned]).unwrap_or(beyond);
                steps.push(Step::Respawned);
            }
            if steps.len() == 1 {
                steps.clear();
            }
            steps.extend_from_slice(beyond);
        }
        let truncated = self.truncated || chain.cut || steps.len() > MAX_STEPS;
        steps.truncate(MAX_STEPS);
        Self {
            steps,
            partial: self.partial || guessed,
            truncated,
        }
    }
}

impl Chain {
    /// The frames from number `start` to the root, without the runtime's own.
    pub fn waiting(&self, start: usize, code: &CodeMap) -> impl Iterator<Item = Frame> {
        (start..self.frames.len()).filter_map(|number| {
            let callee = self.frames[..number].last();
            Frame::waiting(self.kind, self.frames[number], callee, self.time, code)
        })
    }
}
