//! Reads each thread's events in their nesting, which tells more than each event does.

use awaitscope_stitch::Cause;
use rustc_hash::FxHashMap;

use super::event::{Operation, TaskId, What};
use super::graph::Graph;
use super::sites::{Origin, Part};
use super::task::{Moment, Past, Task, Wait};
use crate::allowance;
use crate::waits::Kind;

const MAX_THREADS: usize = 1 << 15;
const MAX_NESTING: usize = 4096;
const MAX_QUEUED: usize = 1 << 20;
const BYTES_PER_ITEM: usize = 32;
const MOST_RIVALS: usize = 64;
/// An item of the pool that takes longer to get to a task did other work first.
const LONGEST_DISPATCH: u64 = 200_000;
const MILLISECOND: u64 = 1_000_000;

#[derive(Debug, Default)]
pub struct Threads {
    threads: FxHashMap<u64, Thread>,
    /// When each item of the pool was queued.
    queued: FxHashMap<u64, u64>,
    runs: u64,
}

#[derive(Debug, Default)]
struct Thread {
    /// Outermost first.
    scopes: Vec<Scope>,
    /// The number of the run outside all scopes.
    run: u64,
    /// The latest tasks that it has started.
    started: Vec<TaskId>,
    /// The task that its last event began.
    just_began: Option<TaskId>,
    /// The task that its last event ended, whose notification comes next.
    just_ended: Option<(TaskId, Option<Past>)>,
    /// When the item that it has just taken was queued, and taken.
    item: Option<(u64, u64)>,
    /// The item that it runs.
    taken: Option<u64>,
    /// The item that it has queued, if nothing but the start of a method has followed.
    just_queued: Option<u64>,
    timer_fires: bool,
}

#[derive(Debug)]
struct Scope {
    task: TaskId,
    run: u64,
    began: u64,
    /// The time of the scopes inside it.
    nested: u64,
    role: Role,
}

#[derive(Debug)]
enum Role {
    Runs {
        /// It was an iterator that no event had shown to be asked for an item.
        was_idle: bool,
        has_yielded: bool,
    },
    Notifies {
        past: Option<Past>,
        /// The pooled method that has awaited it, and runs now.
        pooled: Option<TaskId>,
    },
}

impl Threads {
    pub fn bytes(&self) -> usize {
        let threads = self.threads.values();
        let threads = threads.map(|it| size_of::<Thread>() + size_of_val(&*it.scopes));
        threads.sum::<usize>() + self.queued.len() * BYTES_PER_ITEM
    }

