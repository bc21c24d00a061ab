//! The columns of every metadata table: ECMA-335 II.22, and the portable PDB format.

use Column::*;

/// A table's number, which is also the top byte of its tokens.
pub(super) type Table = u8;

pub(super) const MODULE: Table = 0x00;
pub(super) const TYPE_REF: Table = 0x01;
pub(super) const TYPE_DEF: Table = 0x02;
pub(super) const FIELD_POINTER: Table = 0x03;
pub(super) const FIELD: Table = 0x04;
pub(super) const METHOD_POINTER: Table = 0x05;
pub(super) const METHOD_DEF: Table = 0x06;
const PARAM: Table = 0x08;
pub(super) const MEMBER_REF: Table = 0x0a;
pub(super) const CUSTOM_ATTRIBUTE: Table = 0x0c;
const EVENT: Table = 0x14;
const PROPERTY: Table = 0x17;
const MODULE_REF: Table = 0x1a;
pub(super) const TYPE_SPEC: Table = 0x1b;
pub(super) const ASSEMBLY: Table = 0x20;
pub(super) const ASSEMBLY_REF: Table = 0x23;
pub(super) const NESTED_CLASS: Table = 0x29;
pub(super) const GENERIC_PARAM: Table = 0x2a;
pub(super) const METHOD_SPEC: Table = 0x2b;
pub(super) const DOCUMENT: Table = 0x30;
pub(super) const METHOD_DEBUG_INFORMATION: Table = 0x31;
/// Holds the place of an unused tag. It never has rows.
const UNUSED: Table = 0x3f;

#[derive(Clone, Copy, Debug)]
pub(super) enum Column {
    U16,
    U32,
    Text,
    Guid,
    Blob,
    /// A row of one of these tables. The low bits tell which, if there are several.
    Row(&'static [Table]),
}

pub(super) const TYPE_DEF_OR_REF: &[Table] = &[TYPE_DEF, TYPE_REF, TYPE_SPEC];
const METHOD_DEF_OR_REF: &[Table] = &[METHOD_DEF, MEMBER_REF];
const IMPLEMENTATION: &[Table] = &[0x26, ASSEMBLY_REF, 0x27];
const HAS_CUSTOM_ATTRIBUTE: &[Table] = &[
    0x06, 0x04, 0x01, 0x02, 0x08, 0x09, 0x0a, 0x00, 0x0e, 0x17, 0x14, 0x11, 0x1a, 0x1b, 0x20, 0x23,
    0x26, 0x27, 0x28, 0x2a, 0x2c, 0x2b,
];

pub(super) fn tag_bits(tables: &[Table]) -> u32 {
    tables.len().next_power_of_two().trailing_zeros()
}

/// Nothing is read of the tables after [`METHOD_DEBUG_INFORMATION`], so they need no layout.
#[rustfmt::skip]
pub(super) fn columns(table: Table) -> Option<&'static [Column]> {
    Some(match table {
        MODULE => &[U16, Text, Guid, Guid, Guid],
        TYPE_REF => &[Row(&[MODULE, MODULE_REF, ASSEMBLY_REF, TYPE_REF]), Text, Text],
        TYPE_DEF => &[U32, Text, Text, Row(TYPE_DEF_OR_REF), Row(&[FIELD]), Row(&[METHOD_DEF])],
        FIELD_POINTER => &[Row(&[FIELD])],
        FIELD => &[U16, Text, Blob],
        METHOD_POINTER => &[Row(&[METHOD_DEF])],
        METHOD_DEF => &[U32, U16, U16, Text, Blob, Row(&[PARAM])],
        0x07 => &[Row(&[PARAM])],                                            // ParamPtr
        PARAM => &[U16, U16, Text],
        0x09 => &[Row(&[TYPE_DEF]), Row(TYPE_DEF_OR_REF)],                   // InterfaceImpl
        MEMBER_REF => &[Row(&[TYPE_DEF, TYPE_REF, MODULE_REF, METHOD_DEF, TYPE_SPEC]), Text, Blob],
        0x0b => &[U16, Row(&[FIELD, PARAM, PROPERTY]), Blob],                // Constant
        CUSTOM_ATTRIBUTE => {
            &[Row(HAS_CUSTOM_ATTRIBUTE), Row(&[UNUSED, UNUSED, METHOD_DEF, MEMBER_REF, UNUSED]), Blob]
        }
        0x0d => &[Row(&[FIELD, PARAM]), Blob],                               // FieldMarshal
        0x0e => &[U16, Row(&[TYPE_DEF, METHOD_DEF, ASSEMBLY]), Blob],        // DeclSecurity
        0x0f => &[U16, U32, Row(&[TYPE_DEF])],                               // ClassLayout
        0x10 | 0x1d => &[U32, Row(&[FIELD])],                                // FieldLayout, FieldRVA
        0x11 | TYPE_SPEC => &[Blob],                                         // StandAloneSig
        0x12 => &[Row(&[TYPE_DEF]), Row(&[EVENT])],                          // EventMap
        0x13 => &[Row(&[EVENT])],                                            // EventPtr
        EVENT => &[U16, Text, Row(TYPE_DEF_OR_REF)],
        0x15 => &[Row(&[TYPE_DEF]), Row(&[PROPERTY])],                       // PropertyMap
        0x16 => &[Row(&[PROPERTY])],                                         // PropertyPtr
        PROPERTY => &[U16, Text, Blob],
        0x18 => &[U16, Row(&[METHOD_DEF]), Row(&[EVENT, PROPERTY])],         // MethodSemantics
        0x19 => &[Row(&[TYPE_DEF]), Row(METHOD_DEF_OR_REF), Row(METHOD_DEF_OR_REF)], // MethodImpl
        MODULE_REF => &[Text],
        0x1c => &[U16, Row(&[FIELD, METHOD_DEF]), Text, Row(&[MODULE_REF])], // ImplMap
        0x1e => &[U32, U32],                                                 // EncLog
        0x1f | 0x21 => &[U32],                                               // EncMap, AssemblyProcessor
        ASSEMBLY => &[U32, U16, U16, U16, U16, U32, Blob, Text, Text],
        0x22 => &[U32, U32, U32],                                            // AssemblyOS
        ASSEMBLY_REF => &[U16, U16, U16, U16, U32, Blob, Text, Text, Blob],
        0x24 => &[U32, Row(&[ASSEMBLY_REF])],                                // AssemblyRefProcessor
        0x25 => &[U32, U32, U32, Row(&[ASSEMBLY_REF])],                      // AssemblyRefOS
        0x26 => &[U32, Text, Blob],                                          // File
        0x27 => &[U32, U32, Text, Text, Row(IMPLEMENTATION)],                // ExportedType
        0x28 => &[U32, U32, Text, Row(IMPLEMENTATION)],                      // ManifestResource
        NESTED_CLASS => &[Row(&[TYPE_DEF]), Row(&[TYPE_DEF])],
        GENERIC_PARAM => &[U16, U16, Row(&[TYPE_DEF, METHOD_DEF]), Text],
        METHOD_SPEC => &[Row(METHOD_DEF_OR_REF), Blob],
        0x2c => &[Row(&[GENERIC_PARAM]), Row(TYPE_DEF_OR_REF)],              // GenericParamConstraint
        DOCUMENT => &[Blob, Guid, Blob, Guid],
        METHOD_DEBUG_INFORMATION => &[Row(&[DOCUMENT]), Blob],
        _ => return None,
    })
}
