//! The pending contexts, and the families that one run has created.

use awaitscope_stitch::Cause;
use rustc_hash::FxHashMap;

use super::{Run, Stacks};
use crate::allowance;
use crate::async_profiler::timeline::Chain;
use crate::async_profiler::{ContextId, Kind as ChainKind};
use crate::waits::{Kind, Ledger, Path, Piece, Pieces, Timeline, share};

/// About 200 MB.
const MAX_CONTEXTS: usize = 1 << 20;
const BYTES_PER_CONTEXT: usize = 256;
/// The family of those that no dispatcher has created.
const NONE: u64 = 0;

#[derive(Debug, Default)]
pub struct Contexts {
    pub ledger: Ledger,
    /// Waits whose start or end is in no record.
    pub lost: u64,
    /// Records are missing, so one that has not come may still have been written.
    pub has_gaps: bool,
    contexts: FxHashMap<ContextId, Context>,
    /// By the number of the run.
    families: FxHashMap<u64, Family>,
    /// First waits without a create record, each with its end. That may be late; if it never comes,
    /// the wait began before the recording.
    startless: FxHashMap<ContextId, (Path, u64)>,
}

#[derive(Debug, Default)]
struct Context {
    /// Or when its past was last taken. 0 if it is older than the records.
    born: u64,
    family: u64,
    /// It has been seen to resume that context, as an iterator does again and again.
    consumer: Option<ContextId>,
    wait: Option<Wait>,
    pieces: Pieces,
}

#[derive(Debug)]
struct Wait {
    since: u64,
    /// The run that it began in.
    family: u64,
    /// The run that it ended.
    after: Option<Run>,
}

#[derive(Debug, Default)]
struct Family {
    /// The waits that began in its run and go on. Any of them may be for a member.
    open: usize,
    ended: Vec<Timeline>,
}

impl Context {
    fn take_past(&mut self, time: u64) -> Timeline {
        let life = std::mem::replace(&mut self.born, time)..time;
        Timeline {
            life,
            pieces: self.pieces.take(),
        }
    }
}

impl Contexts {
    pub fn len(&self) -> usize {
        self.contexts.len() + self.startless.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() > allowance::items(MAX_CONTEXTS, BYTES_PER_CONTEXT)
    }

    /// It visits all.
    pub fn bytes(&self) -> usize {
        let own = self.contexts.values().map(|context| {
            let run = context.wait.as_ref().and_then(|it| it.after.as_ref());
            run.map_or(0, Run::bytes) + context.pieces.bytes()
        });
        let ended = self.families.values().flat_map(|it| &it.ended);
        let ended = ended.map(|it| size_of::<Timeline>() + size_of_val(&*it.pieces));
        (self.len() + self.families.len()) * BYTES_PER_CONTEXT + own.chain(ended).sum::<usize>()
    }

    pub fn runs(&self, id: ContextId) -> bool {
        self.contexts.get(&id).is_some_and(|it| it.wait.is_none())
    }

    /// `false` if the id is in use: an iterator is then about to go on under a new one.
    pub fn create(&mut self, id: ContextId, family: u64, time: u64) -> bool {
        let is_new = !self.contexts.contains_key(&id);
        if is_new {
            self.contexts.insert(
                id,
                Context {
                    born: time,
                    family,
                    ..Context::default()
                },
            );
            self.begin_wait(
                id,
                Wait {
                    since: time,
                    family,
                    after: None,
                },
            );
        }
        is_new
    }

    pub fn created_late(&mut self, id: ContextId, time: u64) {
        match self.startless.remove(&id) {
            Some((path, end)) => self.ledger.enter(self.piece(time, end, path)),
            None => _ = self.create(id, NONE, time),
        }
    }

    pub(super) fn suspend(&mut self, run: Run, time: u64) {
        let (id, family) = (run.chain.context, run.number);
        if self.runs(id) {
            self.begin_wait(
                id,
                Wait {
                    since: time,
                    family,
                    after: Some(run),
                },
            );
        }
    }

    fn begin_wait(&mut self, id: ContextId, wait: Wait) {
        if wait.family != NONE {
            self.families.entry(wait.family).or_default().open += 1;
        }
        self.contexts.entry(id).or_default().wait = Some(wait);
    }

    /// It is resumed inside the dispatcher of `outer`, or just after a member of `completed` has ended.
    pub(super) fn resume(
        &mut self,
        chain: &Chain,
        outer: Option<ContextId>,
        completed: Option<u64>,
        stacks: &mut Stacks<'_>,
    ) {
        let (id, time) = (chain.context, chain.time);
        let path = stacks.of_chain(chain, 0, false, &mut self.ledger);
        let is_known = self.contexts.contains_key(&id);
        let Some(wait) = self.contexts.entry(id).or_default().wait.take() else {
            if time > self.ledger.window.end {
                // Its create record may be in a buffer that is never sent.
                self.contexts.entry(id).or_default().born = time;
            } else if is_known || chain.kind == ChainKind::StateMachine {
                // A state machine that suspended before the records is resumed without any.
                self.lost += 1;
                self.contexts.entry(id).or_default().born = time;
            } else {
                self.startless.insert(id, (path, time));
            }
            return;
        };
        let mut branches = Vec::new();
        let mut has_awaited_family = wait.family != NONE && completed == Some(wait.family);
        if let Some(outer) = outer
            .filter(|&it| it != id)
            .and_then(|it| self.contexts.get_mut(&it))
        {
            let is_member = wait.family != NONE && outer.family == wait.family;
            if is_member || outer.consumer == Some(id) {
                let mut past = outer.take_past(time);
                if !is_member {
                    // Nobody had asked the iterator for an item.
                    past.split_off_before(wait.since);
                }
                branches.push(past);
                outer.consumer = Some(id);
                has_awaited_family |= is_member;
            }
        }
        self.end_wait(id, wait, time, path, branches, has_awaited_family);
    }

