//! The addresses of a joined stack.

use std::sync::Arc;

use awaitscope_stitch::Cause;

use super::{Continuation, Kind};
use crate::assembly::MethodToken;
use crate::code::{Code, CodeMap};
use crate::symbols::{self, Files, Symbols};
use crate::waits::cause_of;

/// Each costs a pass over the method's IL.
const MAX_AWAITS_ON_A_LINE: usize = 8;
/// The IL with which a state machine suspends is no longer.
const SUSPENSION_BYTES: u32 = 40;

/// Where in its method a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    /// At the frame's address.
    Address,
    /// At the await of a runtime-async method that the frame's address stands for.
    Suspended,
    /// At the await that leaves its state machine in this state.
    Await(i32),
    /// It resumed from the await of its address, or of this state of its state machine, and has
    /// suspended again. It has a line if its IL leaves no choice.
    NextAwait(Option<i32>),
    /// It ran, at a place that nothing tells. It has no line.
    Unknown,
}

/// An address, with the code that was there at the time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Inside an instruction.
    pub address: u64,
    /// `None` for native code, and for managed code that no event has told of.
    pub code: Option<Arc<Code>>,
    /// What gives the line.
    pub position: Position,
    /// The method that a runtime-async one awaits.
    callee: Option<Arc<Code>>,
}

impl Frame {
    /// Its name and line, if it is in code that events have told of.
    pub fn name<F: Files>(&self, symbols: &mut Symbols<F>) -> Option<symbols::Frame> {
        let code = self.code.as_ref()?;
        Some(match self.position {
            Position::Address => symbols.code(code, self.address),
            Position::Suspended => match self.shared_await(symbols) {
                Some(position) => symbols.code_at(code, position),
                None => symbols.code(code, self.address),
            },
            Position::Await(state) => symbols.code_at(code, symbols::Position::Await(state)),
            Position::NextAwait(state) => self
                .next_await(state, symbols)
                .unwrap_or_else(|| symbols.code_at(code, symbols::Position::Anywhere)),
            Position::Unknown => symbols.code_at(code, symbols::Position::Anywhere),
        })
    }

    /// What it waits on, if it is suspended and its IL tells.
    pub fn cause<F: Files>(&self, symbols: &mut Symbols<F>) -> Option<Cause> {
        let code = self.code.as_ref()?;
        let assembly = symbols.assembly(code.module()?)?;
        let mut awaits = assembly.awaits(MethodToken(code.token)).into_iter();
        let awaited = match self.position {
            Position::Await(state) => awaits.find(|it| it.state == state),
            // In its call of the builder, just after it has stored its state.
            Position::Address => {
                let call = code.il_offset(self.address)?;
                awaits.rfind(|it| {
                    call.checked_sub(it.offset.0)
                        .is_some_and(|it| it < SUSPENSION_BYTES)
                })
            }
            Position::Suspended if self.shared_await(symbols).is_none() => {
                let statement = code.il_offset(self.address)?;
                awaits.find(|it| it.offset.0 >= statement)
            }
            _ => None,
        };
        Some(cause_of(&assembly, &awaited?))
    }

    /// Any await on the way can have been over at once, so all that it can reach must share a line.
    fn next_await<F: Files>(
        &self,
        state: Option<i32>,
        symbols: &mut Symbols<F>,
    ) -> Option<symbols::Frame> {
        let code = self.code.as_ref()?;
        let assembly = symbols.assembly(code.module()?)?;
        let method = MethodToken(code.token);
        let mut awaits = assembly.awaits(method).into_iter();
        let resumed = match (state, self.shared_await(symbols)) {
            (Some(state), _) => awaits.find(|it| it.state == state),
            (None, Some(symbols::Position::Il(offset))) => awaits.find(|it| it.offset == offset),
            (None, Some(_)) => None,
            (None, None) => {
                let statement = code.il_offset(self.address)?;
                awaits.find(|it| it.offset.0 >= statement)
            }
        };
        let reached = assembly.awaits_after(method, &resumed?)?;
        let mut frames =
            (reached.iter()).map(|it| symbols.code_at(code, symbols::Position::Await(it.state)));
        let first = frames
            .next()
            .filter(|_| reached.len() <= MAX_AWAITS_ON_A_LINE)?;
        frames.all(|other| other == first).then_some(first)
    }

    /// Optimized code can suspend at one address for several awaits. Its map then has none of them,
    /// and gives that address the statement of one. Only the callee tells which it is.
    fn shared_await<F: Files>(&self, symbols: &mut Symbols<F>) -> Option<symbols::Position> {
        let code = self.code.as_ref()?;
        let offset = code.il_offset(self.address)?;
        let assembly = symbols.assembly(code.module()?)?;
        let mut awaits = assembly.awaits(MethodToken(code.token));
        let is_exact = awaits.iter().any(|it| it.offset.0 == offset);
        awaits.retain(|it| !code.maps_il_offset(it.offset.0));
        if is_exact || awaits.len() < 2 {
            return None;
        }
        let callee = self.callee.as_ref().map(|callee| callee.name.as_str());
        awaits.retain(|it| callee.is_some() && assembly.awaited_name(it) == callee);
        Some(match awaits[..] {
            [only] => symbols::Position::Il(only.offset),
            _ => symbols::Position::Anywhere,
        })
    }

    pub(crate) fn at(address: u64, time: u64, code: &CodeMap) -> Self {
        Self {
            address,
            code: code.at(address, time).cloned(),
            position: Position::Address,
            callee: None,
        }
    }

    /// `None` for a continuation of the runtime's own.
    pub(super) fn waiting(
        kind: Kind,
        continuation: Continuation,
        callee: Option<&Continuation>,
        time: u64,
        code: &CodeMap,
    ) -> Option<Self> {
        let callee = callee.filter(|_| kind == Kind::RuntimeAsync);
        (continuation.address != 0).then(|| Self {
            callee: callee.and_then(|callee| code.at(callee.address, time).cloned()),
            position: match kind {
                Kind::StateMachine => Position::Await(continuation.state),
                Kind::RuntimeAsync => Position::Suspended,
            },
            ..Self::at(continuation.address, time, code)
        })
    }

    /// The same method, now that it has left its await.
    pub(crate) fn running(self) -> Self {
        Self {
            position: Position::Unknown,
            callee: None,
            ..self
        }
    }

    /// The same method, now that it has gone on from its await to another suspension.
    pub(super) fn suspended_again(self) -> Self {
        let state = match self.position {
            Position::Await(state) => Some(state),
            _ => None,
        };
        Self {
            position: Position::NextAwait(state),
            ..self
        }
    }

    pub(super) fn same_method(&self, other: &Self) -> bool {
        match (&self.code, &other.code) {
            (Some(one), Some(other)) => one.same_method(other),
            _ => self.address == other.address,
        }
    }
}
