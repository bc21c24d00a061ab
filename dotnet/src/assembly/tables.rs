//! The streams and tables of metadata, in an assembly or a portable PDB: ECMA-335 II.24.

use super::bytes::Reader;
use super::schema::{self, Column, Table};
use super::{AssemblyError, Bytes};

const SIGNATURE: &[u8] = b"BSJB";
const LAST_ROW: u32 = 0x00ff_ffff;
const WIDE_STRINGS: u8 = 0x01;
const WIDE_GUIDS: u8 = 0x02;
const WIDE_BLOBS: u8 = 0x04;
const EXTRA_WORD: u8 = 0x40;

/// A table and a row in it, counted from 1. Row 0 means none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Token(pub(super) u32);

impl Token {
    pub(super) fn new(table: Table, row: u32) -> Self {
        Self(u32::from(table) << 24 | row.min(LAST_ROW))
    }

    pub(super) fn table(self) -> Table {
        (self.0 >> 24) as u8
    }

    pub(super) fn row(self) -> u32 {
        self.0 & LAST_ROW
    }

    /// From an index into one of `tables`.
    pub(super) fn decode(value: u32, tables: &[Table]) -> Option<Self> {
        let bits = schema::tag_bits(tables);
        let table = tables.get((value & ((1 << bits) - 1)) as usize)?;
        Some(Self::new(*table, value >> bits))
    }
}

#[derive(Clone, Debug, Default)]
struct Layout {
    rows: u32,
    start: usize,
    /// Where each column starts in a row, and then the row's size.
    offsets: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Tables {
    rows: Bytes,
    strings: Bytes,
    blobs: Bytes,
    /// The `#Pdb` stream, which is empty in an assembly.
    pub(super) pdb: Bytes,
    layouts: Vec<Layout>,
}

impl Tables {
    pub(super) fn parse(bytes: &Bytes) -> Result<Self, AssemblyError> {
        let mut tables =
            Self::streams(bytes).ok_or(AssemblyError::Malformed("metadata streams"))?;
        tables.layouts =
            lay_out(&tables.rows).ok_or(AssemblyError::Malformed("metadata tables"))?;
        Ok(tables)
    }

    fn streams(bytes: &Bytes) -> Option<Self> {
        let mut header = Reader(bytes.strip_prefix(SIGNATURE)?);
        header.take(8)?;
        let version_size = header.u32()? as usize;
        header.take(version_size + 2)?;
        let [mut rows, mut strings, mut blobs, mut pdb] = [(); 4].map(|()| Bytes::empty());
        for _ in 0..header.u16()? {
            let stream = bytes.part(header.u32()? as usize, header.u32()? as usize)?;
            let name = header.c_string()?;
            header.take(3 - name.len() % 4)?;
            match name {
                "#~" | "#-" => rows = stream,
                "#Strings" => strings = stream,
                "#Blob" => blobs = stream,
                "#Pdb" => pdb = stream,
                _ => {}
            }
        }
        Some(Self {
            rows,
            strings,
            blobs,
            pdb,
            layouts: Vec::new(),
        })
    }

    pub(super) fn count(&self, table: Table) -> u32 {
        self.layouts
            .get(usize::from(table))
            .map_or(0, |layout| layout.rows)
    }

    /// A cell as it is stored.
    pub(super) fn cell(&self, row: Token, column: usize) -> Option<u32> {
        let layout = self.layouts.get(usize::from(row.table()))?;
        let index = row
            .row()
            .checked_sub(1)
            .filter(|&index| index < layout.rows)?;
        let (start, end) = (
            *layout.offsets.get(column)?,
            *layout.offsets.get(column + 1)?,
        );
        let offset = layout.start + index as usize * layout.offsets.last()? + start;
        Reader::at(&self.rows, offset)?.sized(end - start)
    }

    pub(super) fn text(&self, row: Token, column: usize) -> Option<&str> {
        /// The runtime's own limit is 1,023.
        const LONGEST_NAME: usize = 4096;
        let rest = self.strings.get(self.cell(row, column)? as usize..)?;
        Reader(&rest[..rest.len().min(LONGEST_NAME)]).c_string()
    }

    pub(super) fn blob(&self, row: Token, column: usize) -> Option<&[u8]> {
        self.blob_at(self.cell(row, column)?)
    }

    pub(super) fn blob_at(&self, index: u32) -> Option<&[u8]> {
        Reader::at(&self.blobs, index as usize)?.blob()
    }

    /// The row that a cell points at.
    pub(super) fn link(&self, row: Token, column: usize) -> Option<Token> {
        Token::decode(self.cell(row, column)?, targets(row.table(), column)?)
    }

    /// How many of the first rows have a cell under `limit`, in a table sorted by `column`.
    pub(super) fn rows_under(&self, table: Table, column: usize, limit: u32) -> u32 {
        let (mut low, mut high) = (0, self.count(table));
        while low < high {
            let middle = low.midpoint(high);
            match self.cell(Token::new(table, middle + 1), column) {
                Some(cell) if cell < limit => low = middle + 1,
                _ => high = middle,
            }
        }
        low
    }

    /// The rows that point at `target`, in a table sorted by `column`.
    pub(super) fn rows_linked_to(
        &self,
        table: Table,
        column: usize,
        target: Token,
    ) -> impl Iterator<Item = Token> {
        let tables = targets(table, column).unwrap_or_default();
        let tag = tables.iter().position(|&table| table == target.table());
        let key = tag.map(|tag| target.row() << schema::tag_bits(tables) | tag as u32);
        let [start, end] =
            [0, 1].map(|step| key.map_or(0, |key| self.rows_under(table, column, key + step)));
        (start..end).map(move |index| Token::new(table, index + 1))
    }
}

fn targets(table: Table, column: usize) -> Option<&'static [Table]> {
    match schema::columns(table)?.get(column)? {
        Column::Row(tables) => Some(tables),
        _ => None,
    }
}

fn lay_out(stream: &[u8]) -> Option<Vec<Layout>> {
    let mut header = Reader::at(stream, 6)?;
    let (flags, _, present, _) = (header.u8()?, header.u8()?, header.u64()?, header.u64()?);
    let mut counts = [0; 64];
    for table in (0..64).filter(|table| present >> table & 1 == 1) {
        counts[table] = header.u32().filter(|&rows| rows < LAST_ROW)?;
    }
    if flags & EXTRA_WORD != 0 {
        header.u32()?;
    }
    let wide = |column| match column {
        Column::U16 => false,
        Column::U32 => true,
        Column::Text => flags & WIDE_STRINGS != 0,
        Column::Guid => flags & WIDE_GUIDS != 0,
        Column::Blob => flags & WIDE_BLOBS != 0,
        Column::Row(tables) => {
            let limit = 1 << (16 - schema::tag_bits(tables));
            tables
                .iter()
                .any(|&table| counts[usize::from(table)] >= limit)
        }
    };

    let mut start = stream.len() - header.0.len();
    let mut layouts = Vec::new();
    for table in 0..=schema::METHOD_DEBUG_INFORMATION {
        let rows = counts[usize::from(table)];
        let (mut offsets, mut size) = (vec![0], 0);
        for &column in schema::columns(table).or((rows == 0).then_some(&[]))? {
            size += if wide(column) { 4 } else { 2 };
            offsets.push(size);
        }
        layouts.push(Layout {
            rows,
            start,
            offsets,
        });
        start += rows as usize * size;
    }
    (start <= stream.len()).then_some(layouts)
}
