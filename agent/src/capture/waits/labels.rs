//! Makes frames of the names that an app gives its suspended functions.

use awaitscope_protocol::{ChainId, Chains, Label, Spot};
use awaitscope_stitch::{Cause, Context, LogicalStack, Loss, SeededMap, Step, WaitStack};
use awaitscope_symbolizer::FunctionName;
use indexmap::IndexSet;

use crate::capture::allowance::Allowance;
use crate::capture::callers::Callers;
use crate::capture::ring_copies::ChainCopies;
use crate::naming::{Message, Place};
use crate::profile::{Frame, Kind};

/// Of all processes. One process's allowance is for an eighth of them.
const MOST_LABELS: usize = 1 << 18;
/// What a label takes besides its texts.
const LABEL_BYTES: usize = 256;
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
pub struct Labels(IndexSet<Frame, foldhash::fast::RandomState>);

impl Labels {
    fn place(&mut self, frame: Frame, outbox: &mut Vec<Message>) -> Pending {
        let has_room = self.0.len() < MOST_LABELS || self.0.contains(&frame);
        let frame = if has_room { frame } else { unknown() };
        let (number, is_new) = self.0.insert_full(frame.clone());
        outbox.extend(is_new.then_some(Message::Told(frame)));
        Pending::Told(Place::Told(number as u32))
    }
}

/// A label that has been read.
#[derive(Clone, Copy)]
struct Told {
    /// Without one, the label gives only a cause.
    function: Option<Pending>,
    awaited: Option<Pending>,
    cause: Cause,
}

/// What the waits of one ring refer to.
pub struct RingNames {
    chains: ChainCopies,
    told: SeededMap<ChainId, Told>,
}

impl RingNames {
    pub fn new(chains: ChainCopies) -> Self {
        let told = SeededMap::default();
        Self { chains, told }
    }

    pub fn cause_of(&mut self, stack: &WaitStack) -> Cause {
        let Some(&Spot::Label(id)) = stack.spots.first() else {
            return Cause::Unknown;
        };
        let told = self.told.get(&id).map(|told| told.cause);
        (told.or_else(|| self.read(id, |label| Cause::of_type(label.awaited)))).unwrap_or_default()
    }

    fn read<T>(&mut self, id: ChainId, body: impl FnOnce(Label<'_>) -> T) -> Option<T> {
        Label::from_entry(&self.chains.entry(id)?, &mut String::new()).map(body)
    }
}

/// Joins the waits of one process.
pub struct Joiner<'a> {
    pub labels: &'a mut Labels,
    pub allowance: &'a mut Allowance,
    pub callers: &'a mut Callers,
    pub outbox: &'a mut Vec<Message>,
}

impl Joiner<'_> {
    /// The whole stack, down to the type that it awaits. `None` if the process has had its share.
    pub fn join(
        &mut self,
        stack: &WaitStack,
        names: &mut RingNames,
    ) -> Option<(LogicalStack<Pending>, Cause)> {
        let mut joined = self.join_functions(stack, names)?;
        let innermost = self.innermost(stack, names);
        (joined.steps).extend(innermost.and_then(|it| it.awaited).map(Step::Call));
        Some((joined, innermost.map_or(Cause::Unknown, |it| it.cause)))
    }

    /// The stack down to its innermost function.
    pub fn join_functions(
        &mut self,
        stack: &WaitStack,
        names: &mut RingNames,
    ) -> Option<LogicalStack<Pending>> {
        self.allowance.may_pass_on().then_some(())?;
        let mut joined = stack.join(&mut names.chains);
        self.allowance.pass_on(joined.steps.len());
        (self.callers.admit(&joined.steps, Spot::to_word)).then_some(())?;
        if (self.innermost(stack, names)).is_some_and(|it| it.function.is_none()) {
            joined.steps.pop();
        }
        Some(joined.map(|spot| {
            match spot {
                Spot::Code(address) | Spot::Function(address) => Pending::Code(address),
                Spot::Label(id) => (self.told(id, names).and_then(|it| it.function))
                    .unwrap_or_else(|| self.labels.place(unknown(), self.outbox)),
            }
        }))
    }

    fn innermost(&mut self, stack: &WaitStack, names: &mut RingNames) -> Option<Told> {
        match *stack.spots.first()? {
            Spot::Label(id) => self.told(id, names),
            Spot::Code(_) | Spot::Function(_) => None,
        }
    }

    fn told(&mut self, id: ChainId, names: &mut RingNames) -> Option<Told> {
        if let Some(&told) = names.told.get(&id) {
            return Some(told);
        }
        self.allowance.has_room_for_label().then_some(())?;
        let told = names.read(id, |label| self.tell(label))?;
        names.told.insert(id, told);
        Some(told)
    }

    fn tell(&mut self, label: Label<'_>) -> Told {
        let texts = label.function.len() + label.file.len() + label.awaited.len();
        self.allowance.add_label(LABEL_BYTES + texts);
        let mut place = |frame| self.labels.place(frame, self.outbox);
        let function = (!label.function.is_empty()).then(|| place(frame(label)));
        let name = label.awaited.trim_start_matches("&mut ");
        let awaited = (function.is_some() && !name.is_empty())
            .then(|| place(Frame::bare(FunctionName::of_type(name).text, Kind::Native)));
        Told {
            function,
            awaited,
            cause: Cause::of_type(label.awaited),
        }
    }
}

/// Stands for all stacks that were not joined.
pub fn refused() -> LogicalStack<Pending> {
    LogicalStack {
        context: Context::Lost(Loss::TooManyCallers),
        truncated: false,
        steps: Vec::new(),
    }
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
