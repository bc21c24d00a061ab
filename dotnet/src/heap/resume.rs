//! Tells which method, and which of its awaits, a continuation of .NET 10's runtime async stands for.
//!
//! A continuation has the entry of a stub, and a number. The stub calls one body of the method through
//! a slot. The JIT numbers that body's suspension points, and the runtime keeps no table of them.
//! Unoptimized code has one for each await in the IL. Optimized code can have more or fewer, so there
//! they are found in the x86_64 machine code.

use std::sync::{Arc, OnceLock};

use super::{AsyncMethod, Target};
use crate::assembly::MethodToken;
use crate::code::{Code, CodeMap, MethodId, Tier};

pub const STUB_PREFIX: &str = "IL_STUB_AsyncResume";

/// An entry is a precode, whose data is one page of this size further on and has the method second.
const PRECODE_METHOD: u64 = (16 << 10) + 8;
const MAX_CODE_BYTES: u32 = 1 << 20;

/// `test rcx, rcx`: a callee returns its continuation in `rcx`.
const TEST_CONTINUATION: [u8; 3] = [0x48, 0x85, 0xc9];
/// A suspension allocates, and then stores the stub's entry and its number.
const BYTES_TO_ENTRY: usize = 96;
const BYTES_TO_NUMBER: usize = 32;

/// What a stub resumes.
#[derive(Debug)]
pub struct Resumed {
    pub stub: MethodId,
    pub body: Arc<Code>,
    /// It is the runtime's own: an awaiter's helper, or an adapter to a method that returns a task.
    is_adapter: bool,
    /// The IL offsets of its awaits.
    awaits: Vec<u32>,
    /// By number, the address of the call that each suspension follows.
    calls: Vec<u64>,
    /// By number, their awaits. It is set once the body's IL map has come.
    mapped: OnceLock<Vec<usize>>,
}

impl Resumed {
    pub fn find(target: &dyn Target, code: &CodeMap, entry: u64, time: u64) -> Option<Self> {
        let stub = code
            .of_method(MethodId(target.word(entry, PRECODE_METHOD)?))
            .last()?;
        let body = body_of(target, code, stub, entry, time)?;
        Self::of(target, stub.method, body, entry)
    }

    /// For a stub that may never have run, so that no event tells of it. `body` stores its `entry`.
    pub fn of_body(target: &dyn Target, body: &Arc<Code>, entry: u64) -> Option<Self> {
        let stub = MethodId(target.word(entry, PRECODE_METHOD)?);
        Self::of(target, stub, body, entry)
    }

    fn of(target: &dyn Target, stub: MethodId, body: &Arc<Code>, entry: u64) -> Option<Self> {
        let (assembly, token) = (target.assembly(body.module_id)?, MethodToken(body.token));
        let is_helper = body
            .type_name
            .starts_with("System.Runtime.CompilerServices.");
        let calls =
            calls_before_suspensions(&machine_code(target, body)?, entry).unwrap_or_default();
        Some(Self {
            stub,
            mapped: OnceLock::new(),
            body: body.clone(),
            is_adapter: is_helper || !assembly.metadata().is_runtime_async(token),
            awaits: assembly
                .awaits(token)
                .iter()
                .map(|each| each.offset.0)
                .collect(),
            calls: calls
                .into_iter()
                .map(|offset| body.start.wrapping_add(offset as u64))
                .collect(),
        })
    }

    /// The method at a suspension point, unless it is an adapter.
    pub fn at(&self, number: Option<u32>) -> Option<AsyncMethod> {
        (!self.is_adapter).then(|| AsyncMethod {
            module: self.body.module_id,
            token: self.body.token,
            state: number.and_then(|number| self.await_of(number)),
        })
    }

    /// How many awaits come before that of suspension point `number` in the IL.
    fn await_of(&self, number: u32) -> Option<u32> {
        let is_optimized = !matches!(
            self.body.tier,
            Tier::Unoptimized | Tier::Tier0 | Tier::Tier0Instrumented
        );
        let found = match self.awaits.len() {
            1 => 0,
            _ if is_optimized => {
                self.body.il_offset(self.body.start)?;
                *self
                    .mapped
                    .get_or_init(|| self.map_calls().unwrap_or_default())
                    .get(number as usize)?
            }
            _ => number as usize,
        };
        (found < self.awaits.len()).then_some(found as u32)
    }

    fn map_calls(&self) -> Option<Vec<usize>> {
        let await_at = |&call: &u64| {
            // The map has the starts of statements, and gaps where code was inlined.
            let statement = (self.body.start..=call)
                .rev()
                .find_map(|address| self.body.il_offset(address))?;
            Some(self.awaits.partition_point(|&offset| offset < statement))
        };
        let awaits: Vec<_> = self.calls.iter().map(await_at).collect::<Option<_>>()?;
        // The numbers follow the flow of the code. If the map disagrees, neither is trusted.
        awaits.is_sorted().then_some(awaits)
    }
}

