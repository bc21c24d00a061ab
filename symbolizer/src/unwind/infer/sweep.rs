//! Reads the code once from start to end, for where functions begin and which calls return.

use rustc_hash::FxHashMap;

use super::code::{Code, Spot};
use super::instruction::{Decoder, Flow};

/// An instruction that the one before it need not run into.
const BOUNDARY: u8 = 1;
const JUMPED_TO: u8 = 2;
const ENTRY: u8 = 4;

/// Whether a call comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Returns {
    Surely,
    Perhaps,
    Never,
}

/// What follows a call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sequel {
    /// Code that nothing else seems to lead to.
    Plain,
    /// Padding, or the target of a jump.
    Labelled,
    /// Another function.
    Foreign,
}

pub(super) struct Sweep {
    marks: Vec<u8>,
    /// For each callee, how many of its calls have each [`Sequel`].
    sequels: FxHashMap<u64, [u32; 3]>,
    /// Where functions are known to start, in rising order.
    pub entries: Vec<u64>,
    /// Each system call, with the instruction before it.
    pub before_system_calls: Vec<u64>,
}

impl Sweep {
    pub fn new(code: &Code<'_>, decoder: &Decoder, symbols: Vec<u64>) -> Self {
        let mut sweep = Self {
            marks: vec![0; code.length],
            sequels: FxHashMap::default(),
            entries: symbols,
            before_system_calls: Vec::new(),
        };
        let calls = sweep.read(code, decoder);
        // Data among the code looks like calls too, but of arbitrary addresses.
        let callees = calls.iter().filter_map(|&(callee, _)| code.spot(callee));
        let callees = callees.filter(|it| sweep.marks[it.index] & BOUNDARY != 0);
        sweep.entries.extend(callees.map(|it| it.address));
        sweep.entries.sort_unstable();
        sweep.entries.dedup();
        for spot in sweep.entries.iter().filter_map(|&it| code.spot(it)) {
            sweep.marks[spot.index] |= ENTRY;
        }
        for (callee, next) in calls {
            let sequel = sweep.sequel(code.spot(next), decoder);
            sweep.sequels.entry(callee).or_default()[sequel as usize] += 1;
        }
        sweep
    }

    /// Returns the callee and the return address of each direct call.
    fn read(&mut self, code: &Code<'_>, decoder: &Decoder) -> Vec<(u64, u64)> {
        let mut calls = Vec::new();
        for (_, start) in code.starts() {
            let (mut previous, mut goes_on) = (start.address, false);
            for (spot, length, flow) in start.onward(decoder) {
                if !goes_on {
                    self.marks[spot.index] |= BOUNDARY;
                }
                match flow {
                    Flow::Call(Some(callee)) => {
                        calls.push((callee, spot.address + u64::from(length)));
                    }
                    Flow::Jump(target) | Flow::Branch(target, _) => {
                        if let Some(target) = code.spot(target) {
                            self.marks[target.index] |= JUMPED_TO;
                        }
                    }
                    Flow::SystemCall => self.before_system_calls.push(previous),
                    _ => {}
                }
                (previous, goes_on) = (spot.address, flow.goes_on());
            }
        }
        calls
    }

    pub fn is_entry(&self, spot: Spot<'_>) -> bool {
        self.marks[spot.index] & ENTRY != 0
    }

    fn sequel(&self, next: Option<Spot<'_>>, decoder: &Decoder) -> Sequel {
        let Some((next, code)) = next.and_then(|it| Some((it, it.skip_padding(decoder)?))) else {
            return Sequel::Foreign;
        };
        let marks = self.marks[next.index..=code.index].iter();
        match marks.fold(0, |all, mark| all | mark) {
            marks if marks & ENTRY != 0 => Sequel::Foreign,
            marks if marks & JUMPED_TO != 0 || code.index != next.index => Sequel::Labelled,
            _ => Sequel::Plain,
        }
    }

    /// Judges the call before `next`, by that and by the callee's other calls.
    pub fn returns(
        &self,
        callee: Option<u64>,
        next: Option<Spot<'_>>,
        decoder: &Decoder,
    ) -> Returns {
        let counts = callee.and_then(|callee| self.sequels.get(&callee));
        let [plain, labelled, foreign] = counts.copied().unwrap_or_default();
        match self.sequel(next, decoder) {
            Sequel::Foreign => Returns::Never,
            _ if foreign > 0 && plain <= labelled + foreign => Returns::Never,
            Sequel::Plain if foreign == 0 && labelled <= 4 * plain => Returns::Surely,
            Sequel::Labelled if foreign == 0 && plain > labelled => Returns::Surely,
            _ => Returns::Perhaps,
        }
    }
}
