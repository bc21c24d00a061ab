//! An assembly's metadata, by the rows that the runtime's records hold.

use std::sync::Arc;

use super::Target;
use crate::assembly::{Assembly, MethodToken, TypeToken};
use crate::code::ModuleId;

#[derive(Debug)]
pub struct Definitions(Arc<Assembly>);

impl Definitions {
    pub fn of(target: &dyn Target, module: ModuleId) -> Option<Self> {
        target.assembly(module).map(Self)
    }

    /// As in ``System.Threading.Tasks.Task+WhenAllPromise`1``.
    pub fn name(&self, row: u32) -> Option<String> {
        self.0.metadata().full_type_name(TypeToken::of_row(row))
    }

    /// The row of the type with such a name.
    pub fn find(&self, name: &str) -> Option<u32> {
        let metadata = self.0.metadata();
        let mut parts = name.split('+');
        let (namespace, outer) = parts.next()?.rsplit_once('.')?;
        let outer = metadata.find_type(namespace, outer)?;
        let found = parts.try_fold(outer, |outer, name| metadata.nested_type(outer, name));
        found.map(TypeToken::row)
    }

    /// The row of a type's own field, and how many it has.
    pub fn field(&self, row: u32, name: &str) -> Option<(u32, usize)> {
        let (metadata, token) = (self.0.metadata(), TypeToken::of_row(row));
        Some((
            metadata.find_field(token, name)?.row(),
            metadata.fields(token).count(),
        ))
    }

    /// The row of a method's type.
    pub fn declaring_type(&self, token: u32) -> Option<u32> {
        self.0
            .metadata()
            .method_type(MethodToken(token))
            .map(TypeToken::row)
    }

    /// The token of a state machine's `MoveNext`, which may have its interface's name in front.
    pub fn move_next(&self, row: u32) -> Option<u32> {
        let metadata = self.0.metadata();
        let is_move_next =
            |name: &str| name == "MoveNext" || name.ends_with("IAsyncStateMachine.MoveNext");
        let mut methods = metadata.methods(TypeToken::of_row(row));
        let found = methods.find(|&method| metadata.method_name(method).is_some_and(is_move_next));
        found.map(|method| method.0)
    }
}
