//! Works out from a type's records and metadata what its objects mean to a chain.

use super::AsyncMethod;
use super::core_library::CoreLibrary;
use super::definitions::Definitions;
use super::lessons::{Kind, Shape};
use super::records::{Field, Records, TypeHandle, TypeRow};

pub const TASK: &str = "System.Threading.Tasks.Task";
pub const POOLED_BOX: &str =
    "System.Runtime.CompilerServices.PoolingAsyncValueTaskMethodBuilder`1+StateMachineBox`1";
const BOX: &str = "System.Runtime.CompilerServices.AsyncTaskMethodBuilder`1+AsyncStateMachineBox`1";
const RUNTIME_TASK: &str = "System.Runtime.CompilerServices.AsyncHelpers+ThunkTask";
const CONTINUATION: &str = "System.Runtime.CompilerServices.Continuation";
const SOURCE_CORE: &str = "System.Threading.Tasks.Sources.ManualResetValueTaskSourceCore`1";
pub const WHEN_EACH: &str = "System.Threading.Tasks.Task+WhenEachState";
const LIST: &str = "System.Collections.Generic.List`1";
/// What a finished task has for a waiter, and what a blocked thread registers.
const ROOTS: [&str; 3] = [
    "System.Object",
    "System.Threading.Tasks.Task+SetOnInvokeMres",
    "System.Threading.Tasks.Task+SetOnCountdownMres",
];
/// Each stands for the object in one of its fields.
pub const WRAPPERS: [(&str, &str); 4] = [
    ("System.Delegate", "_target"),
    ("System.Threading.Tasks.AwaitTaskContinuation", "m_action"),
    (
        "System.Threading.Tasks.ContinueWithTaskContinuation",
        "m_task",
    ),
    (
        "System.Runtime.CompilerServices.AsyncMethodBuilderCore+ContinuationWrapper",
        "_continuation",
    ),
];

/// As C# and Visual Basic name it.
const STATE_FIELDS: [&str; 2] = ["<>1__state", "$State"];
const ITERATOR_PROMISE: &str = "<>v__promiseOfValueOrEnd";
/// Nobody awaits a worker of `Parallel.ForEachAsync`. Its argument is the loop's `TaskCompletionSource`.
pub const PARALLEL: &str = "System.Threading.Tasks.Parallel+";
const WORKER_ARGUMENT: &str = "o";
const COMPLETION_SOURCE: &str = "System.Threading.Tasks.TaskCompletionSource";

const MAX_ANCESTORS: usize = 64;

/// What the objects of one type mean to a chain.
#[derive(Clone, Copy, Debug, Default)]
pub struct Type {
    pub shape: Shape,
    pub machine: Option<Machine>,
    /// A chain that ends here is whole.
    pub is_root: bool,
    /// What the workers of `Parallel.ForEachAsync` share.
    pub is_parallel_loop: bool,
}

/// A [`Shape`], for a reader outside the kernel. An offset of 0 is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Links {
    pub kind: Kind,
    pub next: u64,
    pub state: u64,
    pub inner: u64,
    pub continuation_next: u64,
    pub continuation_resume: u64,
}

impl Type {
    pub fn links(&self) -> Links {
        let shape = self.shape;
        Links {
            kind: shape.kind,
            next: shape.next.into(),
            state: shape.state.into(),
            inner: shape.inner.into(),
            continuation_next: shape.continuation_next.into(),
            continuation_resume: shape.continuation_resume.into(),
        }
    }
}

/// The state machine in a box.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub definition: TypeRow,
    pub move_next: u32,
    /// The offset of `this` in the box; `None` for a class.
    pub this: Option<u16>,
    /// The box, or the promise in it, serves one await after another.
    pub is_reused: bool,
}

impl Machine {
    pub fn at(self, state: Option<u32>) -> AsyncMethod {
        AsyncMethod {
            module: self.definition.module,
            token: self.move_next,
            state,
        }
    }
}

/// Describes the types of one process. `None` means that something cannot be read, or not yet.
#[derive(Clone, Copy)]
pub struct Describer<'a> {
    pub records: Records<'a>,
    pub library: &'a CoreLibrary,
}