/// The body whose continuations have `entry`.
fn body_of<'a>(
    target: &dyn Target,
    code: &'a CodeMap,
    stub: &Code,
    entry: u64,
    time: u64,
) -> Option<&'a Arc<Code>> {
    let (name, tier) = stub
        .name
        .strip_prefix(STUB_PREFIX)?
        .strip_prefix('_')?
        .rsplit_once('_')?;
    let body_at = |start| {
        code.at(start, time)
            .filter(|body| body.start == start && body.name == name)
    };
    let called = operands(&machine_code(target, stub)?, stub.start)
        .find_map(|operand| body_at(operand).or_else(|| body_at(target.word(operand, 0)?)))?;
    if !tier.ends_with("OSR") {
        return Some(called);
    }
    // Code made by on-stack replacement is resumed through the method's first tier.
    let stores_entry = |body: &&Arc<Code>| {
        machine_code(target, body).is_some_and(|bytes| places_of(entry, &bytes).next().is_some())
    };
    code.of_method(called.method).iter().find(stores_entry)
}

fn places_of(constant: u64, bytes: &[u8]) -> impl Iterator<Item = usize> {
    let words = bytes.windows(8).enumerate();
    words.filter_map(move |(at, word)| (*word == constant.to_le_bytes()).then_some(at))
}

pub fn machine_code(target: &dyn Target, code: &Code) -> Option<Vec<u8>> {
    let mut bytes = vec![0; code.size.min(MAX_CODE_BYTES) as usize];
    target.read(code.start, &mut bytes).then_some(bytes)
}

/// All that could be an address in an instruction, in code that starts at `start`.
fn operands(bytes: &[u8], start: u64) -> impl Iterator<Item = u64> {
    (0..bytes.len()).filter_map(move |at| match bytes[at..] {
        [0xa1 | 0xb8..=0xbf, ref rest @ ..] => rest
            .first_chunk()
            .map(|&address| u64::from_le_bytes(address)),
        [operand, a, b, c, d, ..] if operand & 0xc7 == 0x05 || operand == 0xe8 => {
            let next = start.wrapping_add(at as u64 + 5);
            Some(next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
        }
        _ => None,
    })
}

/// `None` unless each store of `entry` has one jump to it, and they are in the order of their numbers.
fn calls_before_suspensions(bytes: &[u8], entry: u64) -> Option<Vec<usize>> {
    let stores: Vec<_> = places_of(entry, bytes).collect();
    let mut calls = vec![None; stores.len()];
    for (test, block) in (1..bytes.len()).filter_map(|at| Some((at, jump_if_suspended(bytes, at)?)))
    {
        let number = stores.partition_point(|&store| store < block);
        let is_suspension = stores
            .get(number)
            .is_some_and(|store| store - block < BYTES_TO_ENTRY);
        if is_suspension && calls[number].replace(test - 1).is_some() {
            return None;
        }
    }
    let has_number = |(number, &store): (usize, &usize)| {
        let after = &bytes[store + 8..];
        let mut constants = after[..after.len().min(BYTES_TO_NUMBER)].windows(4);
        // A 0 is made by `xor`.
        number == 0 || constants.any(|constant| constant == (number as u32).to_le_bytes())
    };
    stores
        .iter()
        .enumerate()
        .all(has_number)
        .then(|| calls.into_iter().collect())?
}

/// The target of `test rcx, rcx; jne` at `at`.
fn jump_if_suspended(bytes: &[u8], at: usize) -> Option<usize> {
    let (length, distance) = match *bytes[at..].strip_prefix(&TEST_CONTINUATION)? {
        [0x75, distance, ..] => (2, (distance as i8).into()),
        [0x0f, 0x85, a, b, c, d, ..] => (6, i32::from_le_bytes([a, b, c, d])),
        _ => return None,
    };
    (at + TEST_CONTINUATION.len() + length).checked_add_signed(distance as isize)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ENTRY: u64 = 0x7f12_3456_7890;

    /// Two calls, of which the first jumps to the second suspension.
    fn body(second_number: u8) -> Vec<u8> {
        let jump = |distance| [0x90, 0x48, 0x85, 0xc9, 0x75, distance];
        let suspension = |number| [&ENTRY.to_le_bytes()[..], &[number, 0, 0, 0]].concat();
        [
            &jump(18)[..],
            &jump(0),
            &suspension(0),
            &suspension(second_number),
        ]
        .concat()
    }

    #[test]
    fn suspensions_are_found_by_number_or_not_at_all() {
        assert_eq!(calls_before_suspensions(&body(1), ENTRY), Some(vec![6, 0]));
        assert_eq!(calls_before_suspensions(&body(2), ENTRY), None);
        assert_eq!(calls_before_suspensions(&body(1)[6..], ENTRY), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn damaged_code_gives_calls_inside_it(at in 0..36usize, byte: u8, length in 0..=36usize, start: u64) {
            let mut bytes = body(1);
            bytes[at] = byte;
            bytes.truncate(length);
            prop_assert!(operands(&bytes, start).count() <= length);
            prop_assert!(calls_before_suspensions(&bytes, ENTRY).into_iter().flatten().all(|call| call < length));
        }
    }
}
