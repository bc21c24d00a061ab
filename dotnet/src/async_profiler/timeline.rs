//! Follows one thread's records, and remembers its innermost dispatcher at each moment.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use super::lineage::Lineages;
use super::record::WRAPPERS;
use super::{Callstack, ContextId, Continuation, Kind, Reason, Record};

/// A callstack of this length is probably cut. Nothing says so.
const FULL_CALLSTACK: usize = 255;
const MAX_CHAIN_FRAMES: usize = 1024;
const MAX_DISPATCHERS: usize = 512;

/// What a dispatcher was given to run.
#[derive(Debug)]
pub struct Chain {
    pub kind: Kind,
    pub context: ContextId,
    pub first_slot: u8,
    pub frames: Arc<[Continuation]>,
    pub cut: bool,
    /// When it was resumed.
    pub time: u64,
}

/// A dispatcher at one moment.
#[derive(Clone, Debug)]
pub struct Dispatcher {
    pub chain: Arc<Chain>,
    /// 1 for a thread's outermost.
    pub depth: usize,
    /// How many frames are over. `None` if returns are not recorded.
    pub done: Option<usize>,
    pub unwound: usize,
    /// The wrappers have been gone through at least this often,
    pub pages: usize,
    /// and perhaps this many times more.
    pub doubtful_pages: usize,
    /// What `done` is at its end. Only those that create a context keep it.
    done_at_end: Option<Arc<OnceLock<usize>>>,
}

/// Whether the process records the returns of methods, as far as its buffers have shown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counted([bool; 2]);

impl Counted {
    pub fn learn(&mut self, record: &Record) {
        if let Record::Returned(kind) = record {
            self.0[*kind as usize] = true;
        }
    }
}

/// A thread's innermost dispatcher, if it has one and that is known.
pub type Innermost = Result<Option<Dispatcher>, Reason>;

#[derive(Debug)]
pub struct Timeline {
    /// Outermost first. Nothing is believed before a reset.
    dispatchers: Result<Vec<Dispatcher>, Reason>,
    /// Each holds from its time to that of the next.
    moments: VecDeque<(u64, Innermost)>,
    /// What is said of the time before the first moment.
    before: Reason,
    last_record: u64,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            dispatchers: Err(Reason::NotRecorded),
            moments: VecDeque::new(),
            before: Reason::NotRecorded,
            last_record: 0,
        }
    }
}

impl Timeline {
    /// The time of the last record. The thread's later doings may still be in its buffer.
    pub fn watermark(&self) -> u64 {
        self.last_record
    }

    /// Whether the thread needs a reset that will not come by itself.
    pub fn is_broken(&self) -> bool {
        matches!(self.dispatchers, Err(Reason::RecordsLost))
    }

    /// About how many frames it holds.
    pub fn weight(&self) -> usize {
        let dispatchers = self.moments.iter().flat_map(|(_, it)| it.iter().flatten());
        let active = self.dispatchers.iter().flatten();
        let frames = |it: &Dispatcher| it.chain.frames.len() / Arc::strong_count(&it.chain);
        4 * self.moments.len() + dispatchers.chain(active).map(frames).sum::<usize>()
    }

    pub fn at(&self, time: u64) -> Result<Option<&Dispatcher>, Reason> {
        let after = self.moments.partition_point(|(start, _)| *start <= time);
        let (_, innermost) = &self.moments[after.checked_sub(1).ok_or(self.before)?];
        innermost.as_ref().map(Option::as_ref).map_err(|why| *why)
    }

    /// No sample before `time` will ask.
    pub fn forget_before(&mut self, time: u64) {
        let after = self.moments.partition_point(|(start, _)| *start <= time);
        self.moments.drain(..after.saturating_sub(1));
        self.moments.shrink_to(4 * self.moments.len() + 1024);
    }

    /// Gives up the past for want of memory, and the present too if that is large.
    pub fn shed(&mut self) {
        self.forget_before(u64::MAX);
        self.before = Reason::Overflow;
        if self.weight() > 4 * MAX_CHAIN_FRAMES {
            self.lose();
        }
    }

    /// Records are missing after the last one.
    pub fn lose(&mut self) {
        if !self.is_broken() {
            self.dispatchers = Err(Reason::RecordsLost);
            self.remember();
        }
    }

    /// Takes the records of the thread's next buffer.
    pub fn apply(&mut self, records: &[(u64, Record)], counted: Counted, lineages: &mut Lineages) {
        if records
            .last()
            .is_some_and(|(time, _)| *time < self.last_record)
        {
            // It was overtaken, so what is remembered had a hole in it.
            self.moments.clear();
            self.before = Reason::RecordsLost;
            self.dispatchers = Err(Reason::RecordsLost);
            return;
        }
        for (time, record) in records {
            if matches!(record, Record::Reset) {
                self.dispatchers = Ok(Vec::new());
            }
            let time = self.last_record.max(*time);
            let Ok(dispatchers) = &mut self.dispatchers else {
                self.last_record = time;
                continue;
            };
            if follow(dispatchers, time, record, counted, lineages).is_none() {
                self.lose();
            }
            self.last_record = time;
            if !matches!(record, Record::Create { .. } | Record::Other) {
                self.remember();
            }
        }
    }

