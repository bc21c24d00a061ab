//! What has been learnt of one process's types and methods, so that each is read once.

use std::sync::Arc;

use super::cache::Cache;
use super::core_library::CoreLibrary;
use super::definitions::Definitions;
use super::globals::Collector;
use super::records::{Records, TypeHandle, TypeRow};
use super::resume::Resumed;
use super::types::{Describer, POOLED_BOX, TASK, Type};
use super::{Layout, LayoutError, Runtime, Target, handlers, prolog};
use crate::code::{Code, CodeId, CodeMap};

/// One body of a state machine's method.
#[derive(Clone, Copy, Debug)]
pub struct MoveNext {
    pub machine: TypeRow,
    pub prolog_end: u64,
}

#[derive(Debug)]
pub struct Catalog {
    pub layout: Layout,
    major: u32,
    library: CoreLibrary,
    types: Cache<TypeHandle, Type>,
    move_nexts: Cache<CodeId, MoveNext>,
    handler_starts: Cache<CodeId, u64>,
    stubs: Cache<u64, Arc<Resumed>>,
}

impl Catalog {
    pub fn collector(
        target: &dyn Target,
        major: u32,
        globals: u64,
    ) -> Result<Collector, LayoutError> {
        match major {
            8..=10 => Collector::find(target, globals),
            _ => Err(LayoutError::Version(major)),
        }
    }

    pub fn discover(target: &dyn Target, runtime: Runtime) -> Result<Self, LayoutError> {
        let collector = Self::collector(target, runtime.major, runtime.globals)?;
        Self::with(target, runtime, collector)
    }

    /// For any version whose records pass the checks.
    pub fn with(
        target: &dyn Target,
        runtime: Runtime,
        collector: Collector,
    ) -> Result<Self, LayoutError> {
        let major = runtime.major;
        let records = Records { target, major };
        let library = CoreLibrary::find(records, runtime.core_library)?;
        let task = library.loaded(records, TASK).ok_or(LayoutError::NotYet)?;
        let describer = Describer {
            records,
            library: &library,
        };
        let offset = |field| {
            describer
                .offset(task, field)
                .ok_or(LayoutError::Unknown(field))
        };
        let pooled_box = library
            .definitions
            .find(POOLED_BOX)
            .and_then(|row| row.try_into().ok());
        let layout = Layout {
            heap_start_at: collector.heap_start,
            heap_end_at: collector.heap_end,
            moving_at: collector.moving,
            task_type: task.0,
            task_continuation: offset("m_continuationObject")?,
            task_flags: offset("m_stateFlags")?,
            pooled_box_row: pooled_box.ok_or(LayoutError::Unknown("the pooled box"))?,
            row_shift: records.row_shift(),
        };
        Ok(Self {
            layout,
            major,
            library,
            types: Cache::default(),
            move_nexts: Cache::default(),
            handler_starts: Cache::default(),
            stubs: Cache::default(),
        })
    }

    fn records<'a>(&self, target: &'a dyn Target) -> Records<'a> {
        Records {
            target,
            major: self.major,
        }
    }

    pub fn describer<'a>(&'a self, target: &'a dyn Target) -> Describer<'a> {
        Describer {
            records: self.records(target),
            library: &self.library,
        }
    }

    pub fn forget(&mut self) {
        self.types.doubt();
        self.move_nexts.doubt();
        self.stubs.doubt();
    }

    /// A type of CoreLib, if the process has loaded it.
    pub fn core_type(&self, target: &dyn Target, name: &str) -> Option<TypeHandle> {
        self.library.loaded(self.records(target), name)
    }

    pub fn type_of(&mut self, target: &dyn Target, handle: TypeHandle) -> Option<Type> {
        let (records, library) = (self.records(target), &self.library);
        self.types.get(handle, has_ended(target, self.layout), || {
            Describer { records, library }.describe(handle)
        })
    }

    pub fn move_next(&mut self, target: &dyn Target, code: &Code) -> Option<MoveNext> {
        let records = self.records(target);
        self.move_nexts
            .get(code.id, has_ended(target, self.layout), || {
                // Events outlast the process, but do not always have the token.
                let from_events = || {
                    let row =
                        Definitions::of(target, code.module_id)?.declaring_type(code.token)?;
                    Some(TypeRow {
                        module: code.module_id,
                        row,
                    })
                };
                Some(MoveNext {
                    machine: from_events().or_else(|| records.declaring_type(code.method))?,
                    prolog_end: prolog::end(target, code),
                })
            })
    }

    pub fn handlers_start(&mut self, target: &dyn Target, code: &Code) -> Option<u64> {
        self.handler_starts
            .get(code.id, has_ended(target, self.layout), || {
                handlers::start(target, code)
            })
    }

    pub fn resumed_by(
        &mut self,
        target: &dyn Target,
        code: &CodeMap,
        entry: u64,
        time: u64,
    ) -> Option<Arc<Resumed>> {
        self.stubs.get(entry, has_ended(target, self.layout), || {
            Resumed::find(target, code, entry, time).map(Arc::new)
        })
    }
}

fn has_ended(target: &dyn Target, layout: Layout) -> impl FnOnce() -> bool {
    move || target.u32(layout.moving_at, 0).is_none()
}
