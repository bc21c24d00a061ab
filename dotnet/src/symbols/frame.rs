//! A named place in managed code.

use awaitscope_stitch::Role;

use super::{role_of, written_name};
use crate::assembly::{IlOffset, SourceLine};

/// A place in a method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    /// No line is wanted, or none can be known.
    Anywhere,
    /// The statement that this IL is of.
    Il(IlOffset),
    /// The await with this [`state`](crate::assembly::Await::state).
    Await(i32),
}

impl From<Option<IlOffset>> for Position {
    fn from(offset: Option<IlOffset>) -> Self {
        offset.map_or(Self::Anywhere, Self::Il)
    }
}

/// What is shown for a place in managed code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// See [`written_name`].
    pub name: String,
    /// See [`role_of`]. A method that only starts its state machine is [`Role::Executor`], where
    /// its assembly tells so: the machine's frame has the same name, and the line.
    pub role: Role,
    /// Known if there is a PDB.
    pub source: Option<SourceLine>,
}

impl Frame {
    /// From the names in an event alone.
    pub fn named(type_name: &str, method: &str) -> Self {
        Self {
            name: written_name(type_name, method),
            role: role_of(type_name, method),
            source: None,
        }
    }
}
