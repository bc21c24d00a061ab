//! Functions that GCC realigns through a second register, on x86_64:
//!
//! ```text
//! lea r10, [rsp + 8]; and rsp, -64; push [r10 - 8]; push rbp; mov rbp, rsp; push r10
//! ```
//!
//! Their frame record is a copy, at an unknown distance from the caller's frame.

use rustc_hash::FxHashMap;

use super::Inference;
use super::code::Spot;
use super::instruction::{Effect, Flow};
use super::sweep::Returns;
use crate::unwind::{Cfa, Machine, Register, Rule, Saved};

const RBX: u8 = 3;
const RBP: u8 = 6;
const RSP: u8 = 7;
/// `lea r10, [rsp + 8]`, and `lea r13, [rsp + 16]` after a push of r13.
const OPENINGS: [[u8; 5]; 2] = [[0x4c, 0x8d, 0x54, 0x24, 8], [0x4c, 0x8d, 0x6c, 0x24, 16]];
const LATEST_OPENING: usize = 16;

/// Offsets from rbp.
#[derive(Clone, Copy, Default)]
struct Aligned {
    sp: Option<i32>,
    cfa: Option<i32>,
    rbx: Option<i32>,
}

#[derive(Clone, Copy)]
struct State {
    /// From the canonical frame address, while the stack is not realigned.
    sp: Option<i32>,
    /// The register that has that address, until it is pushed and again once it is restored.
    holder: Option<u8>,
    frame: Option<Aligned>,
}

impl State {
    fn rule(&self) -> Option<Rule> {
        let Aligned { cfa, rbx, .. } = self.frame.unwrap_or_default();
        Some(Rule::Frame {
            cfa: match (self.sp, cfa) {
                (Some(sp), _) => Cfa::Offset(Register(RSP), sp.checked_neg()?),
                (None, Some(slot)) => Cfa::Saved(Register(RBP), slot, 0),
                (None, None) => Cfa::Offset(Register(self.holder?), 0),
            },
            return_address: Saved::AtCfa(-8),
            frame_pointer: (self.frame).map_or(Saved::Unchanged, |_| Saved::AtFramePointer(0)),
            spare: rbx.map_or(Saved::Unchanged, Saved::AtFramePointer),
        })
    }

    fn apply(&mut self, effect: Effect) -> Option<()> {
        let plus = |base: Option<i32>, add| base?.checked_add(add);
        match (effect, &mut self.frame) {
            (Effect::Copy { to: RSP, from, add }, None) => {
                let of_holder = (Some(from) == self.holder).then_some(0);
                self.sp = plus(if from == RSP { self.sp } else { of_holder }, add);
            }
            (
                Effect::Copy {
                    to: RBP,
                    from: RSP,
                    add: 0,
                },
                frame @ None,
            ) if self.sp.is_none() => {
                let sp = Some(0);
                *frame = Some(Aligned {
                    sp,
                    ..Aligned::default()
                });
            }
            (Effect::Copy { to, from: RSP, add }, None) if plus(self.sp, add) == Some(0) => {
                self.holder = Some(to);
            }
            (
                Effect::Copy {
                    to: RSP,
                    from: RSP,
                    add,
                },
                Some(frame),
            ) => frame.sp = plus(frame.sp, add),
            (
                Effect::Store {
                    from: Some(from),
                    base: base @ (RSP | RBP),
                    offset,
                },
                Some(frame),
            ) => {
                let slot = plus(if base == RSP { frame.sp } else { Some(0) }, offset);
                if Some(from) == self.holder {
                    frame.cfa = frame.cfa.or(slot);
                } else if from == RBX {
                    frame.rbx = frame.rbx.or(slot);
                }
            }
            (
                Effect::Load {
                    to: RBP, base: RSP, ..
                },
                frame @ Some(_),
            ) => *frame = None,
            (other, frame) => {
                let writes = |register: u8| other.written() >> register & 1 == 1;
                let Aligned { cfa, rbx, .. } = frame.unwrap_or_default();
                let loses_cfa =
                    self.sp.is_none() && cfa.is_none() && self.holder.is_some_and(writes);
                if writes(RBP) || writes(RBX) && rbx.is_none() || loses_cfa {
                    return None;
                }
                if writes(RSP) {
                    self.sp = None;
                    frame.iter_mut().for_each(|frame| frame.sp = None);
                }
            }
        }
        Some(())
    }
}

impl<'a> Inference<'a> {
    /// Returns whether such a function starts at `start`.
    pub(super) fn follow_realigned(&mut self, start: Spot<'a>) -> bool {
        let mut head = start.rest().windows(5).take(LATEST_OPENING);
        let opens = head.any(|bytes| OPENINGS.iter().any(|opening| opening == bytes));
        let found = (self.machine == Machine::X86_64 && opens).then(|| self.realigned_rules(start));
        let Some(found) = found.flatten() else {
            return false;
        };
        for (index, (length, rule)) in found {
            self.overrule(index..index + length, rule);
        }
        true
    }

    /// The length and rule of each instruction, by the number of its first byte.
    fn realigned_rules(&mut self, start: Spot<'a>) -> Option<FxHashMap<usize, (usize, Rule)>> {
        let entry = State {
            sp: Some(-8),
            holder: None,
            frame: None,
        };
        let (mut found, mut paths) = (FxHashMap::default(), vec![(start, entry)]);
        let mut has_frame = false;
        while let Some((spot, mut state)) = paths.pop() {
            let rule = state.rule()?;
            if let Some(&(_, known)) = found.get(&spot.index) {
                (known == rule).then_some(())?;
                continue;
            }
            let is_foreign = self.sweep.is_entry(spot) || self.settled(spot).is_some();
            if is_foreign && spot.index != start.index {
                continue;
            }
            let instruction = self.decode(spot)?;
            found.insert(spot.index, (spot.indices(instruction.length).len(), rule));
            for effect in instruction.effects.into_iter().flatten() {
                state.apply(effect)?;
            }
            let is_framed = state.frame.is_some_and(|frame| frame.cfa.is_some());
            has_frame |= is_framed;
            let next = spot.after(instruction.length);
            let sequels = match instruction.flow {
                Flow::Next | Flow::Padding | Flow::SystemCall => [next, None],
                Flow::Branch(target, _) => [next, self.code.spot(target)],
                Flow::Jump(target) if is_framed => [self.code.spot(target), None],
                Flow::Call(callee) if is_framed => {
                    let returns = self.sweep.returns(callee, next, &self.decoder);
                    [next.filter(|_| returns != Returns::Never), None]
                }
                Flow::Trap | Flow::IndirectJump => [None; 2],
                Flow::Return(_) | Flow::Jump(_) | Flow::ImportJump if state.sp == entry.sp => {
                    [None; 2]
                }
                _ => return None,
            };
            paths.extend(sequels.into_iter().flatten().map(|spot| (spot, state)));
        }
        has_frame.then_some(found)
    }
}
