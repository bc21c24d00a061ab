//! Reads one task: its state, what it awaits, and who waits for it.

use std::rc::Rc;
use std::sync::Arc;

use awaitscope_stitch::Cause;

use super::Awaited;
use super::classes::{COMPLETED, Class, Classes, Family, Suspensions, TYPE_MARKS};
use super::pages::Pages;
use super::regions::{OLDEST, Regions};
use crate::heap::{AsyncMethod, Kind, TypeHandle};

const RUNNING: i32 = -1;
const FINISHED: i32 = -2;
const ARRAY_LENGTH: u64 = 8;
const ARRAY_ELEMENTS: u64 = 16;
const MAX_WRAPPERS: usize = 8;
const MAX_WAITERS: u32 = 1 << 22;
const MAX_CONTINUATIONS: usize = 1 << 16;

/// A task or a box, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub state: State,
    pub id: Option<u32>,
    /// What its waiters hold: itself, or an iterator's state machine.
    pub handle: u64,
    pub is_box: bool,
    /// It serves one call after another.
    pub is_reused: bool,
    pub waiters: Vec<Waiter>,
    /// The youngest generation among the objects that were read for it.
    pub generation: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// It has finished, is in its pool, or is an iterator between two items.
    Idle,
    /// No method is suspended in it: it is a promise, a delegate, or a method that runs.
    Pending(Cause, Arc<str>),
    /// With the address of what it awaits, or 0.
    Suspended(AsyncMethod, u64, Awaited),
    /// Its methods, innermost first, and its first continuation. It may be running.
    RuntimeAsync(Vec<AsyncMethod>, u64),
    WithoutCode,
    #[default]
    Unknown,
    Changing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waiter {
    pub address: u64,
    /// Of a runtime-async task, the first continuation, which is new at each suspension.
    pub continuation: u64,
}

pub struct NodeReader<'a, 'b> {
    classes: &'b mut Classes<'a>,
    pages: &'b mut Pages<'a>,
    regions: &'b Regions,
    generation: usize,
}

impl<'a, 'b> NodeReader<'a, 'b> {
    pub fn new(
        classes: &'b mut Classes<'a>,
        pages: &'b mut Pages<'a>,
        regions: &'b Regions,
    ) -> Self {
        pages.forget();
        Self {
            classes,
            pages,
            regions,
            generation: OLDEST,
        }
    }

    pub fn read(&mut self, address: u64) -> Node {
        self.generation = OLDEST;
        let node = self.node(address).unwrap_or_default();
        Node {
            generation: self.generation,
            ..node
        }
    }

    fn node(&mut self, address: u64) -> Option<Node> {
        let idle = Some(Node {
            state: State::Idle,
            ..Node::default()
        });
        let handle = self.type_at(address)?;
        let family = self.classes.size(handle)?.family;
        if matches!(family, Family::Free | Family::Other)
            || family == Family::Task && self.is_completed(address)?
        {
            return idle;
        }
        let class = self.classes.class(handle)?;
        let links = class.links;
        let mut holder = address;
        let state = match &class.machine {
            Some(suspensions) => {
                let machine = self.machine(address, &class)?;
                if machine == 0 || !self.is_in_use(address, machine, &class, suspensions)? {
                    return idle;
                }
                if links.kind == Kind::IteratorBox {
                    holder = machine;
                }
                match self.machine_state(machine, &class)? {
                    RUNNING => State::Pending(Cause::Task, class.name.clone()),
                    ..RUNNING => return idle,
                    state => self.suspended(machine, state, suspensions)?,
                }
            }
            None if links.kind == Kind::RuntimeTask => self.runtime_async(address, &class)?,
            None => {
                let (cause, name) = self.cause(address, &class)?;
                State::Pending(cause, name)
            }
        };
        let first = self.pages.word(holder, links.next)?;
        Some(Node {
            state,
            id: self.id(address, &class),
            handle: holder,
            is_box: class.machine.is_some(),
            is_reused: class.family == Family::PooledBox,
            waiters: self.waiters(first)?,
            generation: 0,
        })
    }

    fn touch(&mut self, object: u64) -> u64 {
        if object != 0 {
            self.generation = self.generation.min(self.regions.generation_of(object));
        }
        object
    }

    fn type_at(&mut self, object: u64) -> Option<TypeHandle> {
        self.touch(object);
        Some(TypeHandle(self.pages.word(object, 0)? & !TYPE_MARKS))
    }

    fn class_at(&mut self, object: u64) -> Option<Rc<Class>> {
        let handle = self.type_at(object)?;
        self.classes.class(handle)
    }

    fn is_completed(&mut self, task: u64) -> Option<bool> {
        Some(self.pages.u32(task, self.classes.task.flags)? & COMPLETED != 0)
    }

    fn id(&mut self, object: u64, class: &Class) -> Option<u32> {
        let id =
            (class.family == Family::Task).then(|| self.pages.u32(object, self.classes.task.id));
        id?.filter(|&id| id != 0)
    }

