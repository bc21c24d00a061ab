//! What the types on the heap are to a list of tasks. Each is read once.

use std::rc::Rc;
use std::sync::Arc;

use awaitscope_stitch::Cause;
use rustc_hash::FxHashMap;

use super::stubs::Stubs;
use crate::assembly::MethodToken;
use crate::code::CodeMap;
use crate::heap::{
    Catalog, Definitions, Describer, Kind, LayoutError, Links, Machine, POOLED_BOX, TASK, Target,
    TypeHandle,
};
use crate::symbols::written_name;

/// The collector marks and pins an object in the low bits of its first word.
pub const TYPE_MARKS: u64 = 7;
/// A task's flags for faulted, cancelled and run to completion.
pub const COMPLETED: u32 = 0x160_0000;
/// In a method table's first word. The low half is then the size of an element.
const HAS_ELEMENTS: u32 = 1 << 31;
const MIN_OBJECT_BYTES: u32 = 22;
const FREE_SPACE: (u32, u16) = (24, 1);

/// By the start of the name of what is awaited, or of its base class. The first that fits counts.
const CAUSES: [(&str, Cause); 9] = [
    ("System.Threading.Tasks.Task+DelayPromise", Cause::Delay),
    ("System.Threading.PeriodicTimer", Cause::Delay),
    ("System.Threading.SemaphoreSlim", Cause::Semaphore),
    ("System.Threading.Channels.", Cause::Channel),
    (
        "System.Threading.AsyncOverSyncWithIoCancellation",
        Cause::Io,
    ),
    ("System.IO.", Cause::Io),
    ("System.Net.", Cause::Io),
    ("Microsoft.Win32.SafeHandles.", Cause::Io),
    ("Microsoft.AspNetCore.Server.Kestrel.Transport.", Cause::Io),
];
/// .NET 11 has other continuations than 10.
const LATER_RUNTIME_TASK: &str = "System.Runtime.CompilerServices.AsyncHelpers+RuntimeAsyncTask";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Free,
    Task,
    PooledBox,
    Other,
}

/// All that a walk needs of a type.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub base: u32,
    pub element: u16,
    pub family: Family,
}

/// The offsets of `Task`'s fields.
#[derive(Clone, Copy, Debug)]
pub struct TaskFields {
    pub flags: u64,
    pub id: u64,
    pub action: u64,
}

/// A type that a task is, awaits or is awaited by.
#[derive(Debug)]
pub struct Class {
    pub family: Family,
    pub links: Links,
    pub machine: Option<Suspensions>,
    pub cause: Cause,
    /// It is `Task` or `Task<T>` itself, so only its delegate tells what it is.
    pub is_plain_task: bool,
    /// The offset of the `IValueTaskSource` that it stands for.
    pub source: Option<u64>,
    /// Of a box, that of its method.
    pub name: Arc<str>,
}

/// How a state machine shows what it waits on.
#[derive(Debug)]
pub struct Suspensions {
    pub machine: Machine,
    /// An awaiter begins with what it awaits, and is cleared when its wait ends.
    pub awaiters: Vec<u64>,
    /// A pooled box is in use while its builder points at it.
    pub builder: Option<u64>,
    /// The states of its `await Task.Yield()`s.
    pub yields: Vec<i32>,
}

pub struct Classes<'a> {
    pub target: &'a dyn Target,
    pub task: TaskFields,
    pub stubs: Stubs<'a>,
    catalog: Catalog,
    object_type: TypeHandle,
    task_type: TypeHandle,
    pooled_box_row: Option<u32>,
    sizes: FxHashMap<TypeHandle, Size>,
    classes: FxHashMap<TypeHandle, Option<Rc<Class>>>,
}

impl<'a> Classes<'a> {
    pub fn new(
        target: &'a dyn Target,
        code: &'a CodeMap,
        catalog: Catalog,
    ) -> Result<Self, LayoutError> {
        let core_type = |name| (catalog.core_type(target, name)).ok_or(LayoutError::Unknown(name));
        let (describer, task_type) = (catalog.describer(target), core_type(TASK)?);
        let offset = |field| {
            let offset = describer.offset(task_type, field);
            offset.map(u64::from).ok_or(LayoutError::Unknown(field))
        };
        Ok(Self {
            target,
            task: TaskFields {
                flags: offset("m_stateFlags")?,
                id: offset("m_taskId")?,
                action: offset("m_action")?,
            },
            stubs: Stubs::new(target, code),
            object_type: core_type("System.Object")?,
            task_type,
            pooled_box_row: describer.library.definitions.find(POOLED_BOX),
            sizes: FxHashMap::default(),
            classes: FxHashMap::default(),
            catalog,
        })
    }

