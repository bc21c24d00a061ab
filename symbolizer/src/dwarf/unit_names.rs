//! The frames at the addresses of one unit.

use std::rc::Rc;
use std::sync::Arc;

use gimli::UnitRef;
use rustc_hash::FxHashMap;

use super::lines::Lines;
use super::ranges::Ranges;
use super::scopes::{self, Outline, RawScope, Scope};
use super::sections::Reader;
use super::texts::{Reach, Texts};
use super::units::{Unit, Units, bytes_of_table};
use crate::{SourceFrame, resident};

/// Compilers stop inlining long before.
const DEEPEST: usize = 512;

/// What takes a pass over the whole unit to learn. It is small, and is kept.
pub(super) struct Index<'a> {
    /// The file with the unit's entries, if the binary has only a skeleton.
    split: Option<Arc<gimli::Dwarf<Reader<'a>>>>,
    functions: Option<Ranges<usize>>,
    lines: Option<Lines<'a>>,
}

/// What can be read again at little cost.
pub(super) struct Details<'a> {
    unit: OpenUnit<'a>,
    /// By the offsets of their functions. That of a damaged one is empty.
    outlines: FxHashMap<usize, Outline>,
}

struct OpenUnit<'a> {
    /// It has the line program.
    own: Rc<Unit<'a>>,
    split: Option<Unit<'a>>,
    files: FxHashMap<u64, Option<Arc<str>>>,
}

/// What the units of a binary share.
pub(super) struct Shared<'s, 'a> {
    pub units: &'s Units<'a>,
    pub supplement: Option<&'s Units<'a>>,
    pub texts: &'s mut Texts,
    /// Those of all [`Details`].
    pub bytes: &'s mut usize,
}

impl<'a> Index<'a> {
    pub fn new(
        unit: &Unit<'a>,
        split: Option<gimli::Dwarf<Reader<'a>>>,
        units: &Units<'a>,
    ) -> Self {
        let opened = split.as_ref().and_then(|file| split_unit(file, unit));
        let entries = match split.as_ref().zip(opened.as_ref()) {
            Some((file, split)) => split.unit_ref(file),
            None => unit.unit_ref(&units.sections),
        };
        Self {
            functions: units.checked(scopes::functions(entries)),
            lines: (unit.line_program.as_ref()).map(|program| Lines::index(program.header())),
            split: split.map(Arc::new),
        }
    }

    pub fn bytes(&self) -> usize {
        self.functions.as_ref().map_or(0, Ranges::bytes)
            + self.lines.as_ref().map_or(0, Lines::bytes)
    }
}

impl<'a> Details<'a> {
    pub fn new(own: Rc<Unit<'a>>, index: &Index<'a>, bytes: &mut usize) -> Self {
        let split = (index.split.as_ref()).and_then(|file| split_unit(file, &own));
        let table = split.as_ref().map(|it| bytes_of_table(&it.abbreviations));
        *bytes += size_of::<Self>() + table.unwrap_or(0);
        let files = FxHashMap::default();
        Self {
            unit: OpenUnit { own, split, files },
            outlines: FxHashMap::default(),
        }
    }

    /// Innermost first. Empty if the unit has nothing at `address`.
    pub fn frames(
        &mut self,
        address: u64,
        index: &Index<'a>,
        shared: &mut Shared<'_, 'a>,
    ) -> Vec<SourceFrame> {
        let function = (index.functions.as_ref()).and_then(|it| it.first(address));
        let mut frames = function.map_or(Vec::new(), |&offset| {
            self.calls(offset, address, index, shared)
        });
        if let Some(row) = index.lines.as_ref().and_then(|lines| lines.find(address)) {
            let mut innermost = frames.pop().unwrap_or_default();
            innermost.file = self.unit.file(row.file.into(), shared);
            innermost.line = (row.line > 0).then_some(row.line);
            frames.push(innermost);
        }
        // An inlined call whose name is in a missing supplement.
        let mut depths = 0..;
        frames.retain(|frame| depths.next() == Some(0) || frame.symbol.is_some());
        frames.reverse();
        frames
    }

    /// The function at `offset`, and its calls that hold `address`. The last has no line yet.
    fn calls(
        &mut self,
        offset: usize,
        address: u64,
        index: &Index<'a>,
        shared: &mut Shared<'_, 'a>,
    ) -> Vec<SourceFrame> {
        let outline = self.outlines.entry(offset).or_insert_with(|| {
            let outline = scopes::outline(self.unit.entries(index, shared.units), offset);
            let outline = shared.units.checked(outline).unwrap_or_default();
            *shared.bytes += size_of_val(&*outline);
            outline
        });
        let mut frames: Vec<SourceFrame> = Vec::with_capacity(16);
        let mut next = (!outline.is_empty()).then_some(0);
        while let Some(at) = next.filter(|_| frames.len() < DEEPEST) {
            if outline[at].scope.is_none()
                && shared.units.may_hold(*shared.bytes + shared.texts.bytes)
            {
                outline[at].scope = self.unit.scope(outline, at, index, shared);
            }
            let Some(scope) = &outline[at].scope else {
                break;
            };
            if let Some(caller) = frames.last_mut() {
                (caller.file, caller.line) = (scope.call_file.clone(), scope.call_line);
            }
            frames.push(SourceFrame {
                symbol: scope.name.clone(),
                ..SourceFrame::default()
            });
            next = scope.calls.first(address).copied();
        }
        frames
    }
}

impl<'a> OpenUnit<'a> {
    fn entries<'u>(
        &'u self,
        index: &'u Index<'a>,
        units: &'u Units<'a>,
    ) -> UnitRef<'u, Reader<'a>> {
        match index.split.as_ref().zip(self.split.as_ref()) {
            Some((file, split)) => split.unit_ref(file),
            None => self.own.unit_ref(&units.sections),
        }
    }

    fn scope(
        &mut self,
        outline: &Outline,
        at: usize,
        index: &Index<'a>,
        shared: &mut Shared<'_, 'a>,
    ) -> Option<Box<Scope>> {
        resident::note(3 * resident::ONE_READ);
        let unit = self.entries(index, shared.units);
        let raw = shared.units.checked(RawScope::read(unit, outline, at))?;
        *shared.bytes += size_of::<Scope>() + raw.calls.bytes();
        let reach = Reach {
            own: self.split.is_none().then_some(shared.units),
            supplement: shared.supplement,
        };
        Some(Box::new(Scope {
            name: shared.texts.name(raw.naming, unit, reach),
            call_file: raw.call_file.and_then(|number| self.file(number, shared)),
            call_line: raw.call_line,
            calls: raw.calls,
        }))
    }

    fn file(&mut self, number: u64, shared: &mut Shared<'_, 'a>) -> Option<Arc<str>> {
        let unit = self.own.unit_ref(&shared.units.sections);
        let path = || shared.texts.path(unit, number);
        self.files.entry(number).or_insert_with(path).clone()
    }
}

fn split_unit<'a>(file: &gimli::Dwarf<Reader<'a>>, skeleton: &Unit<'a>) -> Option<Unit<'a>> {
    let mut unit = file.unit(file.units().next().ok()??).ok()?;
    unit.copy_relocated_attributes(skeleton);
    Some(unit)
}