    pub fn follow(
        &mut self,
        thread: u64,
        time: u64,
        what: What,
        origin: Origin,
        graph: &mut Graph,
    ) {
        if self.threads.len() > MAX_THREADS {
            self.forget(graph);
        }
        if let What::Joins(promise) = what {
            self.release_ties(thread, promise, graph);
        }
        self.runs += 1;
        let run = self.runs;
        let thread = self.threads.entry(thread).or_insert_with(|| Thread {
            run,
            ..Thread::default()
        });
        let now = Moment {
            run: thread.scopes.last().map_or(thread.run, |it| it.run),
            time,
        };
        let just_began = thread.just_began.take();
        let ended = match (thread.just_ended.take(), what) {
            (Some((id, past)), What::Notifies(task)) if id == task => Some(past),
            (ended, _) => {
                graph.release(ended.and_then(|(_, past)| past));
                None
            }
        };
        let item = match what {
            What::Enqueued(_) | What::TimerSet { .. } | What::TimerFires => thread.item,
            _ => thread.item.take(),
        };
        let just_queued = match what {
            What::Began(_, Operation::Method) => thread.just_queued,
            _ => thread.just_queued.take(),
        };
        let timer_fires = std::mem::take(&mut thread.timer_fires);
        match what {
            What::Began(id, operation) => thread.begin(id, operation, origin, now, graph),
            What::Ended(id) => thread.end(id, origin, time, graph),
            What::Scheduled {
                task,
                has_own_thread,
            } => {
                if let Some(task) = graph.tasks.get_mut(&task) {
                    task.has_own_thread = has_own_thread;
                    task.wait.iter_mut().for_each(|it| it.ready = Some(time));
                }
            }
            What::Awaits { waiter, task } => {
                let item = just_queued.filter(|&item| {
                    !graph.tasks.contains_key(&task) && !thread.may_work_for(item, origin, graph)
                });
                match waiter {
                    0 => thread.suspend_pooled(task, origin, now, graph),
                    _ => suspend(waiter, task, just_began, origin, now, graph),
                }
                if let Some(item) = item {
                    graph.loops.awaited(item, task, &mut graph.tasks);
                }
            }
            What::Continues if origin.is_yield => thread.give_way(just_began, origin, now, graph),
            What::Continues => {}
            What::Joins(id) => thread.join(id, time, graph),
            What::Runs(id) => {
                let role = thread.resume(id, time, item, timer_fires, graph);
                graph.runner(id).run = run;
                thread.enter(
                    Scope {
                        task: id,
                        run,
                        began: time,
                        nested: 0,
                        role,
                    },
                    graph,
                );
            }
            What::Notifies(id) => {
                let pooled = graph.pooled_waiter(id);
                let past = ended.unwrap_or_else(|| {
                    thread.join(id, time, graph);
                    if timer_fires {
                        fire(graph.promise(id), item);
                    }
                    graph.promise(id);
                    graph.add_last_workers(id, time);
                    graph.end(id, time)
                });
                pooled.inspect(|&it| graph.resume(it, time));
                let role = Role::Notifies { past, pooled };
                thread.enter(
                    Scope {
                        task: id,
                        run,
                        began: time,
                        nested: 0,
                        role,
                    },
                    graph,
                );
            }
            What::Returns => thread.leave(time, graph),
            What::Enqueued(item) => {
                if self.queued.len() >= allowance::items(MAX_QUEUED, 2 * BYTES_PER_ITEM) {
                    self.queued.clear();
                }
                self.queued.insert(item, time);
                thread.just_queued = Some(item);
            }
            What::Dequeued(item) => {
                thread.forget(graph);
                (thread.run, thread.taken) = (run, Some(item));
                thread.item = self.queued.remove(&item).map(|queued| (queued, time));
            }
            What::TimerSet { milliseconds } => {
                if let Some(task) = just_began.and_then(|id| graph.tasks.get_mut(&id)) {
                    task.due = time.saturating_add(u64::from(milliseconds) * MILLISECOND);
                }
            }
            What::TimerFires => thread.timer_fires = true,
        }
    }

    /// A branch of `WhenAny` can end on another thread just as the winner does on `own`.
    fn release_ties(&mut self, own: u64, promise: TaskId, graph: &mut Graph) {
        let mut ties = graph.ended_rivals(promise);
        let winner = self.threads.get(&own).and_then(|it| it.scopes.last());
        ties.retain(|&id| winner.is_some_and(|it| it.task != id));
        if ties.is_empty() {
            return;
        }
        for (_, thread) in self.threads.iter_mut().filter(|(id, _)| **id != own) {
            let notified = thread.scopes.last_mut().and_then(|it| match &mut it.role {
                Role::Notifies { past, .. } => Some(past),
                Role::Runs { .. } => None,
            });
            let ended = thread.just_ended.as_mut().map(|(_, past)| past);
            for past in notified.into_iter().chain(ended) {
                graph.release(past.take_if(|it| ties.contains(&it.task)));
            }
        }
    }

    pub fn forget(&mut self, graph: &mut Graph) {
        self.threads
            .drain()
            .for_each(|(_, mut it)| it.forget(graph));
        self.queued.clear();
    }
}

/// A timer ends the wait of `task`. It was ready once it was due and its item was queued.
fn fire(task: &mut Task, item: Option<(u64, u64)>) {
    let is_delay = task.operation == Operation::Delay;
    if let Some(wait) = task.wait.as_mut().filter(|it| it.branches.is_empty()) {
        wait.cause = Cause::Delay;
        wait.ready = item
            .filter(|_| is_delay)
            .map(|(queued, _)| queued.max(task.due));
    }
}

