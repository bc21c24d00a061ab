//! ReadyToRun: native code that was compiled ahead of time and put into an assembly's own file.
//!
//! An image has a sorted table of functions. A method is one function, then one for each of its
//! exception handlers; rarely used parts may be moved to the end as cold functions. A composite
//! image holds the code of several assemblies, whose metadata stays in their own files.

mod debug_info;
mod entry_points;
mod header;
mod native_format;
mod signature;
mod unwind;

use std::ops::Range;
use std::sync::OnceLock;

pub use unwind::{CfaBase, FrameRule};

use super::bytes::Reader;
use super::pe::{Pe, Rva};
use super::schema::{ASSEMBLY_REF, METHOD_DEF};
use super::tables::Token;
use super::{AssemblyError, Bytes, IlOffset, Metadata, MethodToken, read_metadata};
use header::Sections;
use native_format::SparseArray;
use signature::MethodReference;

/// The machine number of x86_64, combined with the mark of Linux.
const LINUX_X86_64: u16 = 0x8664 ^ 0x7b79;
/// A start, an end and the address of the unwind info.
const FUNCTION_SIZE: usize = 12;
/// Ends the search from a handler back to its method.
const MOST_HANDLERS: usize = 4096;

const CORE_LIBRARY: &str = "System.Private.CoreLib";

/// Whose code a function is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner<'a> {
    /// A method of the image's own assembly.
    Method(MethodToken),
    /// A method of the assembly with this name.
    Foreign(&'a str, MethodToken),
    /// A method that the image only knows by the full name of its type, and its own.
    Named(String, &'a str),
}

/// A place in a precompiled method.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompiledMethod<'a> {
    /// The method. All instantiations of a generic one have the same owner.
    pub owner: Owner<'a>,
    /// Its entry point.
    pub entry: Rva,
    /// The statement at the place.
    pub il_offset: Option<IlOffset>,
}

/// What is at a place in an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NativeCode<'a> {
    /// A method or one of its exception handlers.
    Method(CompiledMethod<'a>),
    /// The few instructions that have the runtime bind a call when it is first made.
    ImportThunk,
}

/// The precompiled code of an assembly or of a composite image, for x86_64.
#[derive(Debug)]
pub struct ReadyToRun {
    pe: Pe,
    version: u16,
    sections: Sections,
    functions: Bytes,
    metadata: Option<Metadata>,
    manifest: Option<Metadata>,
    entry_points: OnceLock<Vec<Option<MethodReference>>>,
}

struct Function {
    code: Range<u32>,
    unwind_info: Rva,
}

impl ReadyToRun {
    /// Reads the headers. `None` for a PE file with no precompiled code.
    pub fn parse(bytes: Bytes) -> Result<Option<Self>, AssemblyError> {
        let pe = Pe::parse(bytes)?;
        let Some((version, sections)) = Sections::of_image(&pe)? else {
            return Ok(None);
        };
        if pe.machine != LINUX_X86_64 {
            return Err(AssemblyError::Unsupported(
                "code compiled for another platform than linux-x64",
            ));
        }
        let composite = sections.get(header::COMPONENT_ASSEMBLIES).is_some();
        Ok(Some(Self {
            version,
            functions: sections.contents(&pe, header::RUNTIME_FUNCTIONS),
            metadata: (!composite).then(|| read_metadata(&pe)).transpose()?,
            manifest: Metadata::parse(&sections.contents(&pe, header::MANIFEST_METADATA)).ok(),
            entry_points: OnceLock::new(),
            sections,
            pe,
        }))
    }

    /// The address of a file offset. A process's mappings tell the offset.
    pub fn address_of(&self, offset: u64) -> Option<Rva> {
        self.pe.address_of(offset.try_into().ok()?)
    }

    /// The code of each method, exception handler and cold part, in rising order.
    pub fn functions(&self) -> impl Iterator<Item = Range<Rva>> {
        let functions = (0..self.count()).filter_map(|index| self.function(index));
        functions.map(|function| Rva(function.code.start)..Rva(function.code.end))
    }

