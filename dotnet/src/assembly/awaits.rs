//! Finds the awaits in a method's IL.
//!
//! The numbers of a state machine's awaits need not follow the source, so they are read from the
//! code: before each suspension the compiler stores a constant in the state field, and then calls
//! the builder's `AwaitOnCompleted` or `AwaitUnsafeOnCompleted`.

use super::il::{Body, IlOffset, Instruction};
use super::tables::Token;
use super::{Assembly, Metadata, MethodToken};

/// As C# and Visual Basic call it.
const STATE_FIELDS: [&str; 2] = ["<>1__state", "$State"];
const RUNTIME_AWAITS: [&str; 3] = ["Await", "AwaitAwaiter", "UnsafeAwaitAwaiter"];

/// A place where a method can be suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Await {
    /// A state machine's state while it waits here. In a runtime-async method, the count of the
    /// awaits before this one in the IL.
    pub state: i32,
    /// Where the state is stored, or the runtime is called.
    pub offset: IlOffset,
    /// It waits for a `DisposeAsync`, as at the end of `await using` and `await foreach`.
    pub disposes: bool,
    /// The last method called before it, other than those of awaiting.
    callee: Option<Token>,
    /// That call's result was neither put away nor dropped, so it is what is awaited.
    awaits_result: bool,
}

impl Assembly {
    /// The awaits of a state machine's `MoveNext` or of a runtime-async method, in IL order.
    pub fn awaits(&self, method: MethodToken) -> Vec<Await> {
        self.body(method).map_or_else(Vec::new, |body| {
            find(
                &body,
                &self.metadata,
                self.metadata.is_runtime_async(method),
            )
        })
    }

    /// The name of the method that is called just before `awaited`, as a rule for its task.
    pub fn awaited_name(&self, awaited: &Await) -> Option<&str> {
        self.metadata.member_name(awaited.callee?)
    }

    /// The type and the name of the method whose result is `awaited`, if the IL leaves no doubt.
    pub fn awaited_call(&self, awaited: &Await) -> Option<(String, &str)> {
        let callee = awaited.callee.filter(|_| awaited.awaits_result)?;
        let owner = self
            .metadata
            .full_name(self.metadata.member_type(callee)?)?;
        Some((owner, self.metadata.member_name(callee)?))
    }
}

fn find(body: &Body<'_>, metadata: &Metadata, runtime_async: bool) -> Vec<Await> {
    use Instruction::*;
    let name = |token| metadata.member_name(token).unwrap_or_default();
    let mut awaits = Vec::new();
    let mut before = [Other; 3];
    let mut stored = None;
    let mut disposes = false;
    let mut last_call = None;
    let (mut has_result, mut awaits_result) = (false, false);
    for (offset, instruction) in body.instructions() {
        has_result &= !matches!(instruction, StoreField(_) | Pop);
        match instruction {
            StoreField(field) if STATE_FIELDS.contains(&name(field)) => {
                stored = match before {
                    [Constant(state), Duplicate, StoreLocal] | [_, _, Constant(state)] => {
                        (state >= 0).then_some((state, offset))
                    }
                    _ => None,
                };
            }
            Call(callee) => {
                let found = match name(callee) {
                    "AwaitOnCompleted" | "AwaitUnsafeOnCompleted" => stored.take(),
                    _ if runtime_async && is_runtime_await(callee, metadata) => {
                        awaits_result = has_result;
                        Some((awaits.len() as i32, offset))
                    }
                    "GetAwaiter" => {
                        awaits_result = has_result;
                        None
                    }
                    "get_IsCompleted" => None,
                    other => {
                        disposes = other == "DisposeAsync";
                        if other != "ConfigureAwait" {
                            (last_call, has_result) = (Some(callee), true);
                        }
                        None
                    }
                };
                awaits.extend(found.map(|(state, offset)| Await {
                    state,
                    offset,
                    disposes: std::mem::take(&mut disposes),
                    callee: last_call.take(),
                    awaits_result: std::mem::take(&mut awaits_result),
                }));
            }
            _ => {}
        }
        before = [before[1], before[2], instruction];
    }
    awaits
}

fn is_runtime_await(callee: Token, metadata: &Metadata) -> bool {
    let owner = || metadata.full_name(metadata.member_type(callee)?);
    metadata
        .member_name(callee)
        .is_some_and(|name| RUNTIME_AWAITS.contains(&name))
        && owner().as_deref() == Some("System.Runtime.CompilerServices.AsyncHelpers")
}
