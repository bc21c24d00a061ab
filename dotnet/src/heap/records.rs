//! The runtime's own records of types, fields and methods: `MethodTable`, `EEClass`, `FieldDesc` and
//! `MethodDesc`. From .NET 9 on, the runtime's data contracts describe most of this.

use super::Target;
use crate::code::{MethodId, ModuleId};

// MethodTable
const BASE_SIZE: u64 = 4;
const ROW_AND_FLAGS: u64 = 8;
const VIRTUAL_COUNT: u64 = 12;
const PARENT: u64 = 16;
const MODULE: u64 = 24;
const CLASS_OR_CANONICAL: u64 = 40;
const DICTIONARIES: u64 = 48;
const TABLE_BYTES: u64 = 64;
/// .NET 8 has the module in an optional slot if another one's allocator holds the table.
const HAS_MODULE_SLOT: u32 = 0x10;

// EEClass
const CLASS_TABLE: u64 = 16;
const CLASS_FIELDS: u64 = 24;

// FieldDesc
const FIELD_BYTES: u64 = 16;
const FIELD_IS_STATIC: u32 = 1 << 24;
/// Some versions keep a hash of the name above these bits.
const FIELD_ROW_BITS: u32 = (1 << 17) - 1;
const ELEMENT_VALUE_TYPE: u32 = 0x11;

// MethodDescChunk
const CHUNK_BYTES: u64 = 24;

/// The address of a `MethodTable`: one for each instantiation of a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeHandle(pub u64);

/// A type's definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeRow {
    pub module: ModuleId,
    pub row: u32,
}

/// An instance field.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// From the start of a struct, or from the end of an object's first word.
    pub offset: u32,
    pub is_struct: bool,
}

/// Reads the records of one process.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub target: &'a dyn Target,
    pub major: u32,
}

impl Records<'_> {
    pub fn row_shift(self) -> u16 {
        if self.major == 8 { 16 } else { 8 }
    }

    pub fn parent(self, of: TypeHandle) -> Option<TypeHandle> {
        let parent = self.target.word(of.0, PARENT)?;
        (parent != 0).then_some(TypeHandle(parent))
    }

    pub fn base_size(self, of: TypeHandle) -> Option<u32> {
        self.target.u32(of.0, BASE_SIZE)
    }

    /// The table that the instantiations with one layout share, and its class. They point at each
    /// other, which tells a table from any other memory.
    fn canonical(self, of: TypeHandle) -> Option<(u64, u64)> {
        let link = self.target.word(of.0, CLASS_OR_CANONICAL)?;
        let table = if link & 3 == 0 { of.0 } else { link & !3 };
        let class = self.target.word(table, CLASS_OR_CANONICAL)?;
        (self.target.word(class, CLASS_TABLE)? == table).then_some((table, class))
    }

    pub fn definition(self, of: TypeHandle) -> Option<TypeRow> {
        let (table, _) = self.canonical(of)?;
        let flags = self.target.u32(table, ROW_AND_FLAGS)?;
        let mut module = MODULE;
        if self.major == 8 && flags & HAS_MODULE_SLOT != 0 {
            // Two optional slots end the table, and the others follow its blocks of virtual methods.
            let earlier = u64::from((flags & (HAS_MODULE_SLOT - 1)).count_ones());
            module = DICTIONARIES + 8 * earlier;
            if module >= TABLE_BYTES {
                module += 8 * u64::from(self.target.u16(table, VIRTUAL_COUNT)?.div_ceil(8));
            }
        }
        Some(TypeRow {
            module: ModuleId(self.target.word(table, module)?),
            row: flags >> self.row_shift(),
        })
    }

    /// The field in metadata row `row`, of a type that declares `declared` fields.
    pub fn field(self, of: TypeHandle, row: u32, declared: usize) -> Option<Field> {
        let (table, class) = self.canonical(of)?;
        let fields = self.target.word(class, CLASS_FIELDS)?;
        for at in (0..declared.min(u16::MAX.into()) as u64).map(|index| index * FIELD_BYTES) {
            let identity = self.target.u32(fields, at + 8)?;
            // The instance fields come first.
            if self.target.word(fields, at)? != table || identity & FIELD_IS_STATIC != 0 {
                break;
            }
            if (identity ^ row) & FIELD_ROW_BITS == 0 {
                let place = self.target.u32(fields, at + 12)?;
                return Some(Field {
                    offset: place & ((1 << 27) - 1),
                    is_struct: place >> 27 == ELEMENT_VALUE_TYPE,
                });
            }
        }
        None
    }

    /// The last type argument of a generic type.
    pub fn last_argument(self, of: TypeHandle) -> Option<TypeHandle> {
        let dictionaries = self.target.word(of.0, DICTIONARIES)?;
        let counts = dictionaries.checked_sub(4)?;
        let last = |at| Some(8 * u64::from(self.target.u16(counts, at)?.checked_sub(1)?));
        let own = self.target.word(dictionaries, last(0)?)?;
        self.target.word(own, last(2)?).map(TypeHandle)
    }

    pub fn declaring_type(self, method: MethodId) -> Option<TypeRow> {
        let [index] = self.target.bytes(method.0, 2)?;
        let chunk = method.0.checked_sub(CHUNK_BYTES + 8 * u64::from(index))?;
        self.definition(TypeHandle(self.target.word(chunk, 0)?))
    }
}