    /// What is at `address`. The first call indexes the image.
    pub fn find(&self, address: Rva) -> Option<NativeCode<'_>> {
        if let Some(method) = self.method_at(address) {
            return Some(NativeCode::Method(method));
        }
        let thunks = self.sections.get(header::IMPORT_THUNKS)?;
        (address.0.checked_sub(thunks.start.0)? < thunks.size).then_some(NativeCode::ImportThunk)
    }

    /// How to find the caller, for ranges of file offsets in rising order. Prologs, epilogs and
    /// methods with no frame pointer are all covered; import thunks are not.
    pub fn unwind_rules(&self) -> impl Iterator<Item = (Range<u32>, FrameRule)> {
        let mut covered = 0;
        let functions = (0..self.count()).filter_map(move |index| {
            let function = self.function(index)?;
            let start = self
                .pe
                .offset_of(Rva(function.code.start))
                .filter(|&start| start >= covered)?;
            let code = self
                .pe
                .at(Rva(function.code.start))?
                .take(function.code.len())?;
            covered = start.checked_add(code.len() as u32)?;
            let rules = self.rules_of(&function, code)?.into_iter();
            Some(rules.map(move |(range, rule)| (start + range.start..start + range.end, rule)))
        });
        functions.flatten()
    }

    fn rules_of(&self, function: &Function, code: &[u8]) -> Option<unwind::Rules> {
        const CHAINED: u8 = 4 << 3;
        let mut info = self.pe.at(function.unwind_info)?;
        let cold = info.u8()? & CHAINED != 0;
        if cold {
            // No codes of its own, then a copy of the hot part's entry in the table.
            info.take(3 + 8)?;
            info = self.pe.at(Rva(info.u32()?))?;
            info.u8()?;
        }
        unwind::described(info, code, cold)
    }

    fn count(&self) -> usize {
        self.functions.len() / FUNCTION_SIZE
    }

    fn function(&self, index: usize) -> Option<Function> {
        let mut entry = Reader::at(&self.functions, index * FUNCTION_SIZE)?;
        Some(Function {
            code: entry.u32()?..entry.u32()?,
            unwind_info: Rva(entry.u32()?),
        })
    }

    fn method_at(&self, address: Rva) -> Option<CompiledMethod<'_>> {
        let index = last_up_to(&self.functions, FUNCTION_SIZE, address.0)?;
        self.function(index)
            .filter(|function| function.code.contains(&address.0))?;
        let methods = self
            .entry_points
            .get_or_init(|| entry_points::index(&self.pe, &self.sections, self.count()));
        let hot = self.hot_part_of(index);
        let mut before = (0..=hot.unwrap_or(index)).rev().take(MOST_HANDLERS);
        let (first, method) = before.find_map(|at| Some((at, (*methods.get(at)?)?)))?;
        let entry = Rva(self.function(first)?.code.start);
        let inside = address.0.checked_sub(entry.0).filter(|_| hot.is_none());
        if first != index
            && inside.is_some_and(|inside| self.is_handler(entry, inside) != Some(true))
        {
            return None;
        }
        Some(CompiledMethod {
            owner: self.owner(method)?,
            entry,
            il_offset: inside.and_then(|inside| self.il_offset(first, inside)),
        })
    }

    /// The map has pairs of a cold function and its hot one.
    fn hot_part_of(&self, index: usize) -> Option<usize> {
        let map = self.sections.contents(&self.pe, header::HOT_COLD_MAP);
        let pair = last_up_to(&map, 8, index as u32)?;
        Some(Reader::at(&map, 8 * pair + 4)?.u32()? as usize)
    }

    /// Keeps a function that could not be indexed from being taken for its neighbour's handler.
    fn is_handler(&self, method: Rva, inside: u32) -> Option<bool> {
        const CLAUSE_SIZE: usize = 24;
        const HANDLER_END: usize = 16;
        // Pairs of a method and its clauses, which end where those of the next pair start.
        let table = self.sections.contents(&self.pe, header::EXCEPTION_INFO);
        let mut pairs = Reader::at(&table, 8 * last_up_to(&table, 8, method.0)?)?;
        let (owner, start, _, end) = (pairs.u32()?, pairs.u32()?, pairs.u32()?, pairs.u32()?);
        let clauses = self
            .pe
            .at(Rva(start))?
            .take(end.checked_sub(start)? as usize)?;
        let mut ends = clauses
            .chunks_exact(CLAUSE_SIZE)
            .map(|clause| Reader(&clause[HANDLER_END..]).u32());
        Some(owner == method.0 && ends.any(|end| Some(inside) < end))
    }

    fn il_offset(&self, function: usize, inside: u32) -> Option<IlOffset> {
        let file = &*self.pe.bytes;
        let array = SparseArray::at(file, self.sections.offset(&self.pe, header::DEBUG_INFO)?)?;
        debug_info::il_offset(
            file,
            array.get(file, function as u32)?,
            self.version,
            inside,
        )
    }

    /// Modules are numbered: the image's own, its references, the manifest, and its references.
    fn owner(&self, MethodReference { module, token }: MethodReference) -> Option<Owner<'_>> {
        if module == 0 && self.metadata.is_none() {
            // In a composite image, only the methods of primitive types name no module.
            return (token.table() == METHOD_DEF)
                .then_some(Owner::Foreign(CORE_LIBRARY, MethodToken(token.0)));
        }
        let references = self
            .metadata
            .as_ref()
            .map_or(0, |own| own.tables.count(ASSEMBLY_REF));
        let (metadata, reference) = match module.checked_sub(references + 1) {
            None => (self.metadata.as_ref()?, module),
            Some(reference) => (self.manifest.as_ref()?, reference),
        };
        match (token.table(), reference) {
            (METHOD_DEF, _) if module == 0 => Some(Owner::Method(MethodToken(token.0))),
            (METHOD_DEF, _) => {
                let name = metadata
                    .tables
                    .text(Token::new(ASSEMBLY_REF, reference), 6)?;
                Some(Owner::Foreign(name, MethodToken(token.0)))
            }
            (_, 0) => {
                let type_name = metadata.full_name(metadata.member_type(token)?)?;
                Some(Owner::Named(type_name, metadata.member_name(token)?))
            }
            _ => None,
        }
    }
}

/// The last of the sorted entries of `size` bytes whose first word is at most `key`.
fn last_up_to(table: &[u8], size: usize, key: u32) -> Option<usize> {
    let (mut low, mut high) = (0, table.len() / size);
    while low < high {
        let middle = low.midpoint(high);
        if Reader::at(table, middle * size)?.u32()? <= key {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low.checked_sub(1)
}
