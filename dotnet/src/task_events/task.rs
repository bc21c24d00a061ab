//! One pending task.

use std::ops::Range;

use awaitscope_stitch::Cause;

use super::event::{Operation, TaskId};
use crate::waits::{Kind, Ledger, LoanId, Piece, Pieces, SiteId, Timeline, share};

/// A point in a thread's run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// Numbers the runs of all threads. 0 is none of them.
    pub run: u64,
    pub time: u64,
}

impl Moment {
    pub fn at(time: u64) -> Self {
        Self { run: 0, time }
    }
}

/// The timeline of a task, for whoever awaited it.
#[derive(Clone, Debug)]
pub struct Past {
    pub task: TaskId,
    pub timeline: Timeline,
    /// The run that started the task.
    pub run: u64,
    /// It ran no code, so any number of waiters can have it.
    pub is_promise: bool,
}

#[derive(Debug, Default)]
pub struct Wait {
    pub since: Moment,
    pub site: Option<SiteId>,
    /// `None` if no event says.
    pub task: Option<TaskId>,
    pub cause: Cause,
    pub ready: Option<u64>,
    pub branches: Vec<Timeline>,
}

impl Wait {
    pub fn since(since: Moment) -> Self {
        Self {
            since,
            ..Self::default()
        }
    }

    /// The task had a timeline of its own until the wait began, unless the same run started it.
    pub fn add(&mut self, mut past: Past, ledger: &mut Ledger) {
        if past.run == 0 || past.run != self.since.run {
            let before = past.timeline.split_off_before(self.since.time);
            ledger.enter(before.into_iter().filter(|_| !past.is_promise));
        }
        self.branches.push(past.timeline);
    }

    /// What it has come to by `time`.
    fn take_pieces(&mut self, time: u64, ledger: &Ledger) -> impl Iterator<Item = Piece> {
        let since = self.since.time.min(time);
        let ready = self.ready.unwrap_or(time).clamp(since, time);
        let (mut pieces, gaps) = share(since..ready, std::mem::take(&mut self.branches));
        let own = gaps.into_iter().map(|gap| (gap, Kind::Waiting(self.cause)));
        let own = own.chain([(ready..time, Kind::Runnable)]);
        pieces.extend(own.filter_map(|(time, kind)| ledger.piece(time, kind)));
        self.since = Moment::at(time);
        let site = self.site;
        pieces.into_iter().map(move |piece| Piece { site, ..piece })
    }
}

#[derive(Debug)]
pub struct Task {
    pub operation: Operation,
    /// Or when its past was last taken.
    pub born: Moment,
    pub method: Option<SiteId>,
    /// The async method that started it.
    pub creator: Option<SiteId>,
    /// Where that last called it.
    pub call: Option<SiteId>,
    /// `None` while it runs, and while an iterator is not asked for an item.
    pub wait: Option<Wait>,
    pub waiters: Vec<TaskId>,
    /// Its latest run.
    pub run: u64,
    pub has_own_thread: bool,
    /// Of a delay.
    pub due: u64,
    /// Which call of its creator that was, within one run.
    pub creator_instance: u64,
    /// Of `WhenAny` and `WhenEach`: what its creator had just started. Of a parallel loop: its workers.
    pub branches: Vec<TaskId>,
    /// The losers of its last `WhenAny` that had any.
    pub losers: Vec<TaskId>,
    pub is_when_each: bool,
    /// Of `WhenEach`: the branches that have ended since it last ran.
    pub ended: Vec<Past>,
    /// The `WhenEach` that it is a branch of.
    pub branch_of: Option<TaskId>,
    /// Of a worker of a parallel loop: the loop's item in the thread pool.
    pub works_for: Option<u64>,
    /// The parts of its timeline that waiters have had, in order.
    pub loans: Vec<(LoanId, Range<u64>)>,
    pub pieces: Pieces,
}

