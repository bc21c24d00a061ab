//! One compiled body of a method.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use super::il_map::IlMap;
use super::module::{Module, ModuleId, ModulePlace};

/// The address of the runtime's `MethodDesc`. All tiers of one instantiation share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MethodId(pub u64);

/// Numbers the bodies of one [`CodeMap`](super::CodeMap). It is never used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CodeId(pub u64);

/// How a body was compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// Ahead of time.
    ReadyToRun,
    /// Without optimization, for good.
    Unoptimized,
    /// With optimization, and outside tiered compilation.
    Optimized,
    /// Quickly, to begin with.
    Tier0,
    /// Quickly, with counters.
    Tier0Instrumented,
    /// With optimization, because it is hot.
    Tier1,
    /// With optimization and counters.
    Tier1Instrumented,
    /// With optimization, to take over a hot loop in a running first-tier frame.
    OnStackReplacement,
    /// The runtime does not say.
    Unknown,
}

/// Who wrote a method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It is in its module's metadata.
    Assembly,
    /// The app or a library made it at run time.
    Dynamic,
    /// The runtime made it.
    Stub,
}

/// A body of code. Two are equal if they have one [`CodeId`].
#[derive(Debug)]
pub struct Code {
    /// Its identity.
    pub id: CodeId,
    /// Its first address.
    pub start: u64,
    /// Its length, or 0 for ReadyToRun code that no rundown has listed yet.
    pub size: u32,
    /// The method that it is a body of.
    pub method: MethodId,
    /// The id of the method's module, or 0.
    pub module_id: ModuleId,
    /// The method's metadata token, or 0.
    pub token: u32,
    /// The type, as in ``Shop.Cart`1+<Total>d__3[System.Int32]``.
    pub type_name: String,
    /// The method, as in `MoveNext`.
    pub name: String,
    /// As in `instance void  (class System.String)`.
    pub signature: String,
    /// How it was compiled.
    pub tier: Tier,
    /// Who wrote it.
    pub origin: Origin,
    /// Tells the bodies of one method apart in the events.
    pub(super) version: u64,
    pub(super) module: ModulePlace,
    pub(super) il_map: OnceLock<IlMap>,
}

impl Code {
    /// The method's module. In a rundown it comes after the method, so it can appear later.
    pub fn module(&self) -> Option<&Arc<Module>> {
        self.module.get()
    }

    /// The IL offset of the statement at `address`, which is inside an instruction: for a return
    /// address, pass one less. The map comes in an event of its own, so it can appear later.
    pub fn il_offset(&self, address: u64) -> Option<u32> {
        let offset = address.checked_sub(self.start)?.try_into().ok();
        let offset = offset.filter(|&offset| offset < self.size)?;
        self.il_map.get()?.il_offset(offset)
    }

    /// Whether some address has exactly this IL offset.
    pub fn maps_il_offset(&self, offset: u32) -> bool {
        self.il_map.get().is_some_and(|map| map.has(offset))
    }

    /// Whether both are bodies of one method, in any tier or instantiation.
    pub fn same_method(&self, other: &Self) -> bool {
        self.method == other.method
            || self.token != 0 && (self.module_id, self.token) == (other.module_id, other.token)
    }

    pub(super) fn end(&self) -> u64 {
        self.start.saturating_add(self.size.into())
    }

    /// Whether two events tell of one body. Dynamic methods reuse ids and addresses alike.
    pub(super) fn same_body(&self, other: &Self) -> bool {
        (self.start, self.size, self.method) == (other.start, other.size, other.method)
            && (&self.name, &self.type_name) == (&other.name, &other.type_name)
    }
}

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Code {}

impl Hash for Code {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
