//! An opened assembly, and its PDB once a line is wanted.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use awaitscope_stitch::Role;

use super::{Frame, Position};
use crate::assembly::{Assembly, AssemblyError, Bytes, MethodToken, Pdb, StateMachineKind};

#[derive(Debug)]
pub(super) struct Loaded {
    pub(super) assembly: Arc<Assembly>,
    /// For one in a bundle, the path that it would have beside the executable.
    pub(super) path: PathBuf,
    pub(super) pdb: OnceLock<Option<Pdb>>,
}

impl Loaded {
    /// `guid` is that of the PDB that the running assembly names, if the events tell.
    pub(super) fn new(
        bytes: Bytes,
        path: &Path,
        guid: Option<[u8; 16]>,
    ) -> Result<Arc<Self>, AssemblyError> {
        let assembly = Assembly::parse(bytes)?;
        if guid.is_some_and(|guid| !assembly.pdb_links().iter().any(|link| link.id.guid == guid)) {
            return Err(AssemblyError::OtherBuild);
        }
        Ok(Arc::new(Self {
            assembly: Arc::new(assembly),
            path: path.into(),
            pdb: OnceLock::new(),
        }))
    }

    /// Where a PDB of its own file may be.
    pub(super) fn pdb_paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.path.with_extension("pdb")];
        for link in self.assembly.pdb_links() {
            let name = link.path.rsplit(['/', '\\']).next().unwrap_or_default();
            let beside = self.path.with_file_name(name);
            let original = Some(PathBuf::from(&link.path)).filter(|path| path.is_absolute());
            for path in [beside].into_iter().chain(original) {
                if link.portable && !paths.contains(&path) {
                    paths.push(path);
                }
            }
        }
        paths
    }

    /// Has a line only if the PDB has been loaded.
    pub(super) fn frame(&self, method: MethodToken, position: Position) -> Option<Frame> {
        let (assembly, metadata) = (&*self.assembly, self.assembly.metadata());
        let type_name = metadata.full_type_name(metadata.method_type(method)?)?;
        let mut frame = Frame::named(&type_name, metadata.method_name(method)?);
        if metadata.state_machine_kind(method) == Some(StateMachineKind::Async) {
            frame.role = Role::Executor;
        } else if metadata.is_runtime_async(method) && frame.role == Role::Library {
            frame.role = Role::App;
        }
        if let Some(Some(pdb)) = self.pdb.get() {
            frame.source = match position {
                Position::Anywhere => None,
                Position::Il(offset) => pdb.line(assembly, method, offset),
                Position::Await(state) => pdb.await_line(assembly, method, state),
            };
        }
        Some(frame)
    }
}