    /// `None` unless `of` is a method table.
    #[inline]
    pub fn size(&mut self, of: TypeHandle) -> Option<Size> {
        self.sizes.get(&of).copied().or_else(|| self.learn(of))
    }

    #[cold]
    fn learn(&mut self, of: TypeHandle) -> Option<Size> {
        let size = self.read_size(of)?;
        self.sizes.insert(of, size);
        // Later there is no time for it: a busy task would be over before its type is known.
        if matches!(size.family, Family::Task | Family::PooledBox) {
            self.class(of);
        }
        Some(size)
    }

    fn read_size(&self, of: TypeHandle) -> Option<Size> {
        let describer = self.catalog.describer(self.target);
        let flags = self.target.u32(of.0, 0)?;
        let element = if flags & HAS_ELEMENTS == 0 {
            0
        } else {
            flags as u16
        };
        let base = describer.records.base_size(of)?;
        let ancestors: Vec<_> = describer.ancestors(of).collect();
        let is_pooled_box = || {
            describer.records.definition(of).is_some_and(|it| {
                it.module == describer.library.module && Some(it.row) == self.pooled_box_row
            })
        };
        let family = match () {
            () if ancestors == [of] && (base, element) == FREE_SPACE => Family::Free,
            () if ancestors.last() != Some(&self.object_type) => return None,
            () if ancestors.contains(&self.task_type) => Family::Task,
            () if is_pooled_box() => Family::PooledBox,
            () => Family::Other,
        };
        (base >= MIN_OBJECT_BYTES).then_some(Size {
            base,
            element,
            family,
        })
    }

    /// `None` if its records or its assembly cannot be read.
    pub fn class(&mut self, of: TypeHandle) -> Option<Rc<Class>> {
        let family = self.size(of)?.family;
        if let Some(class) = self.classes.get(&of) {
            return class.clone();
        }
        let class = self.read_class(of, family).map(Rc::new);
        self.classes.insert(of, class.clone());
        class
    }

    fn read_class(&self, of: TypeHandle, family: Family) -> Option<Class> {
        let describer = self.catalog.describer(self.target);
        let described = describer.describe(of)?;
        let name_of = |handle| {
            let definition = describer.records.definition(handle)?;
            Definitions::of(self.target, definition.module)?.name(definition.row)
        };
        let (links, own) = (described.links(), name_of(of)?);
        if own.starts_with(LATER_RUNTIME_TASK)
            || links.kind == Kind::Other && family == Family::PooledBox
        {
            return None;
        }
        let mut names = describer.ancestors(of).filter_map(name_of);
        let cause = names.find_map(|name| CAUSES.iter().find(|(start, _)| name.starts_with(start)));
        let otherwise = match family {
            Family::Task | Family::PooledBox => Cause::Task,
            _ => Cause::Unknown,
        };
        let (machine, name) = match described.machine {
            Some(machine) => {
                let definition = machine.definition;
                let name = Definitions::of(self.target, definition.module)?.name(definition.row)?;
                let suspensions = self.suspensions(describer, of, machine)?;
                (Some(suspensions), written_name(&name, "MoveNext"))
            }
            None => (None, own.clone()),
        };
        let source = own.ends_with("+ValueTaskSourceAsTask");
        let source = source.then(|| describer.offset(of, "_source")).flatten();
        Some(Class {
            family,
            links,
            machine,
            cause: cause.map_or(otherwise, |&(_, cause)| cause),
            is_plain_task: own.trim_end_matches("`1") == TASK,
            source: source.map(u64::from),
            name: name.into(),
        })
    }

    fn suspensions(
        &self,
        describer: Describer<'_>,
        of: TypeHandle,
        machine: Machine,
    ) -> Option<Suspensions> {
        let offset = |name: &str| describer.machine_offset(of, machine, name);
        let awaiters = (1..=u16::MAX).map_while(|number| offset(&format!("<>u__{number}")));
        let assembly = self.target.assembly(machine.definition.module)?;
        let mut awaits = assembly.awaits(MethodToken(machine.move_next));
        awaits.retain(|each| assembly.awaited_name(each) == Some("Yield"));
        Some(Suspensions {
            machine,
            awaiters: awaiters.filter(|offset| offset % 8 == 0).collect(),
            builder: offset("<>t__builder"),
            yields: awaits.iter().map(|each| each.state).collect(),
        })
    }
}