    fn remember(&mut self) {
        let innermost = match &self.dispatchers {
            Ok(dispatchers) => Ok(dispatchers.last().cloned()),
            Err(reason) => Err(*reason),
        };
        self.moments.push_back((self.last_record, innermost));
    }
}

/// `None` if the record makes no sense here.
fn follow(
    dispatchers: &mut Vec<Dispatcher>,
    time: u64,
    record: &Record,
    counted: Counted,
    lineages: &mut Lineages,
) -> Option<()> {
    match *record {
        Record::Create { context, parent } => {
            if let Some(creator) = dispatchers.last_mut() {
                creator.done_at_end.get_or_insert_default();
            }
            lineages.created(context, parent, dispatchers.last(), time);
        }
        Record::Resume(ref callstack) if dispatchers.len() < MAX_DISPATCHERS => {
            lineages.resumed(callstack.context, time);
            dispatchers.push(Dispatcher::new(
                callstack,
                dispatchers.len() + 1,
                counted,
                time,
            ));
        }
        Record::Resume(_) => return None,
        Record::Append(ref callers) => {
            let mut outwards = dispatchers.iter_mut().rev();
            let dispatcher = outwards.find(|it| it.chain.context == callers.context)?;
            dispatcher.append(callers);
        }
        // A dispatcher that began before the session can end without having been announced.
        Record::Suspend(kind) | Record::Complete(kind) => {
            if let Some(ended) = dispatchers.pop() {
                let chain = &ended.chain;
                kind.is_none_or(|kind| kind == chain.kind).then_some(())?;
                if let (Some(cell), Some(done)) = (&ended.done_at_end, ended.done) {
                    cell.get_or_init(|| done);
                }
                if matches!(record, Record::Complete(_)) {
                    lineages.completed(chain.context, time);
                }
            }
        }
        Record::Returned(kind) => {
            let dispatcher = dispatchers.iter_mut().rfind(|it| it.chain.kind == kind);
            if let Some(done) = dispatcher.and_then(|it| it.done.as_mut()) {
                *done = done.saturating_add(1);
            }
        }
        Record::Unwound(frames) => {
            if let Some(dispatcher) = dispatchers.last_mut() {
                dispatcher.unwind(frames as usize);
            }
        }
        Record::Wrapped => {
            if let Some(dispatcher) = dispatchers.last_mut() {
                dispatcher.pages = dispatcher.pages.saturating_add(1);
            }
        }
        Record::Reset | Record::Other => {}
    }
    Some(())
}

impl Chain {
    pub fn new(callstack: &Callstack, time: u64) -> Self {
        Self {
            kind: callstack.kind,
            context: callstack.context,
            first_slot: callstack.slot % WRAPPERS as u8,
            frames: callstack.frames.clone(),
            cut: callstack.frames.len() == FULL_CALLSTACK,
            time,
        }
    }
}

impl Dispatcher {
    fn new(callstack: &Callstack, depth: usize, counted: Counted, time: u64) -> Self {
        Self {
            chain: Arc::new(Chain::new(callstack, time)),
            depth,
            done: counted.0[callstack.kind as usize].then_some(0),
            unwound: 0,
            pages: 0,
            doubtful_pages: 0,
            done_at_end: None,
        }
    }

    /// Whether the frame that runs at this moment is known to have suspended again, and not ended.
    pub fn suspends_again(&self) -> bool {
        let at_end = self.done_at_end.as_ref().and_then(|it| it.get());
        at_end.is_some_and(|&at_end| self.done == Some(at_end))
    }

    fn append(&mut self, callers: &Callstack) {
        let chain = &*self.chain;
        if !chain.cut {
            let frames = chain.frames.iter().chain(&*callers.frames).copied();
            let frames: Arc<[_]> = frames.collect();
            self.chain = Arc::new(Chain {
                cut: callers.frames.len() == FULL_CALLSTACK || frames.len() >= MAX_CHAIN_FRAMES,
                frames,
                ..*chain
            });
        }
    }

    fn unwind(&mut self, frames: usize) {
        self.unwound = self.unwound.saturating_add(frames);
        self.done = self.done.map(|done| done.saturating_add(frames));
        // One wrap record stands for all the pages that an exception passes, and whether the
        // remainder passed one more depends on where it began.
        let (whole, remainder) = (frames / WRAPPERS as usize, frames % WRAPPERS as usize);
        if whole > 0 {
            self.pages = self.pages.saturating_add(whole - 1);
            self.doubtful_pages += usize::from(remainder > 0);
        }
    }
}
