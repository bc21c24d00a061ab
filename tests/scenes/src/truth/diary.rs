//! Who called whom and when, and the statements that follow from that by the waiting rule.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use super::plans::{Construct, Plan};

struct Entry {
    row: &'static str,
    plan: &'static Plan,
    caller: Option<usize>,
    made: Instant,
    started: Option<Instant>,
    awaited: Option<Instant>,
    ended: Option<Instant>,
}

/// Callers come before their children.
fn diary() -> MutexGuard<'static, Vec<Entry>> {
    static DIARY: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
    DIARY.lock().unwrap()
}

/// One call of a function. It ends when this is dropped.
pub struct Call(usize);

impl Call {
    pub fn root(row: &'static str, plan: &'static Plan) -> Self {
        Self::new(row, plan, None)
    }

    pub fn child(&self, plan: &'static Plan) -> Self {
        let row = diary()[self.0].row;
        Self::new(row, plan, Some(self.0))
    }

    fn new(row: &'static str, plan: &'static Plan, caller: Option<usize>) -> Self {
        let mut diary = diary();
        diary.push(Entry {
            row,
            plan,
            caller,
            made: Instant::now(),
            started: None,
            awaited: None,
            ended: None,
        });
        Self(diary.len() - 1)
    }

    pub fn start(&self) {
        diary()[self.0].started = Some(Instant::now());
    }

    /// From now on it waits for all that it has called or spawned.
    pub fn await_children(&self) {
        for entry in &mut diary()[self.0..] {
            if entry.caller == Some(self.0) {
                entry.awaited.get_or_insert_with(Instant::now);
            }
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        diary()[self.0].ended = Some(Instant::now());
    }
}

pub fn have_all_ended() -> bool {
    diary().iter().all(|entry| entry.ended.is_some())
}

/// Prints the statements of waits or of stacks, and starts afresh.
pub fn state(waits: bool) {
    let diary = std::mem::take(&mut *diary());
    if waits {
        for (entry, seconds) in diary.iter().zip(own_times(&diary)) {
            let (row, path) = (entry.row, path(&diary, entry));
            println!("wait\t{row}\t{path}\t{:.0}", seconds * 1e6);
        }
        return;
    }
    let stack = |entry: &Entry| {
        let (row, path, work) = (entry.row, path(&diary, entry), entry.plan.name.work);
        format!("stack\t{row}\t{path};{work}")
    };
    for line in BTreeSet::from_iter(diary.iter().map(stack)) {
        println!("{line}");
    }
}

fn path(diary: &[Entry], entry: &Entry) -> String {
    let name = entry.plan.name.step;
    match entry.caller {
        Some(caller) => format!("{};{name}", path(diary, &diary[caller])),
        None => name.into(),
    }
}

/// The seconds for which each call was the innermost that waited, after division among branches.
fn own_times(diary: &[Entry]) -> Vec<f64> {
    let moments = |it: &Entry| [Some(it.made), it.started, it.awaited, it.ended];
    let moments = BTreeSet::from_iter(diary.iter().flat_map(moments).flatten());
    let holds_thread = |it: &Entry| blocks_a_thread(it) || is_in_block_on(diary, it);
    let mut times = vec![0.0; diary.len()];
    for (&now, &next) in moments.iter().zip(moments.iter().skip(1)) {
        let has_come = |moment: Option<Instant>| moment.is_some_and(|it| it <= now);
        let lives = |it: &Entry| it.made <= now && !has_come(it.ended);
        let awaiter = |it: &Entry| {
            let is_suspended = |caller: &Entry| lives(caller) && !holds_thread(caller);
            (it.caller).filter(|&at| lives(it) && has_come(it.awaited) && is_suspended(&diary[at]))
        };
        let branches = |at| diary.iter().filter(|it| awaiter(it) == Some(at)).count();
        let mut shares = vec![1.0; diary.len()];
        let counts = |it: &Entry| lives(it) && !is_in_block_on(diary, it);
        for (at, entry) in diary.iter().enumerate().filter(|(_, it)| counts(it)) {
            if let Some(awaiter) = awaiter(entry).filter(|_| !blocks_a_thread(entry)) {
                shares[at] = shares[awaiter] / branches(awaiter) as f64;
            }
            // Until a function has started, its time in the queue stands under its spawner.
            let innermost = has_come(entry.started).then_some(at).or(entry.caller);
            if let Some(innermost) = innermost.filter(|_| branches(at) == 0) {
                times[innermost] += shares[at] * (next - now).as_secs_f64();
            }
        }
    }
    times
}

/// Whether a `block_on` polls it. Its time is then that of the thread which blocks.
fn is_in_block_on(diary: &[Entry], entry: &Entry) -> bool {
    use Construct::{Await, Join, JoinHandleAndCall, Select, Timeout, Unordered};
    let Some(caller) = entry.caller.map(|at| &diary[at]) else {
        return false;
    };
    let is_called = match caller.plan.construct {
        Await | Join | Select | Timeout(_) | Unordered => true,
        JoinHandleAndCall => std::ptr::eq(entry.plan, &caller.plan.children[1]),
        _ => false,
    };
    blocks_a_thread(caller) || is_called && is_in_block_on(diary, caller)
}

/// Such time is never scaled.
fn blocks_a_thread(entry: &Entry) -> bool {
    use Construct::{BlockOn, Blocking, InnerRuntime};
    matches!(entry.plan.construct, Blocking(_) | BlockOn | InnerRuntime)
}
