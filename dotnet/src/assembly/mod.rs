//! Assemblies, their PDBs, their precompiled code and the bundles that hold them.
//!
//! **Strategy.** Parsing reads headers only; a row, a method's IL or its lines are read when they
//! are asked for, and names borrow from the file. Damaged headers are an [`AssemblyError`], and
//! damage further in makes that one answer `None`.
//!
//! **Assumptions.** Awaits are found by the shape of the IL that Roslyn makes.
//!
//! **Gaps.** No Windows PDBs, no changes made by hot reload, and no await lines for F#. A line is
//! that of a statement's start, as PDBs know no finer place.

mod awaits;
mod bundle;
mod bytes;
mod debug_directory;
mod deployment;
mod il;
mod metadata;
mod next_await;
mod pdb;
mod pe;
mod r2r;
mod schema;
mod state_machine;
mod tables;

pub use awaits::Await;
pub use bundle::{Bundle, BundledFile};
pub use bytes::Bytes;
pub use debug_directory::{PdbId, PdbLink};
pub use deployment::Deployment;
pub use il::IlOffset;
pub use metadata::{FieldToken, Metadata, MethodToken, TypeName, TypeToken};
pub use pdb::{Pdb, SourceLine};
pub use pe::Rva;
pub use r2r::{CfaBase, CompiledMethod, FrameRule, NativeCode, Owner, ReadyToRun};
pub use state_machine::StateMachineKind;

use bytes::Reader;
use pe::{Directory, Pe};

/// Why a file cannot be used. Each message is to be shown after the file's name.
#[derive(Debug, thiserror::Error)]
pub enum AssemblyError {
    /// The system refused.
    #[error("it cannot be read: {0}")]
    Io(#[from] std::io::Error),
    /// It is not opened for the process that names it.
    #[error("{0}")]
    Refused(#[from] awaitscope_proc::files::Refusal),
    /// It is something else.
    #[error("it is not a PE file: {0}")]
    NotPe(object::Error),
    /// It is a PE file with no metadata.
    #[error("it is not a .NET assembly")]
    NotManaged,
    /// It is damaged.
    #[error("it has damaged {0}")]
    Malformed(&'static str),
    /// It is of a kind that is not read.
    #[error("it has {0}, which is not supported")]
    Unsupported(&'static str),
    /// It would take too much memory.
    #[error("it is over 256 MB")]
    TooLarge,
    /// It is a PDB of the older format.
    #[error("it is a Windows PDB; build with DebugType portable or embedded")]
    WindowsPdb,
    /// It does not belong to the code that runs.
    #[error("it is of another build than the code that runs; deploy the two together")]
    OtherBuild,
}

/// A .NET assembly.
#[derive(Clone, Debug)]
pub struct Assembly {
    pe: Pe,
    metadata: Metadata,
}

impl Assembly {
    /// Reads the headers.
    pub fn parse(bytes: Bytes) -> Result<Self, AssemblyError> {
        let pe = Pe::parse(bytes)?;
        let metadata = read_metadata(&pe)?;
        Ok(Self { pe, metadata })
    }

    /// Its types, methods and fields.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The PDBs that it names.
    pub fn pdb_links(&self) -> Vec<PdbLink> {
        debug_directory::links(&self.pe)
    }

    /// Decompresses the PDB inside it, if it has one.
    pub fn embedded_pdb(&self) -> Option<Result<Pdb, AssemblyError>> {
        debug_directory::embedded_pdb(&self.pe).map(|pdb| self.check_pdb(pdb?))
    }

    /// Gives `pdb` back if it is of this build.
    pub fn check_pdb(&self, pdb: Pdb) -> Result<Pdb, AssemblyError> {
        let matches = self.pdb_links().iter().any(|link| link.id == pdb.id());
        matches.then_some(pdb).ok_or(AssemblyError::OtherBuild)
    }

    fn body(&self, method: MethodToken) -> Option<il::Body<'_>> {
        il::Body::parse(self.pe.at(self.metadata.body_address(method)?)?)
    }
}

/// The directory at `offset` in the CLI header.
fn cli_directory(pe: &Pe, offset: usize) -> Option<Directory> {
    Directory::read(&mut Reader::at(&pe.directory(pe::CLI_HEADER)?, offset)?)
}

fn read_metadata(pe: &Pe) -> Result<Metadata, AssemblyError> {
    const METADATA: usize = 8;
    let directory = cli_directory(pe, METADATA).ok_or(AssemblyError::NotManaged)?;
    Metadata::parse(
        &pe.contents(directory)
            .ok_or(AssemblyError::Malformed("headers"))?,
    )
}
