//! A loaded assembly.

use std::sync::{Arc, OnceLock};

/// The address of the runtime's `Module`. It can be used again after an unload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u64);

/// The PDB that an assembly was built with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PdbReference {
    /// As in the assembly's CodeView record, and the first 16 bytes of a portable PDB's id.
    pub guid: [u8; 16],
    /// 1 for a portable PDB.
    pub age: u32,
    /// Where the compiler wrote it.
    pub path: String,
}

/// A module, as the runtime's events describe it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// Its id.
    pub id: ModuleId,
    /// Its file as the target sees it, or just a name if it was loaded from memory or a bundle.
    pub path: String,
    /// It was made by `Reflection.Emit`, and has no file.
    pub dynamic: bool,
    /// Its PDB, if it names one.
    pub pdb: Option<PdbReference>,
}

/// A rundown lists methods before their modules, so a method holds a place for its module.
pub(super) type ModulePlace = Arc<OnceLock<Arc<Module>>>;