fn suspend(
    waiter: TaskId,
    on: TaskId,
    just_began: Option<TaskId>,
    origin: Origin,
    now: Moment,
    graph: &mut Graph,
) {
    let is_new = !graph.tasks.contains_key(&waiter);
    let task = graph.runner(waiter);
    if task.operation != Operation::Method || waiter == on {
        return;
    }
    // Its start looked like an await that sends no event.
    if is_new || just_began == Some(waiter) {
        task.wait = None;
    }
    // An awaiter of the app's can pass the continuation on from anywhere.
    let is_its_own = task.method.is_none_or(|it| Some(it) == origin.method);
    if is_its_own {
        task.method = origin.method;
        task.creator = origin.caller.or(task.creator);
        task.call = origin.call.or(task.call);
    }
    graph.suspend(waiter, on, origin.site.filter(|_| is_its_own), now);
}

impl Thread {
    fn begin(
        &mut self,
        id: TaskId,
        operation: Operation,
        origin: Origin,
        now: Moment,
        graph: &mut Graph,
    ) {
        let mut task = Task::new(operation, now);
        (task.creator, task.creator_instance) = (origin.method, origin.instance);
        match operation {
            Operation::Method => {
                (task.method, task.creator) = (origin.method, origin.caller);
                task.creator_instance = origin.caller_instance;
                match origin.part {
                    Part::Worker if self.scopes.is_empty() => task.works_for = self.taken,
                    Part::Each => {
                        (task.is_when_each, task.branches) = (true, self.take_rivals(&task, graph));
                        for &branch in &task.branches {
                            graph.promise(branch).branch_of = Some(id);
                        }
                    }
                    _ => {}
                }
                graph.boxed.extend(origin.method);
                task.wait = Some(Wait {
                    site: origin.site,
                    ..Wait::since(now)
                });
            }
            Operation::WhenAny => task.branches = self.take_rivals(&task, graph),
            // What `WhenAll` awaits is no branch of a later `WhenAny`.
            Operation::Promise => drop(self.take_rivals(&task, graph)),
            // `Task.Run` makes it right after the task that calls the delegate.
            Operation::Unwrap => {
                if let Some(outer) = self.started.last().and_then(|id| graph.tasks.get_mut(id))
                    && (outer.operation, outer.born.run) == (Operation::Delegate, now.run)
                {
                    outer.waiters.push(id);
                }
            }
            _ => {}
        }
        graph.first_new_id.get_or_insert(id);
        let works_for = task.works_for;
        graph.tasks.insert(id, task);
        if let Some(item) = works_for {
            graph.loops.began(item, id, &mut graph.tasks);
        }
        if self.started.len() == 2 * MOST_RIVALS {
            self.started.drain(..MOST_RIVALS);
        }
        self.started.push(id);
        self.just_began = Some(id);
    }

    /// The tasks that the creator of `task` has started in this run, and not given to another such.
    fn take_rivals(&mut self, task: &Task, graph: &Graph) -> Vec<TaskId> {
        let source = |it: &Task| (it.born.run, it.creator, it.creator_instance);
        let is_rival = |id: &mut TaskId| {
            task.creator.is_some() && graph.tasks.get(id).map(source) == Some(source(task))
        };
        self.started.extract_if(.., is_rival).collect()
    }

    /// Whether a worker may have queued `item` for the next one, and then called the loop's body.
    fn may_work_for(&self, item: u64, origin: Origin, graph: &Graph) -> bool {
        let Some(scope) = self.scopes.last() else {
            return self.taken == Some(item);
        };
        graph.tasks.get(&scope.task).is_some_and(|task| {
            let is_unknown = task.operation == Operation::Method && task.method.is_none();
            task.works_for == Some(item) || is_unknown && origin.caller.is_some()
        })
    }

    fn end(&mut self, id: TaskId, origin: Origin, time: u64, graph: &mut Graph) {
        let Some(task) = graph.tasks.get_mut(&id) else {
            return;
        };
        if let Some(scope) = self.scopes.last().filter(|it| it.task == id) {
            task.method = task.method.or(origin.method);
            scope.note_poll(time, graph);
        } else if task.operation == Operation::Method && task.method.is_none() && task.run != 0 {
            // It was a delegate from before the events, which ends after its run.
            task.operation = Operation::Delegate;
        }
        // A pooled method goes on in the notification, and is looked for there.
        if graph.pooled_waiter(id).is_none() {
            self.just_ended = Some((id, graph.end(id, time)));
        }
    }

