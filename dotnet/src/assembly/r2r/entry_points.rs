//! Which function is the start of which method.

use super::header::{self, Sections};
use super::native_format::{SparseArray, hash_table_entries, unsigned};
use super::signature::{MethodReference, read_method};
use crate::assembly::bytes::Reader;
use crate::assembly::pe::{Directory, Pe};
use crate::assembly::schema::METHOD_DEF;
use crate::assembly::tables::Token;

/// In a composite image, module 1 is the manifest, and the components follow it.
const FIRST_COMPONENT: u32 = 2;
/// Over all the arrays of an image. Bounds the time that a false length can cost.
const MOST_METHODS: usize = 1 << 22;

/// For each of `count` functions, the method that starts there.
pub(super) fn index(pe: &Pe, sections: &Sections, count: usize) -> Vec<Option<MethodReference>> {
    let file = &*pe.bytes;
    let components = sections.contents(pe, header::COMPONENT_ASSEMBLIES);
    let components = components
        .chunks_exact(16)
        .zip(FIRST_COMPONENT..)
        .filter_map(|(entry, module)| {
            let header = Directory::read(&mut Reader::at(entry, 8)?)?;
            Some((module, Sections::read(pe.at(header.start)?)?))
        });
    let arrays = [(0, sections.clone())]
        .into_iter()
        .chain(components)
        .filter_map(|(module, sections)| {
            Some((
                module,
                SparseArray::at(file, sections.offset(pe, header::METHOD_ENTRY_POINTS)?)?,
            ))
        });
    let plain = arrays
        .flat_map(|(module, array)| (0..array.len).map(move |index| (module, array, index)))
        .take(MOST_METHODS.min(file.len()))
        .filter_map(|(module, array, index)| {
            let token = Token::new(METHOD_DEF, index + 1);
            Some((
                MethodReference { module, token },
                Reader::at(file, array.get(file, index)?)?,
            ))
        });

    let table = sections.offset(pe, header::INSTANCE_ENTRY_POINTS);
    let entries = table.and_then(|table| hash_table_entries(file, table));
    // Real signatures do not overlap, so together they are shorter than the file.
    let mut budget = file.len();
    let instances = entries.into_iter().flatten().map_while(|entry| {
        let mut reader = Reader::at(file, entry)?;
        let method = read_method(&mut reader);
        budget = budget.checked_sub(file.len() - entry - reader.0.len() + 1)?;
        Some(method.map(|method| (method, reader)))
    });

    let mut methods = vec![None; count];
    for (method, mut entry) in plain.chain(instances.flatten()) {
        // The low bits say whether and where the method has fixups.
        let function = unsigned(&mut entry).map(|value| value >> (1 + (value & 1)));
        if let Some(slot) = function.and_then(|function| methods.get_mut(function as usize)) {
            slot.get_or_insert(method);
        }
    }
    methods
}