    /// What the offsets in a box's state machine count from; 0 if it has let go of it.
    fn machine(&mut self, address: u64, class: &Class) -> Option<u64> {
        match class.links.inner {
            0 => Some(address),
            inner => self.pages.word(address, inner).map(|it| self.touch(it)),
        }
    }

    fn machine_state(&mut self, machine: u64, class: &Class) -> Option<i32> {
        let offset = Some(class.links.state).filter(|&offset| offset != 0)?;
        self.pages.u32(machine, offset).map(|state| state as i32)
    }

    /// A box in its pool has been cleared, which looks like a wait at the first await.
    fn is_in_use(
        &mut self,
        address: u64,
        machine: u64,
        class: &Class,
        suspensions: &Suspensions,
    ) -> Option<bool> {
        let is_pooled = class.family == Family::PooledBox;
        Some(!is_pooled || self.pages.word(machine, suspensions.builder?)? == address)
    }

    fn suspended(&mut self, machine: u64, state: i32, suspensions: &Suspensions) -> Option<State> {
        let method = suspensions.machine.at(Some(state as u32));
        for &offset in &suspensions.awaiters {
            let object = self.pages.word(machine, offset)?;
            if let Some(awaited) = (object != 0).then(|| self.awaited(object)).flatten() {
                return Some(State::Suspended(method, object, awaited));
            }
        }
        let awaited = Awaited {
            is_ready: suspensions.yields.contains(&state),
            ..Awaited::default()
        };
        Some(State::Suspended(method, 0, awaited))
    }

    /// An awaiter of the app's own can begin with anything.
    fn awaited(&mut self, object: u64) -> Option<Awaited> {
        let class = self.class_at(object)?;
        let is_ready = match class.family {
            Family::Task => self.is_completed(object)?,
            Family::PooledBox => {
                let machine = self.machine(object, &class)?;
                self.machine_state(machine, &class) == Some(FINISHED)
            }
            _ => false,
        };
        let (cause, name) = self.cause(object, &class)?;
        Some(Awaited {
            cause,
            is_ready,
            name: Some(name),
            id: self.id(object, &class),
        })
    }

    fn cause(&mut self, object: u64, class: &Class) -> Option<(Cause, Arc<str>)> {
        if class.is_plain_task && self.pages.word(object, self.classes.task.action)? == 0 {
            return Some((Cause::CompletionSource, class.name.clone()));
        }
        let source = class.source.and_then(|at| self.pages.word(object, at));
        let source = source
            .filter(|&it| it != 0)
            .and_then(|it| self.class_at(it));
        let class = source.as_deref().unwrap_or(class);
        Some((class.cause, class.name.clone()))
    }

    fn runtime_async(&mut self, task: u64, class: &Class) -> Option<State> {
        let links = class.links;
        let first = self.pages.word(task, links.inner)?;
        let (mut methods, mut at) = (Vec::new(), first);
        for _ in 0..MAX_CONTINUATIONS {
            if self.touch(at) == 0 {
                return Some(State::RuntimeAsync(methods, first));
            }
            // The last has no stub, and only takes the result.
            let stub = self.pages.word(at, links.continuation_resume)?;
            if stub != 0 {
                let state = self.pages.u32(at, links.state)?;
                match self.classes.stubs.resumed_by(stub) {
                    Some(resumed) => methods.extend(resumed.at(Some(state))),
                    None => return Some(State::WithoutCode),
                }
            }
            at = self.pages.word(at, links.continuation_next)?;
        }
        None
    }

    /// `first` is what a task has for its continuation: none, one, or a list.
    fn waiters(&mut self, first: u64) -> Option<Vec<Waiter>> {
        let list = (first != 0).then(|| self.class_at(first)).flatten();
        let Some(list) = list.filter(|class| class.links.kind == Kind::List) else {
            return Some(Vec::from_iter(self.waiter(first)));
        };
        let array = self.pages.word(first, list.links.next)?;
        self.touch(array);
        let used = self.pages.u32(first, list.links.state)?;
        let mut waiters = Vec::new();
        for index in 0..used
            .min(self.pages.u32(array, ARRAY_LENGTH)?)
            .min(MAX_WAITERS)
        {
            let element = self
                .pages
                .word(array, ARRAY_ELEMENTS + 8 * u64::from(index))?;
            waiters.extend(self.waiter(element));
        }
        Some(waiters)
    }

    /// The task or box that a continuation stands for. A callback has none.
    fn waiter(&mut self, mut object: u64) -> Option<Waiter> {
        for _ in 0..MAX_WRAPPERS {
            let handle = (object != 0).then(|| self.type_at(object))??;
            let family = self.classes.size(handle)?.family;
            let links = self.classes.class(handle).map(|class| class.links);
            if matches!(family, Family::Task | Family::PooledBox) {
                let runtime_async = links.filter(|links| links.kind == Kind::RuntimeTask);
                let first = runtime_async.and_then(|links| self.pages.word(object, links.inner));
                return Some(Waiter {
                    address: object,
                    continuation: self.touch(first.unwrap_or(0)),
                });
            }
            let wrapper = links.filter(|links| links.kind == Kind::Wrapper)?;
            object = self.pages.word(object, wrapper.next)?;
        }
        None
    }
}
