//! Portable PDBs: from IL to files and lines.

use super::bytes::Reader;
use super::il::{Body, IlOffset};
use super::schema::{DOCUMENT, METHOD_DEBUG_INFORMATION};
use super::tables::{Tables, Token};
use super::{Assembly, AssemblyError, Bytes, MethodToken, PdbId};

const LONGEST_PATH: usize = 4096;

/// Where a statement starts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    /// As the compiler saw it.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
}

/// A line and a column.
type Place = (u32, u32);

/// From `offset` on, the IL is of this stretch of source, or of the compiler's own making.
#[derive(Clone, Copy, Debug)]
struct SequencePoint {
    offset: u32,
    document: u32,
    span: Option<(Place, Place)>,
}

/// A portable PDB.
#[derive(Clone, Debug)]
pub struct Pdb {
    tables: Tables,
    id: PdbId,
}

impl Pdb {
    /// Reads the headers only. [`Assembly::check_pdb`] tells whether it is the right one.
    pub fn parse(bytes: &Bytes) -> Result<Self, AssemblyError> {
        if bytes.starts_with(b"Microsoft C/C++ MSF") {
            return Err(AssemblyError::WindowsPdb);
        }
        let tables = Tables::parse(bytes)?;
        let mut stream = Reader(&tables.pdb);
        let (guid, stamp) = stream
            .array()
            .zip(stream.u32())
            .ok_or(AssemblyError::Malformed("PDB id"))?;
        let id = PdbId { guid, stamp };
        Ok(Self { tables, id })
    }

    /// The build that it is of.
    pub fn id(&self) -> PdbId {
        self.id
    }

    /// The statement that the IL at `offset` belongs to.
    ///
    /// Code that the compiler added counts as part of the statement before it, unless a `try`
    /// block or a handler starts or ends between them; then there is no line.
    pub fn line(
        &self,
        assembly: &Assembly,
        method: MethodToken,
        offset: IlOffset,
    ) -> Option<SourceLine> {
        let body = assembly
            .body(method)
            .filter(|body| (offset.0 as usize) < body.size())?;
        self.source(statement_at(
            &self.sequence_points(method)?,
            &body,
            offset.0,
        )?)
    }

    /// The statement with the await that has `state`; see [`Await`](super::Await).
    ///
    /// The await that ends `await using` or `await foreach` is on the line of those words.
    pub fn await_line(
        &self,
        assembly: &Assembly,
        method: MethodToken,
        state: i32,
    ) -> Option<SourceLine> {
        let mut awaits = assembly
            .awaits(method)
            .into_iter()
            .filter(|each| each.state == state);
        let (Some(found), None) = (awaits.next(), awaits.next()) else {
            return None;
        };
        let (body, points) = (assembly.body(method)?, self.sequence_points(method)?);
        let offset = found.offset.0;
        let statement = statement_at(&points, &body, offset).or_else(|| {
            // The disposal follows a `try` block, and that follows the statement that we want.
            let ended = body
                .clauses
                .iter()
                .filter(|clause| clause.handler.end <= offset);
            let clause = ended
                .max_by_key(|clause| clause.handler.end)
                .filter(|_| found.disposes)?;
            statement_at(&points, &body, clause.protected.start.checked_sub(1)?)
        });
        self.source(whole_statement(&points, statement?)?)
    }

    fn sequence_points(&self, method: MethodToken) -> Option<Vec<SequencePoint>> {
        let row = Token::new(METHOD_DEBUG_INFORMATION, method.checked()?.row());
        let mut blob = Reader(self.tables.blob(row, 1)?);
        let _locals = blob.compressed()?;
        let mut document = match self.tables.cell(row, 0)? {
            0 => blob.compressed()?,
            document => document,
        };
        let mut points = Vec::new();
        let (mut offset, mut last_start) = (0u32, None::<Place>);
        while !blob.0.is_empty() {
            let step = blob.compressed()?;
            if step == 0 && !points.is_empty() {
                document = blob.compressed()?;
                continue;
            }
            offset = offset.checked_add(step)?;
            let lines = blob.compressed()?;
            let columns = match lines {
                0 => blob.compressed()? as i32,
                _ => blob.compressed_signed()?,
            };
            let mut span = None;
            if (lines, columns) != (0, 0) {
                let start = match last_start {
                    None => (blob.compressed()?, blob.compressed()?),
                    Some((line, column)) => (
                        line.checked_add_signed(blob.compressed_signed()?)?,
                        column.checked_add_signed(blob.compressed_signed()?)?,
                    ),
                };
                let end = (
                    start.0.checked_add(lines)?,
                    start.1.checked_add_signed(columns)?,
                );
                (last_start, span) = (Some(start), Some((start, end)));
            }
            points.push(SequencePoint {
                offset,
                document,
                span,
            });
        }
        Some(points)
    }

    fn source(&self, point: SequencePoint) -> Option<SourceLine> {
        let mut name = Reader(self.tables.blob(Token::new(DOCUMENT, point.document), 0)?);
        let separator = name
            .take(1)
            .filter(|separator| *separator != [0])
            .unwrap_or_default();
        let (mut parts, mut size) = (Vec::new(), 0);
        while !name.0.is_empty() {
            let part = self.tables.blob_at(name.compressed()?)?;
            size += part.len() + 1;
            parts.push((size <= LONGEST_PATH).then_some(part)?);
        }
        Some(SourceLine {
            file: String::from_utf8_lossy(&parts.join(separator)).into_owned(),
            line: point.span?.0.0,
        })
    }
}

fn statement_at(points: &[SequencePoint], body: &Body<'_>, offset: u32) -> Option<SequencePoint> {
    let before = &points[..points.partition_point(|point| point.offset <= offset)];
    let statement = before.iter().rposition(|point| point.span.is_some())?;
    let between = before[statement].offset + 1..=offset;
    let mut borders = body.clauses.iter().flat_map(|clause| {
        let (protected, handler) = (&clause.protected, &clause.handler);
        [protected.start, protected.end, handler.start, handler.end]
    });
    let added = statement + 1 < before.len();
    (!added || !borders.any(|border| between.contains(&border))).then_some(before[statement])
}

/// The arms of a `switch` expression have points of their own, but an await in one is moved out
/// from under its point, and would seem to be in the arm before.
fn whole_statement(points: &[SequencePoint], part: SequencePoint) -> Option<SequencePoint> {
    let (start, end) = part.span?;
    let mut around = points
        .iter()
        .filter(|point| point.document == part.document);
    around
        .find(|point| {
            point
                .span
                .is_some_and(|span| span.0 <= start && end <= span.1)
        })
        .copied()
}
