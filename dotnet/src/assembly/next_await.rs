//! Follows a method's IL from an await to those at which it can suspend next.

use super::il::Instruction;
use super::{Assembly, Await, MethodToken};

/// What an iterator stores its item in before it yields.
const CURRENT_FIELD: &str = "<>2__current";
/// These give the result of an await or the item of a loop, and start no task.
const RESULTS: [&str; 3] = ["GetResult", "Await", "get_Current"];
/// Bytes of IL times exception clauses.
const MAX_WORK: usize = 1 << 24;

impl Assembly {
    /// The awaits that `method` can reach once it has resumed from `resumed`, in IL order.
    ///
    /// `None` if it can also yield an item, or drop what a call returns, as in `_ = Work()`: a task
    /// that it starts may then be one that it does not wait for.
    pub fn awaits_after(&self, method: MethodToken, resumed: &Await) -> Option<Vec<Await>> {
        let body = self.body(method)?;
        if body.size().saturating_mul(body.clauses.len()) > MAX_WORK {
            return None;
        }
        let code: Vec<_> = body.instructions().collect();
        let index_of = |offset: u32| code.binary_search_by_key(&offset, |it| it.0.0).ok();
        let name = |token| self.metadata.member_name(token).unwrap_or_default();

        let mut start = index_of(resumed.offset.0)?;
        if !self.metadata.is_runtime_async(method) {
            // A state machine leaves to suspend, and resumes just after that.
            while body.flow(code.get(start)?.0)?.falls_through {
                start += 1;
            }
        }
        let mut reached = vec![false; code.len()];
        let mut unentered: Vec<_> = body.clauses.iter().collect();
        let mut pending = vec![start + 1];
        while let Some(index) = pending.pop() {
            if std::mem::replace(reached.get_mut(index)?, true) {
                continue;
            }
            let (offset, instruction) = code[index];
            match (instruction, code.get(index + 1)) {
                (Instruction::StoreField(field), _) if name(field) == CURRENT_FIELD => return None,
                (Instruction::Call(callee), Some((_, Instruction::Pop)))
                    if !RESULTS.contains(&name(callee)) =>
                {
                    return None;
                }
                _ => {}
            }
            let mut flow = body.flow(offset)?;
            // The await itself can throw as it resumes.
            let throws = [offset.0, resumed.offset.0];
            let entered =
                unentered.extract_if(.., |it| throws.iter().any(|at| it.protected.contains(at)));
            flow.targets.extend(entered.map(|it| it.handler.start));
            pending.extend(flow.falls_through.then_some(index + 1));
            for target in flow.targets {
                pending.push(index_of(target)?);
            }
        }
        let mut awaits = self.awaits(method);
        awaits.retain(|it| index_of(it.offset.0).is_some_and(|index| reached[index]));
        Some(awaits)
    }
}