    /// A pooled method is no task, and only its awaits of tasks send events.
    fn suspend_pooled(&mut self, on: TaskId, origin: Origin, now: Moment, graph: &mut Graph) {
        // Any other method has passed a callback, as an awaiter of the app's can.
        let is_resumed_task = origin.caller.is_none()
            && self.scopes.last().is_some_and(|scope| {
                graph
                    .tasks
                    .get(&scope.task)
                    .is_some_and(|it| it.operation == Operation::Method)
            });
        if origin.method.is_none_or(|it| graph.boxed.contains(&it))
            || is_resumed_task
            || graph.pooled_waiter(on).is_some()
        {
            return;
        }
        let goes_on = |id: &mut TaskId| {
            origin.caller.is_none()
                && graph
                    .tasks
                    .get(id)
                    .is_some_and(|it| it.method == origin.method)
        };
        let resumed = match self.scopes.last_mut().map(|it| &mut it.role) {
            Some(Role::Notifies { pooled, .. }) => pooled.take_if(goes_on),
            _ => None,
        };
        let id = resumed.unwrap_or_else(|| {
            let id = graph.make_up_id();
            let task = Task {
                method: origin.method,
                creator: origin.caller,
                call: origin.call,
                wait: None,
                ..Task::new(Operation::Method, now)
            };
            graph.tasks.insert(id, task);
            id
        });
        graph.suspend(id, on, origin.site, now);
    }

    /// `Task.Yield`.
    fn give_way(&self, just_began: Option<TaskId>, origin: Origin, now: Moment, graph: &mut Graph) {
        let id = just_began.or(self.scopes.last().map(|it| it.task));
        if let Some(task) = id.and_then(|id| graph.tasks.get_mut(&id))
            && task.operation == Operation::Method
            && (task.wait.is_none() || id == just_began)
            && task
                .method
                .map_or(origin.caller.is_none(), |it| Some(it) == origin.method)
        {
            task.method = origin.method;
            task.wait = Some(Wait {
                site: origin.site,
                ready: Some(now.time),
                ..Wait::since(now)
            });
        }
    }

    /// If a task's notification has reached `promise`, that task is one of its branches.
    fn join(&mut self, promise: TaskId, time: u64, graph: &mut Graph) {
        let Some(Scope {
            task: branch,
            role: Role::Notifies { past, pooled: None },
            ..
        }) = self.scopes.last_mut()
        else {
            return;
        };
        graph.promise(promise);
        match past.take() {
            Some(past) => graph.give(past, promise),
            None => graph
                .wait_of(promise)
                .into_iter()
                .for_each(|it| it.cause = Cause::Task),
        }
        graph.add_losers(promise, *branch, time);
    }

    fn resume(
        &mut self,
        id: TaskId,
        time: u64,
        item: Option<(u64, u64)>,
        timer_fires: bool,
        graph: &mut Graph,
    ) -> Role {
        if graph.runner(id).is_when_each {
            graph.add_each(id, time);
        } else if let Some(since) = self.inner_iterator_since(id, graph) {
            graph.runner(id).wait = Some(Wait::since(since));
        }
        let task = graph.runner(id);
        let was_idle = task.wait.is_none();
        if task.waits_silently() && timer_fires {
            fire(task, None);
        } else if task.waits_silently() {
            let queued = item.filter(|(_, taken)| time - taken < LONGEST_DISPATCH);
            task.wait.get_or_insert_default().ready = queued.map(|(queued, _)| queued);
            self.hand_over(id, time, graph);
        } else if let Some(wait) = &mut task.wait
            && self
                .scopes
                .last()
                .is_some_and(|it| Some(it.task) == wait.task)
        {
            // It goes on at once, on the thread that ended its wait.
            let end = wait.ready.unwrap_or(time);
            graph.resume(id, end);
        }
        graph.resume(id, time);
        Role::Runs {
            was_idle,
            has_yielded: false,
        }
    }

    /// If `id` is an idle iterator, and one that it consumes has waited and now resumes it: since
    /// when that one's timeline runs. No event has told that both were asked for an item.
    fn inner_iterator_since(&self, id: TaskId, graph: &Graph) -> Option<Moment> {
        let outer = graph.tasks.get(&id).filter(|it| it.wait.is_none())?;
        let has_waited = |it: &&Scope| {
            matches!(
                it.role,
                Role::Runs {
                    was_idle: false,
                    ..
                }
            )
        };
        let inner = graph
            .tasks
            .get(&self.scopes.last().filter(has_waited)?.task)?;
        let is_its_own = outer.method.is_some() && inner.creator == outer.method;
        (is_its_own && inner.operation == Operation::Method).then_some(inner.born)
    }

