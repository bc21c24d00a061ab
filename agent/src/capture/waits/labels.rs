//! Makes frames of the names that an app gives its suspended functions.

use awaitscope_protocol::{ChainId, ChainTable, Label, Spot};
use awaitscope_stitch::{Cause, LogicalStack, Step, WaitStack};
use awaitscope_symbolizer::FunctionName;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::naming::{Message, Place};
use crate::profile::{Frame, Kind};

/// The app decides how many there are.
const MOST_LABELS: usize = 1 << 16;
const UNKNOWN: &str = "[unknown]";

/// A frame whose code, if it is that, is still to be found in its process.
#[derive(Clone, Copy)]
pub enum Pending {
    Code(u64),
    Told(Place),
}

impl Pending {
    pub fn or_code(self, find: impl FnOnce(u64) -> Place) -> Place {
        match self {
            Self::Code(address) => find(address),
            Self::Told(place) => place,
        }
    }
}

/// The frames that the naming thread has been told of, in that order.
#[derive(Default)]
pub struct Labels(IndexSet<Frame, FxBuildHasher>);

impl Labels {
    /// The whole stack, down to the type that it awaits.
    pub fn join(
        &mut self,
        stack: &WaitStack,
        chains: ChainTable<'_>,
        outbox: &mut Vec<Message>,
    ) -> (LogicalStack<Pending>, Cause) {
        let mut joined = self.join_functions(stack, chains, outbox);
        let awaited = innermost(stack, chains, |label| {
            let name = label.awaited.trim_start_matches("&mut ");
            (!label.function.is_empty() && !name.is_empty())
                .then(|| FunctionName::of_type(name).text)
        });
        if let Some(name) = awaited.flatten() {
            let place = self.place(Frame::bare(name, Kind::Native), outbox);
            joined.steps.push(Step::Call(place));
        }
        (joined, cause_of(stack, chains))
    }

    /// The stack down to its innermost function.
    pub fn join_functions(
        &mut self,
        stack: &WaitStack,
        chains: ChainTable<'_>,
        outbox: &mut Vec<Message>,
    ) -> LogicalStack<Pending> {
        let mut joined = stack.join(chains);
        if innermost(stack, chains, |label| label.function.is_empty()) == Some(true) {
            joined.steps.pop();
        }
        joined.map(|spot| match spot {
            Spot::Code(address) | Spot::Function(address) => Pending::Code(address),
            Spot::Label(id) => self.place(read(id, chains, frame).unwrap_or_else(unknown), outbox),
        })
    }

    fn place(&mut self, frame: Frame, outbox: &mut Vec<Message>) -> Pending {
        let has_room = self.0.len() < MOST_LABELS || self.0.contains(&frame);
        let frame = if has_room { frame } else { unknown() };
        let (number, is_new) = self.0.insert_full(frame.clone());
        outbox.extend(is_new.then_some(Message::Told(frame)));
        Pending::Told(Place::Told(number as u32))
    }
}

pub fn cause_of(stack: &WaitStack, chains: ChainTable<'_>) -> Cause {
    innermost(stack, chains, |label| Cause::of_type(label.awaited)).unwrap_or_default()
}

fn innermost<T>(
    stack: &WaitStack,
    chains: ChainTable<'_>,
    body: impl FnOnce(Label<'_>) -> T,
) -> Option<T> {
    match *stack.spots.first()? {
        Spot::Label(id) => read(id, chains, body),
        Spot::Code(_) | Spot::Function(_) => None,
    }
}

fn read<T>(id: ChainId, chains: ChainTable<'_>, body: impl FnOnce(Label<'_>) -> T) -> Option<T> {
    Label::from_entry(&chains.get(id)?, &mut String::new()).map(body)
}

fn frame(label: Label<'_>) -> Frame {
    let name = FunctionName::of_type(label.function);
    Frame {
        // The macro has put the body into a block of its own.
        closures: name.closures.saturating_sub(1).max(1),
        file: Some(label.file.into()),
        line: Some(label.line),
        ..Frame::bare(name.text, Kind::Native)
    }
}

fn unknown() -> Frame {
    Frame::bare(UNKNOWN, Kind::Marker)
}