impl Task {
    /// Of its lists.
    pub fn bytes(&self) -> usize {
        let branches = self.wait.iter().flat_map(|it| &it.branches);
        let timelines = branches.chain(self.ended.iter().map(|it| &it.timeline));
        let timelines = timelines.map(|it| size_of::<Past>() + size_of_val(&*it.pieces));
        let ids = self.waiters.len() + self.branches.len() + self.losers.len();
        timelines.sum::<usize>()
            + ids * size_of::<TaskId>()
            + size_of_val(&*self.loans)
            + self.pieces.bytes()
    }

    pub fn new(operation: Operation, born: Moment) -> Self {
        let cause = match operation {
            Operation::Delay => Cause::Delay,
            _ => Cause::Unknown,
        };
        Self {
            operation,
            born,
            method: None,
            creator: None,
            call: None,
            wait: Some(Wait {
                cause,
                ..Wait::since(born)
            }),
            waiters: Vec::new(),
            run: 0,
            has_own_thread: false,
            due: 0,
            creator_instance: 0,
            branches: Vec::new(),
            losers: Vec::new(),
            is_when_each: false,
            ended: Vec::new(),
            branch_of: None,
            works_for: None,
            loans: Vec::new(),
            pieces: Pieces::default(),
        }
    }

    /// Whether it is suspended, and no event has said on what.
    pub fn waits_silently(&self) -> bool {
        let wait = self.wait.as_ref();
        wait.is_some_and(|wait| wait.task.is_none() && wait.ready.is_none())
    }

    pub fn end_wait(&mut self, time: u64, ledger: &Ledger) {
        if let Some(mut wait) = self.wait.take() {
            self.pieces.extend(wait.take_pieces(time, ledger));
        }
    }

    /// Stands in for its timeline from the start of a wait up to `time`.
    pub fn lend(&mut self, id: TaskId, wait: Moment, time: u64, ledger: &mut Ledger) -> Past {
        let start = match self.loans.last() {
            Some((_, lent)) => lent.end.max(wait.time),
            None if wait.run != 0 && wait.run == self.born.run => self.born.time,
            None => self.born.time.max(wait.time),
        };
        let life = start.min(time)..time;
        let stand_in = ledger.piece(life.clone(), Kind::Waiting(Cause::Task));
        let stand_in = stand_in.map(|piece| {
            let loan = ledger.loans.open();
            self.loans.push((loan, life.clone()));
            Piece {
                loan: Some(loan),
                ..piece
            }
        });
        Past {
            task: id,
            timeline: Timeline {
                life,
                pieces: Vec::from_iter(stand_in),
            },
            run: wait.run,
            is_promise: false,
        }
    }

    /// Its timeline up to `time`, but for what it has lent. It goes on with an empty one.
    pub fn take_past(&mut self, id: TaskId, time: u64, ledger: &mut Ledger) -> Past {
        let has_branches = self.wait.as_ref().is_none_or(|it| !it.branches.is_empty());
        let mut pieces = self.pieces.take();
        if let Some(wait) = &mut self.wait {
            pieces.extend(wait.take_pieces(time, ledger));
        }
        if self.operation == Operation::Method {
            for piece in &mut pieces {
                piece.path = ledger.under(piece.site.take().or(self.method), piece.path);
            }
        }
        let born = std::mem::replace(&mut self.born, Moment::at(time));
        // A promise's branches can be a little older than itself.
        let start = pieces
            .iter()
            .map(|it| it.time.start)
            .fold(born.time.min(time), u64::min);
        let runs = matches!(self.operation, Operation::Method | Operation::Delegate);
        let is_bare = |piece: &Piece| piece.path.is_empty() && piece.loan.is_none();
        let mut past = Past {
            task: id,
            is_promise: !runs && (!has_branches || pieces.iter().all(is_bare)),
            timeline: Timeline {
                life: start..time,
                pieces,
            },
            run: born.run,
        };
        for (loan, life) in std::mem::take(&mut self.loans) {
            // Its callees are a little older than itself.
            if life.start > born.time {
                ledger.enter(past.timeline.split_off_before(life.start));
            }
            let pieces = past.timeline.split_off_before(life.end);
            let life = start..life.end;
            ledger.repay(loan, Timeline { life, pieces });
            past.run = 0;
        }
        past
    }
}