impl Describer<'_> {
    pub fn describe(self, of: TypeHandle) -> Option<Type> {
        let plain = |shape| {
            Some(Type {
                shape,
                ..Type::default()
            })
        };
        for ancestor in self.ancestors(of) {
            let definition = self.records.definition(ancestor)?;
            // An array's row is 0.
            if definition.module != self.library.module || definition.row == 0 {
                continue;
            }
            let name = self.library.definitions.name(definition.row)?;
            let offset = |field| self.offset(ancestor, field);
            match name.as_str() {
                BOX => return self.describe_box(ancestor, false),
                POOLED_BOX => return self.describe_box(ancestor, true),
                TASK => return plain(self.task_shape(ancestor)?),
                COMPLETION_SOURCE if self.is_of_parallel(of) => {
                    return Some(Type {
                        shape: Shape::leading_to(Kind::Wrapper, offset("_task")?),
                        is_parallel_loop: true,
                        ..Type::default()
                    });
                }
                WHEN_EACH => {
                    let waiter = self.waiter_in_source(offset("_waitForNextCompletedTask")?)?;
                    return plain(Shape::leading_to(Kind::Wrapper, waiter));
                }
                LIST => {
                    let list = Shape::leading_to(Kind::List, offset("_items")?);
                    return plain(Shape {
                        state: offset("_size")?,
                        ..list
                    });
                }
                name if name.trim_end_matches("`1") == RUNTIME_TASK => {
                    return plain(self.runtime_task_shape(ancestor)?);
                }
                name if ancestor == of && ROOTS.contains(&name) => {
                    return Some(Type {
                        is_root: true,
                        ..Type::default()
                    });
                }
                name => {
                    if let Some((_, field)) = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == name)
                    {
                        return plain(Shape::leading_to(Kind::Wrapper, offset(field)?));
                    }
                }
            }
        }
        Some(Type::default())
    }

    /// The offset in an object of a field that its type has or inherits.
    pub fn offset(self, of: TypeHandle, name: &str) -> Option<u16> {
        let mut ancestors = self.ancestors(of);
        let (declarer, field) =
            ancestors.find_map(|ancestor| Some((ancestor, self.field(ancestor, name)?)))?;
        let offset = field.offset + 8;
        // The size includes the header before the object.
        (offset + 8 < self.records.base_size(declarer)?).then_some(offset.try_into().ok()?)
    }

    /// The offset of a field of the state machine in a box: in the box, or in the object of a class.
    pub fn machine_offset(self, of: TypeHandle, machine: Machine, name: &str) -> Option<u64> {
        let field = self.field(self.records.last_argument(of)?, name)?;
        Some(u64::from(machine.this.unwrap_or(8)) + u64::from(field.offset))
    }

    fn is_of_parallel(self, of: TypeHandle) -> bool {
        let name =
            |found: TypeRow| Definitions::of(self.records.target, found.module)?.name(found.row);
        self.records
            .definition(of)
            .and_then(name)
            .is_some_and(|name| name.starts_with(PARALLEL))
    }

    pub fn ancestors(self, of: TypeHandle) -> impl Iterator<Item = TypeHandle> {
        std::iter::successors(Some(of), move |&child| self.records.parent(child))
            .take(MAX_ANCESTORS)
    }

    fn field(self, of: TypeHandle, name: &str) -> Option<Field> {
        let definition = self.records.definition(of)?;
        let definitions = Definitions::of(self.records.target, definition.module)?;
        let (row, declared) = definitions.field(definition.row, name)?;
        self.records.field(of, row, declared)
    }

    fn task_shape(self, of: TypeHandle) -> Option<Shape> {
        Some(Shape::leading_to(
            Kind::Task,
            self.offset(of, "m_continuationObject")?,
        ))
    }

    fn runtime_task_shape(self, of: TypeHandle) -> Option<Shape> {
        let continuation = self.library.loaded(self.records, CONTINUATION)?;
        Some(Shape {
            kind: Kind::RuntimeTask,
            next: self.task_shape(of)?.next,
            inner: self.offset(of, "m_stateObject")?,
            state: self.offset(continuation, "State")?,
            continuation_next: self.offset(continuation, "Next")?,
            continuation_resume: self.offset(continuation, "Resume")?,
        })
    }

    /// The offset of the waiter of a `ManualResetValueTaskSourceCore` at `source`. Its references
    /// come first in every instantiation.
    fn waiter_in_source(self, source: u16) -> Option<u16> {
        let core = self.library.loaded(self.records, SOURCE_CORE)?;
        source.checked_add(
            self.field(core, "_continuationState")?
                .offset
                .try_into()
                .ok()?,
        )
    }

    fn describe_box(self, of: TypeHandle, is_pooled: bool) -> Option<Type> {
        let next = match is_pooled {
            true => self.waiter_in_source(self.offset(of, "_valueTaskSource")?)?,
            false => self.task_shape(of)?.next,
        };
        let mut shape = Shape::leading_to(Kind::Box, next);
        let handle = self.records.last_argument(of)?;
        let definition = self.records.definition(handle)?;
        let definitions = Definitions::of(self.records.target, definition.module)?;
        let move_next = definitions.move_next(definition.row)?;

        let place = self.offset(of, "StateMachine")?;
        let is_struct = self.field(of, "StateMachine")?.is_struct;
        let start = if is_struct { place } else { 8 };
        let offset = |name| start.checked_add(self.field(handle, name)?.offset.try_into().ok()?);
        shape.inner = if is_struct { 0 } else { place };
        shape.state = STATE_FIELDS.into_iter().find_map(offset).unwrap_or(0);
        if let Some(promise) = offset(ITERATOR_PROMISE) {
            shape.kind = Kind::IteratorBox;
            shape.next = self.waiter_in_source(promise)?;
        }
        if let Some(argument) =
            offset(WORKER_ARGUMENT).filter(|_| is_struct && self.is_of_parallel(handle))
        {
            shape.next = argument;
        }
        let machine = Machine {
            definition,
            move_next,
            this: is_struct.then_some(place),
            is_reused: is_pooled || shape.kind == Kind::IteratorBox,
        };
        Some(Type {
            shape,
            machine: Some(machine),
            ..Type::default()
        })
    }
}
