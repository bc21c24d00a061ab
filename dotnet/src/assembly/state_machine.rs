//! The attributes that tie a method to the state machine that the compiler made of it.

use super::bytes::Reader;
use super::schema::CUSTOM_ATTRIBUTE;
use super::{Metadata, MethodToken, TypeName, TypeToken};

/// What a state machine was made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateMachineKind {
    /// `await`
    Async,
    /// `yield`
    Iterator,
    /// Both.
    AsyncIterator,
}

impl Metadata {
    /// Set for a method that only starts a state machine, whose `MoveNext` has the written code.
    pub fn state_machine_kind(&self, method: MethodToken) -> Option<StateMachineKind> {
        Some(self.state_machine_attribute(method)?.0)
    }

    /// The state machine that `method` starts. Looks at every type.
    pub fn state_machine(&self, method: MethodToken) -> Option<TypeToken> {
        // The argument is a type's full name, after two bytes of prolog.
        let argument = Reader::at(self.state_machine_attribute(method)?.1, 2)?.blob()?;
        let name = str::from_utf8(argument).ok()?.rsplit('+').next()?;
        self.nested_type(self.method_type(method)?, &name.replace('\\', ""))
    }

    fn state_machine_attribute(&self, method: MethodToken) -> Option<(StateMachineKind, &[u8])> {
        let mut attributes = self
            .tables
            .rows_linked_to(CUSTOM_ATTRIBUTE, 0, method.checked()?);
        attributes.find_map(|attribute| {
            let constructor = self.tables.link(attribute, 1)?;
            let TypeName { namespace, name } = self.own_name(self.member_type(constructor)?)?;
            let kind = match name {
                _ if namespace != "System.Runtime.CompilerServices" => return None,
                "AsyncStateMachineAttribute" => StateMachineKind::Async,
                "IteratorStateMachineAttribute" => StateMachineKind::Iterator,
                "AsyncIteratorStateMachineAttribute" => StateMachineKind::AsyncIterator,
                _ => return None,
            };
            Some((kind, self.tables.blob(attribute, 2)?))
        })
    }
}
