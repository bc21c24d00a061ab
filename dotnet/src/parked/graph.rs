//! Connects tasks with their waiters, and finds what each waits on in the end.

use std::sync::Arc;

use awaitscope_stitch::Cause;
use rustc_hash::FxHashSet;

use super::node::{Node, State, Waiter};
use super::{Awaited, Losses, Parked, ParkedTask};

/// How many promises in a row are looked through.
const MAX_PROMISES: usize = 64;
/// How many of a promise's waiters are visited for each branch. Many of both would cost their product.
const MAX_INDIRECT_EDGES: usize = 256;

struct Graph {
    /// By node, its waiters; `None` for one that does not wait for it after all.
    edges: Vec<Vec<Option<usize>>>,
    /// By node, whether it is some node's waiter.
    waits: Vec<bool>,
}

/// `nodes` are in the order of their addresses.
pub fn connect(nodes: Vec<(u64, Node)>, mut losses: Losses) -> Parked {
    let graph = Graph::new(&nodes);
    let mut tasks = Vec::new();
    let mut task_of = vec![None; nodes.len()];
    for (index, (address, node)) in nodes.iter().enumerate() {
        let (methods, awaited) = match &node.state {
            State::Suspended(method, _, awaited) => (vec![*method], awaited.clone()),
            State::RuntimeAsync(methods, _) => (methods.clone(), Awaited::default()),
            State::Idle | State::Pending(..) => continue,
            state => {
                losses.changing += u64::from(*state == State::Changing);
                losses.unknown += u64::from(*state != State::Changing);
                losses.without_code += u64::from(*state == State::WithoutCode);
                continue;
            }
        };
        task_of[index] = Some(tasks.len());
        tasks.push(ParkedTask {
            address: *address,
            id: node.id,
            methods,
            waiters: Vec::new(),
            lacks_waiter: false,
            is_innermost: true,
            awaited,
        });
    }

    let mut branches = vec![None; tasks.len()];
    for (index, (_, node)) in nodes.iter().enumerate() {
        let branch = match &node.state {
            State::Idle => continue,
            State::Pending(..) if graph.waits[index] => continue,
            State::Pending(cause, name) => (*cause, Some(name)),
            _ => (Cause::Task, None),
        };
        let (waiters, lacks_waiter) = graph.waiting_tasks(index, &task_of);
        for &waiter in &waiters {
            let best = branches[waiter].get_or_insert(branch);
            *best = std::cmp::min_by_key(*best, branch, rank);
        }
        if let Some(task) = task_of[index] {
            (tasks[task].waiters, tasks[task].lacks_waiter) = (waiters, lacks_waiter);
        }
    }
    for (task, branch) in tasks.iter_mut().zip(branches) {
        if let Some((cause, name)) = branch {
            task.awaited.cause = cause;
            task.awaited.name = name.cloned().or(task.awaited.name.take());
        }
    }
    break_circles(&mut tasks);
    for index in 0..tasks.len() {
        if let Some(caller) = tasks[index].caller() {
            tasks[caller].is_innermost = false;
        }
    }
    Parked { tasks, losses }
}

/// A delay beside another branch is as a rule its timeout.
fn rank<'a>(&(cause, name): &(Cause, Option<&'a Arc<str>>)) -> impl Ord + use<'a> {
    (cause == Cause::Delay, cause == Cause::Unknown, cause, name)
}

/// Tasks that await each other in a circle have no innermost one, so one of them loses its waiter.
fn break_circles(tasks: &mut [ParkedTask]) {
    let mut reached_from = vec![None; tasks.len()];
    for start in 0..tasks.len() {
        let mut at = Some(start);
        while let Some(index) = at.filter(|&index| reached_from[index].is_none()) {
            reached_from[index] = Some(start);
            at = tasks[index].caller();
            if at.is_some_and(|caller| reached_from[caller] == Some(start)) {
                tasks[index].waiters.clear();
                tasks[index].lacks_waiter = true;
            }
        }
    }
}

impl Graph {
    fn new(nodes: &[(u64, Node)]) -> Self {
        let mut waits = vec![false; nodes.len()];
        let mut edges = Vec::with_capacity(nodes.len());
        for (_, node) in nodes {
            let confirmed = |waiter: &Waiter| {
                let found = nodes.binary_search_by_key(&waiter.address, |&(address, _)| address);
                let index = found
                    .ok()
                    .filter(|&it| awaits(&nodes[it].1, waiter, node))?;
                waits[index] = true;
                Some(index)
            };
            edges.push(node.waiters.iter().map(confirmed).collect());
        }
        Self { edges, waits }
    }

    /// The tasks that wait for a node, through any promises, and whether one is missing.
    fn waiting_tasks(&self, start: usize, task_of: &[Option<usize>]) -> (Vec<usize>, bool) {
        let (mut tasks, mut lacks_one) = (Vec::new(), false);
        let (mut open, mut seen) = (vec![(start, 0)], FxHashSet::default());
        let mut indirect = 0..MAX_INDIRECT_EDGES;
        while let Some((index, depth)) = open.pop() {
            for &edge in &self.edges[index] {
                if depth > 0 && indirect.next().is_none() {
                    lacks_one = true;
                    break;
                }
                match edge.map(|waiter| (waiter, task_of[waiter])) {
                    Some((_, Some(task))) => tasks.push(task),
                    Some((promise, None)) if depth < MAX_PROMISES => {
                        open.extend(seen.insert(promise).then_some((promise, depth + 1)));
                    }
                    _ => lacks_one = true,
                }
            }
        }
        tasks.sort_unstable();
        tasks.dedup();
        (tasks, lacks_one)
    }
}

/// Whether `candidate`, which `node` names as its `waiter`, was itself found waiting for it.
fn awaits(candidate: &Node, waiter: &Waiter, node: &Node) -> bool {
    match &candidate.state {
        State::Suspended(_, object, awaited) => {
            // An awaiter of the app's own need not show its task.
            let is_opaque = awaited.cause == Cause::Unknown && !awaited.is_ready;
            *object == node.handle || is_opaque && !candidate.is_reused && !node.is_reused
        }
        State::RuntimeAsync(_, first) => *first == waiter.continuation,
        State::Pending(..) => !candidate.is_box,
        _ => false,
    }
}
