//! Finds in an event's stack the async methods that led to it.

use rustc_hash::FxHashMap;

use crate::code::{Code, CodeId, CodeMap, ModuleId};
use crate::heap::Role;

/// A state machine's `MoveNext`, in any tier or instantiation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method(ModuleId, u32);

impl Method {
    pub fn of(code: &Code) -> Self {
        Self(code.module_id, code.token)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// The innermost async method.
    pub method: Option<Method>,
    /// Where it is.
    pub address: u64,
    /// The async method that called that one.
    pub caller: Option<Method>,
    /// A task's box has resumed it.
    pub is_resumed: bool,
}

/// A pooled method's box is no task, and sends no events.
pub fn is_of_task(box_method: &Code) -> bool {
    box_method.type_name.contains("+AsyncStateMachineBox`1")
}

#[derive(Default)]
pub struct Roles(FxHashMap<CodeId, Role>);

impl Roles {
    pub fn of(&mut self, code: &Code) -> Role {
        *self.0.entry(code.id).or_insert_with(|| Role::of(code))
    }

    /// `stack` has return addresses, leaf first.
    pub fn origin(&mut self, stack: &[u64], time: u64, code: &CodeMap) -> Origin {
        let mut origin = Origin::default();
        // What is outside an execution context did not call what is inside.
        let mut has_left = false;
        for address in stack.iter().map(|it| it.wrapping_sub(1)) {
            // Unknown code may be the very method that is looked for.
            let Some(body) = code.at(address, time) else {
                break;
            };
            match self.of(body) {
                Role::Box | Role::BoxCallback => {
                    origin.is_resumed = origin.method.is_some() && is_of_task(body);
                    break;
                }
                Role::Context => has_left = true,
                _ if has_left => break,
                Role::Delegate | Role::Dispatcher | Role::ResumeStub | Role::ResumeLoop => break,
                // An enumerator's returns a bool.
                Role::MoveNext if body.signature.starts_with("instance void") => {
                    if origin.method.is_some() {
                        origin.caller = Some(Method::of(body));
                        break;
                    }
                    (origin.method, origin.address) = (Some(Method::of(body)), address);
                }
                _ => {}
            }
        }
        origin
    }
}
