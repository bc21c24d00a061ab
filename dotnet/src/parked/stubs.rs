//! Finds the method behind a runtime-async continuation.
//!
//! Its stub is compiled at the first resume, so that of a method that hangs can be in no event. But
//! the one body that makes such continuations has the stub's entry in its x86_64 machine code.

use std::cell::OnceCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::code::{Code, CodeMap};
use crate::heap::{Resumed, Target, machine_code};

pub struct Stubs<'a> {
    target: &'a dyn Target,
    code: &'a CodeMap,
    /// By each 64-bit constant in the process's code, the body that has it; `None` if several do.
    holders: OnceCell<FxHashMap<u64, Option<&'a Arc<Code>>>>,
    resumed: FxHashMap<u64, Option<Resumed>>,
}

impl<'a> Stubs<'a> {
    pub fn new(target: &'a dyn Target, code: &'a CodeMap) -> Self {
        Self {
            target,
            code,
            holders: OnceCell::new(),
            resumed: FxHashMap::default(),
        }
    }

    pub fn resumed_by(&mut self, entry: u64) -> Option<&Resumed> {
        let find = || {
            let holders = self.holders.get_or_init(|| holders(self.target, self.code));
            Resumed::of_body(self.target, (*holders.get(&entry)?)?, entry)
        };
        self.resumed.entry(entry).or_insert_with(find).as_ref()
    }
}

fn holders<'a>(target: &dyn Target, code: &'a CodeMap) -> FxHashMap<u64, Option<&'a Arc<Code>>> {
    let mut holders = FxHashMap::default();
    for body in code.bodies() {
        for constant in constants(&machine_code(target, body).unwrap_or_default()) {
            let holder = holders.entry(constant).or_insert(Some(body));
            holder.take_if(|other| other.start != body.start);
        }
    }
    holders
}

/// All that could be the operand of a `mov r64, imm64`.
fn constants(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.windows(10).filter_map(|bytes| match bytes {
        [0x48 | 0x49, 0xb8..=0xbf, operand @ ..] => operand.try_into().ok().map(u64::from_le_bytes),
        _ => None,
    })
}