    fn end_wait(
        &mut self,
        id: ContextId,
        wait: Wait,
        time: u64,
        path: Path,
        mut branches: Vec<Timeline>,
        has_awaited_family: bool,
    ) {
        if let Some(family) = self.families.get_mut(&wait.family) {
            // What was created after the wait began is no part of it.
            let is_awaited = |it: &mut Timeline| has_awaited_family && it.life.start <= wait.since;
            branches.extend(family.ended.extract_if(.., is_awaited));
            family.open -= 1;
            if family.open == 0 {
                let unclaimed = self
                    .families
                    .remove(&wait.family)
                    .into_iter()
                    .flat_map(|it| it.ended);
                self.ledger.enter(unclaimed.flat_map(|it| it.pieces));
            }
        }
        let (mut pieces, gaps) = share(wait.since..time, branches);
        pieces.extend(
            gaps.into_iter()
                .filter_map(|gap| self.piece(gap.start, gap.end, path)),
        );
        self.contexts.entry(id).or_default().pieces.extend(pieces);
    }

    fn piece(&self, start: u64, end: u64, path: Path) -> Option<Piece> {
        let piece = self
            .ledger
            .piece(start..end, Kind::Waiting(Cause::Unknown))?;
        Some(Piece { path, ..piece })
    }

    pub(super) fn note_poll(&mut self, run: &Run, time: u64, stacks: &mut Stacks<'_>) {
        if let Some(poll) = self.ledger.poll(run.chain.time..time, run.own) {
            let frame = run.longest.1.min(run.chain.frames.len().saturating_sub(1));
            let path = stacks.of_chain(&run.chain, frame, true, &mut self.ledger);
            self.ledger.enter([Piece { path, ..poll }]);
        }
    }

    /// Returns its family, if its whole chain is over.
    pub(super) fn complete(&mut self, run: &Run, time: u64) -> Option<u64> {
        let id = run.chain.context;
        self.runs(id).then_some(())?;
        let mut context = self.contexts.remove(&id)?;
        // The callers that are left of a chain of state machines go on in the last one that it created.
        let goes_on =
            run.chain.kind == ChainKind::StateMachine && run.done < run.chain.frames.len();
        if let Some(heir) = run
            .last_created
            .filter(|_| goes_on)
            .and_then(|it| self.contexts.get_mut(&it))
        {
            (heir.born, heir.family, heir.consumer) =
                (context.born, context.family, context.consumer);
            heir.pieces.extend(context.pieces.take());
            return None;
        }
        self.bury(&mut context, time);
        Some(context.family)
    }

    fn bury(&mut self, context: &mut Context, time: u64) {
        let past = context.take_past(time);
        match self.families.get_mut(&context.family) {
            Some(family) => family.ended.push(past),
            None => self.ledger.enter(past.pieces),
        }
    }

    /// The rest of its run is not known.
    pub fn forget(&mut self, id: ContextId) {
        if self.runs(id) {
            let pieces = self.contexts.remove(&id).map(|mut it| it.pieces.take());
            self.ledger.enter(pieces.unwrap_or_default());
        }
    }

    pub fn forget_all(&mut self) {
        self.has_gaps = true;
        self.lost += self.startless.drain().count() as u64;
        for (_, mut context) in self.contexts.drain() {
            self.lost += u64::from(context.wait.is_some());
            self.ledger.enter(context.pieces.take());
        }
        let ended = self.families.drain().flat_map(|(_, family)| family.ended);
        self.ledger.enter(ended.flat_map(|it| it.pieces));
    }

    /// Ends the open waits. A context is taken to wait for those that its last run created and
    /// that are open too; which of its own callees waits, no record says.
    pub(super) fn end_all(&mut self, time: u64, stacks: &mut Stacks<'_>) {
        if self.has_gaps {
            return self.forget_all();
        }
        for (_, (path, end)) in std::mem::take(&mut self.startless) {
            self.ledger.enter(self.piece(0, end, path));
        }
        // Later runs first, and within one the order of creation: a callee suspends before its caller.
        let place = |it: &Context| it.wait.as_ref().map_or((0, 0), |it| (!it.family, it.since));
        let mut order = Vec::from_iter(self.contexts.iter().map(|(&id, it)| (place(it), id)));
        order.sort_unstable_by_key(|(place, _)| *place);
        for (_, id) in order {
            if let Some(wait) = self.contexts.get_mut(&id).and_then(|it| it.wait.take()) {
                let path = match &wait.after {
                    Some(run) => {
                        let frame = run.done.min(run.chain.frames.len().saturating_sub(1));
                        stacks.of_chain(&run.chain, frame, true, &mut self.ledger)
                    }
                    None => stacks.of_creator(id, &mut self.ledger),
                };
                let family = self.families.get(&wait.family);
                let has_open_members =
                    family.is_some_and(|it| it.ended.iter().any(|it| it.life.end == time));
                self.end_wait(id, wait, time, path, Vec::new(), has_open_members);
            }
            if let Some(mut context) = self.contexts.remove(&id) {
                self.bury(&mut context, time);
            }
        }
        self.forget_all();
    }
}
