//! Trees of async calls.

use fastrand::Rng;

use self::Construct::*;
use super::names::{self, Name};

/// What a function does with its children. Numbers are units of time.
#[derive(Clone, Copy, Debug)]
pub enum Construct {
    Sleep(u32),
    Await,
    Join,
    Select,
    Timeout(u32),
    Unordered,
    /// Spawns all, then awaits one handle after the other.
    Spawn,
    /// `join!` of two handles.
    JoinHandles,
    /// `join!` of a handle and a call.
    JoinHandleAndCall,
    /// Spawns, sleeps, and only then awaits the handle.
    AwaitLater(u32),
    /// Spawns, and sleeps.
    Detach(u32),
    /// Spawns, sleeps, and aborts.
    Abort(u32),
    JoinSet,
    /// As `JoinHandles`, with `spawn_local`.
    LocalSet,
    /// `tokio::spawn`, of which the SDK knows nothing.
    Untraced,
    /// Computes and sleeps in `spawn_blocking`.
    Blocking(u32),
    /// `Handle::block_on` in `spawn_blocking`.
    BlockOn,
    /// The `block_on` of a runtime of its own in `spawn_blocking`.
    InnerRuntime,
}

pub struct Plan {
    pub name: Name,
    pub construct: Construct,
    pub children: Vec<Plan>,
}

impl Plan {
    /// In one line.
    pub fn outline(&self) -> String {
        let name = self.name.step.rsplit(':').next().unwrap();
        let children = Vec::from_iter(self.children.iter().map(Self::outline));
        format!("{name}={:?}[{}]", self.construct, children.join(" "))
    }
}

/// A plan without names.
struct Shape(Construct, Vec<Shape>);

fn of<const N: usize>(construct: Construct, children: [Shape; N]) -> Shape {
    Shape(construct, children.into())
}

fn sleep(units: u32) -> Shape {
    of(Sleep(units), [])
}

pub fn each_construct() -> Vec<(&'static str, Plan)> {
    let two_steps = || of(Await, [sleep(3), sleep(4)]);
    let task = |units| of(Spawn, [sleep(units)]);
    named(vec![
        ("await", two_steps()),
        ("join!", of(Join, [sleep(3), two_steps()])),
        ("select!", of(Select, [sleep(9), two_steps()])),
        ("timeout", of(Timeout(5), [two_steps()])),
        ("FuturesUnordered", of(Unordered, [2, 5, 8].map(sleep))),
        ("spawn, awaited", of(Spawn, [task(6)])),
        ("spawn, awaited in turn", of(Spawn, [5, 2, 8].map(sleep))),
        ("spawn, awaited later", of(AwaitLater(3), [sleep(7)])),
        ("spawn, detached", of(Detach(6), [sleep(4)])),
        ("join! of handles", of(JoinHandles, [sleep(3), two_steps()])),
        ("JoinSet", of(JoinSet, [2, 5, 8].map(sleep))),
        ("LocalSet", of(LocalSet, [3, 7].map(sleep))),
        ("abort", of(Abort(5), [sleep(9)])),
        ("spawn_blocking", of(Blocking(6), [])),
        ("nested block_on", of(BlockOn, [sleep(6)])),
        ("nested runtime", of(InnerRuntime, [task(6)])),
        ("join! of a call that spawns", of(Join, [task(7), sleep(4)])),
        (
            "join! of a handle and a call",
            of(JoinHandleAndCall, [7, 4].map(sleep)),
        ),
        ("timeout of a handle", of(Timeout(4), [task(7)])),
        (
            "timeout of a join! of handles",
            of(Timeout(4), [of(JoinHandles, [7, 7].map(sleep))]),
        ),
        ("tokio::spawn", of(Untraced, [sleep(6)])),
    ])
}

pub fn random(seed: u64) -> Vec<(&'static str, Plan)> {
    let in_task = [Await, Join, Select, Timeout(7), Unordered];
    let of_tasks = [Await, Spawn, JoinSet, AwaitLater(3), Detach(4), Abort(5)];
    let both = [&in_task[..], &of_tasks].concat();
    let all = [&both[..], &[JoinHandles, JoinHandleAndCall, BlockOn]].concat();
    let (mut random, size) = (Rng::with_seed(seed), names::all().count() / 4);
    let mut graph = |constructs| grow(constructs, size, &mut random);
    named(vec![
        ("random graphs in one task", graph(&in_task[..])),
        ("random graphs of tasks", graph(&of_tasks)),
        ("random graphs of both", graph(&both)),
        ("random graphs with the holes too", graph(&all)),
    ])
}

/// A tree of `size` functions.
fn grow(constructs: &[Construct], size: usize, random: &mut Rng) -> Shape {
    let mut left = size - 1;
    if left == 0 {
        return sleep(random.u32(2..7));
    }
    let construct = constructs[random.usize(..constructs.len())];
    let count = match construct {
        Join | Select | JoinHandles | JoinHandleAndCall => 2,
        Await | Unordered | Spawn | JoinSet => random.usize(1..=left.min(3)),
        _ => 1,
    };
    if count > left {
        return grow(constructs, size, random);
    }
    let children = (0..count).rev().map(|later| {
        let size = match later {
            0 => left,
            _ => random.usize(1..=left - later),
        };
        left -= size;
        grow(constructs, size, random)
    });
    Shape(construct, children.collect())
}

fn named(rows: Vec<(&'static str, Shape)>) -> Vec<(&'static str, Plan)> {
    fn plan(Shape(construct, children): Shape, names: &mut dyn Iterator<Item = Name>) -> Plan {
        Plan {
            name: names.next().expect("there are enough names"),
            construct,
            children: children.into_iter().map(|it| plan(it, names)).collect(),
        }
    }
    let mut names = names::all();
    (rows.into_iter())
        .map(|(row, shape)| (row, plan(shape, &mut names)))
        .collect()
}