    /// No event has told what `waiter` waits for, but what resumes it may.
    fn hand_over(&mut self, waiter: TaskId, time: u64, graph: &mut Graph) {
        let Some(scope) = self.scopes.last_mut() else {
            return;
        };
        let task = graph.runner(waiter);
        let (method, is_from_before) = (task.method, task.run == 0 && task.born.run == 0);
        let since = task.wait.as_ref().map_or(time, |it| it.since.time);
        let has_called = |callee: &Task| method.is_some() && callee.creator == method;
        let (mut call, mut has_run_on) = (None, false);
        let past = match &mut scope.role {
            Role::Notifies { past, pooled: None } => {
                past.take_if(|it| is_from_before || it.is_promise)
            }
            Role::Notifies { pooled, .. } => {
                let callee = pooled.take_if(|id| graph.tasks.get(id).is_some_and(has_called));
                call = callee.and_then(|id| graph.tasks[&id].call);
                callee.and_then(|id| graph.end(id, time))
            }
            Role::Runs {
                was_idle,
                has_yielded,
            } => {
                let callee = graph.tasks.get_mut(&scope.task);
                let iterator =
                    callee.filter(|it| has_called(it) && it.operation == Operation::Method);
                iterator.map(|iterator| {
                    (*has_yielded, call) = (true, iterator.call);
                    // Its branches went on while the consumer did other things.
                    has_run_on = iterator.is_when_each && iterator.born.run == 0;
                    let unseen = graph
                        .ledger
                        .piece(since..scope.began, Kind::Waiting(Cause::Unknown));
                    iterator.pieces.extend(unseen.filter(|_| *was_idle));
                    iterator.take_past(scope.task, time, &mut graph.ledger)
                })
            }
        };
        if let Some(mut past) = past {
            if let Some(wait) = graph
                .wait_of(waiter)
                .filter(|_| !past.is_promise && !is_from_before)
            {
                // The callee suspended a little before its caller did.
                past.run = if has_run_on { 0 } else { wait.since.run };
                wait.site = wait.site.or(call);
            }
            graph.give(past, waiter);
        }
    }

    fn enter(&mut self, scope: Scope, graph: &mut Graph) {
        if self.scopes.len() == MAX_NESTING {
            self.forget(graph);
        }
        self.scopes.push(scope);
    }

    fn leave(&mut self, time: u64, graph: &mut Graph) {
        let Some(scope) = self.scopes.pop() else {
            return;
        };
        if let Some(outer) = self.scopes.last_mut() {
            outer.nested += time - scope.began;
        }
        let Role::Runs { has_yielded, .. } = scope.role else {
            return scope.forget(time, graph);
        };
        scope.note_poll(time, graph);
        // Another thread may have resumed it already.
        if let Some(task) = graph.tasks.get_mut(&scope.task)
            && (task.operation, task.run, has_yielded) == (Operation::Method, scope.run, false)
        {
            task.wait.get_or_insert(Wait::since(Moment {
                run: scope.run,
                time,
            }));
        }
    }

    fn forget(&mut self, graph: &mut Graph) {
        graph.release(self.just_ended.take().and_then(|(_, past)| past));
        for scope in self.scopes.drain(..) {
            let time = scope.began;
            scope.forget(time, graph);
        }
    }
}

impl Scope {
    fn note_poll(&self, time: u64, graph: &mut Graph) {
        let own = (time - self.began).saturating_sub(self.nested);
        if let Some(poll) = graph.ledger.poll(self.began..time, own)
            && let Some(task) = graph
                .tasks
                .get_mut(&self.task)
                .filter(|it| !it.has_own_thread)
        {
            task.pieces.extend([poll]);
        }
    }

    fn forget(self, time: u64, graph: &mut Graph) {
        if let Role::Notifies { past, pooled } = self.role {
            graph.release(past);
            let past = pooled.and_then(|id| graph.end(id, time));
            graph.release(past);
        }
    }
}
