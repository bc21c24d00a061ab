//! Finds CoreLib's loaded types by name.

use super::LayoutError;
use super::definitions::Definitions;
use super::records::{Records, TypeHandle, TypeRow};
use crate::code::ModuleId;

/// CoreLib's `Module` has its table of types within this many words.
const MODULE_WORDS: u64 = 256;

/// CoreLib, as one process has loaded it.
#[derive(Debug)]
pub struct CoreLibrary {
    pub module: ModuleId,
    pub definitions: Definitions,
    /// The runtime's array of method tables, by metadata row.
    tables: u64,
}

impl CoreLibrary {
    /// Succeeds only if the records and the metadata agree on what `Object` and `Task` are.
    pub fn find(records: Records<'_>, module: ModuleId) -> Result<Self, LayoutError> {
        let definitions =
            Definitions::of(records.target, module).ok_or(LayoutError::NoCoreLibrary)?;
        let mut library = Self {
            module,
            definitions,
            tables: 0,
        };
        let row = library.definitions.find("System.Object");
        let row = row.ok_or(LayoutError::NoCoreLibrary)?;
        for index in 0..MODULE_WORDS {
            library.tables = records
                .target
                .word(module.0, 8 * index)
                .ok_or(LayoutError::Unreadable)?;
            let object = library.loaded_row(records, row);
            if object.is_some_and(|object| {
                records.parent(object).is_none() && records.base_size(object) == Some(24)
            }) {
                return Ok(library);
            }
        }
        Err(LayoutError::Unknown("CoreLib's table of types"))
    }

    fn loaded_row(&self, records: Records<'_>, row: u32) -> Option<TypeHandle> {
        let handle = TypeHandle(records.target.word(self.tables, 8 * u64::from(row))? & !7);
        let module = self.module;
        (records.definition(handle)? == TypeRow { module, row }).then_some(handle)
    }

    pub fn loaded(&self, records: Records<'_>, name: &str) -> Option<TypeHandle> {
        self.loaded_row(records, self.definitions.find(name)?)
    }
}
