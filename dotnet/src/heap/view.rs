//! A process at the time of one sample.

use std::sync::Arc;

use super::catalog::{Catalog, MoveNext};
use super::records::TypeHandle;
use super::resume::Resumed;
use super::types::Type;
use super::{Shortfall, Target};
use crate::code::{CodeMap, MethodId};

pub struct View<'a> {
    pub catalog: &'a mut Catalog,
    pub target: &'a dyn Target,
    pub code: &'a CodeMap,
    pub time: u64,
}

impl View<'_> {
    pub fn type_of(&mut self, handle: TypeHandle) -> Result<Type, Shortfall> {
        self.catalog
            .type_of(self.target, handle)
            .ok_or(Shortfall::UnknownType)
    }

    pub fn method_at(&self, address: u64) -> Option<MethodId> {
        self.code.at(address, self.time).map(|code| code.method)
    }

    pub fn move_next_at(&mut self, address: u64) -> Result<MoveNext, Shortfall> {
        let code = self
            .code
            .at(address, self.time)
            .ok_or(Shortfall::UnknownCode)?;
        self.catalog
            .move_next(self.target, code)
            .ok_or(Shortfall::UnknownType)
    }

    pub fn resumed_by(&mut self, entry: u64) -> Result<Arc<Resumed>, Shortfall> {
        self.catalog
            .resumed_by(self.target, self.code, entry, self.time)
            .ok_or(Shortfall::UnknownCode)
    }
}
