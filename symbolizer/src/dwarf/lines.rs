//! Lines without a table of rows: the line program is run once, to note some places at which it
//! can be resumed, and a lookup runs the few instructions after one of them.
//!
//! gimli's interpreter can resume only at a sequence, which may be a whole unit's code.

use gimli::{LineEncoding, LineProgramHeader, Range, Reader as _};

use super::ranges::{Ranges, RangesBuilder};
use super::sections::Reader;
use crate::resident::{self, Scan};

/// Of the program, between two places. A row takes about five bytes.
const BYTES_BETWEEN_PLACES: u32 = 128;

/// The registers after a row, but for its address.
#[derive(Clone, Copy)]
pub(super) struct Row {
    /// Of the next instruction.
    position: u32,
    pub file: u32,
    pub line: u32,
}

#[derive(Clone, Copy)]
struct Program<'a> {
    instructions: Reader<'a>,
    argument_counts: &'a [u8],
    encoding: LineEncoding,
}

/// Those of one unit.
pub(super) struct Lines<'a> {
    program: Program<'a>,
    places: Ranges<Row>,
}

impl<'a> Lines<'a> {
    /// A damaged program gives the lines before the damage.
    pub fn index(header: &LineProgramHeader<Reader<'a>>) -> Self {
        let mut places = RangesBuilder::new();
        let program = Program::of(header);
        program.for_each_stretch(|range, row| places.add(range, row));
        let places = places.build();
        Self { program, places }
    }

    /// The code that has lines.
    pub fn for_each_range(header: &LineProgramHeader<Reader<'a>>, mut visit: impl FnMut(Range)) {
        Program::of(header).for_each_stretch(|range, _| visit(range));
    }

    pub fn bytes(&self) -> usize {
        self.places.bytes()
    }

    pub fn find(&self, wanted: u64) -> Option<Row> {
        let (address, &(mut found)) = self.places.find(wanted).next()?;
        resident::note(resident::ONE_READ);
        let mut machine = Machine::at(&self.program, address, found);
        while machine.next_row() == Ok(Step::Row) && machine.address <= wanted {
            found = machine.row;
        }
        Some(found)
    }
}

impl<'a> Program<'a> {
    fn of(header: &LineProgramHeader<Reader<'a>>) -> Self {
        let mut instructions = header.raw_program_buf();
        // Positions have 32 bits.
        let _ = instructions.truncate(u32::MAX as usize);
        Self {
            instructions,
            argument_counts: header.standard_opcode_lengths().slice(),
            encoding: header.line_encoding(),
        }
    }

    /// Cuts the code into stretches, and gives each with its first row.
    fn for_each_stretch(&self, mut visit: impl FnMut(Range, Row)) {
        let (mut position, mut scan) = (0, Scan::default());
        loop {
            let (file, line) = (1, 1);
            let start = Row {
                position,
                file,
                line,
            };
            let mut machine = Machine::at(self, 0, start);
            let (mut open, mut is_discarded) = (None::<(u64, Row)>, false);
            loop {
                let Ok(step) = machine.next_row() else { return };
                let (end, row) = (machine.address, machine.row);
                let Some((begin, first)) = open else {
                    // Linkers move the code that they discard to address 0, or to the last ones.
                    is_discarded = end == 0 || end >= u64::MAX - 1;
                    open = Some((end, row));
                    match step {
                        Step::Row => continue,
                        Step::End => break,
                    }
                };
                if step == Step::End
                    || row.position - first.position >= BYTES_BETWEEN_PLACES && end > begin
                {
                    if !is_discarded {
                        visit(Range { begin, end }, first);
                    }
                    open = Some((end, row));
                    scan.reach(row.position as usize);
                }
                if step == Step::End {
                    break;
                }
            }
            position = machine.row.position;
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Row,
    /// Of a sequence.
    End,
}

struct Machine<'p, 'a> {
    program: &'p Program<'a>,
    rest: Reader<'a>,
    address: u64,
    row: Row,
}

impl<'p, 'a> Machine<'p, 'a> {
    fn at(program: &'p Program<'a>, address: u64, row: Row) -> Self {
        Self {
            rest: program.instructions.range_from(row.position as usize..),
            program,
            address,
            row,
        }
    }

    #[inline]
    fn next_row(&mut self) -> gimli::Result<Step> {
        let step = self.run()?;
        self.row.position = (self.program.instructions.len() - self.rest.len()) as u32;
        Ok(step)
    }

    #[inline]
    fn run(&mut self) -> gimli::Result<Step> {
        let Program {
            argument_counts,
            encoding,
            ..
        } = self.program;
        // gimli has refused a header with a range of 0, or with more than 254 counts.
        let first_special = argument_counts.len() as u8 + 1;
        loop {
            let opcode = self.rest.read_u8()?;
            if let Some(special) = opcode.checked_sub(first_special) {
                self.advance((special / encoding.line_range).into());
                let lines =
                    i32::from(encoding.line_base) + i32::from(special % encoding.line_range);
                self.row.line = self.row.line.wrapping_add_signed(lines);
                return Ok(Step::Row);
            }
            match gimli::DwLns(opcode) {
                gimli::DwLns(0) => {
                    let length = self.rest.read_uleb128()? as usize;
                    let mut extended = self.rest.split(length)?;
                    match gimli::DwLne(extended.read_u8()?) {
                        gimli::DW_LNE_end_sequence => return Ok(Step::End),
                        gimli::DW_LNE_set_address => self.address = extended.read_u64()?,
                        _ => {}
                    }
                }
                gimli::DW_LNS_copy => return Ok(Step::Row),
                gimli::DW_LNS_advance_pc => {
                    let instructions = self.rest.read_uleb128()?;
                    self.advance(instructions);
                }
                gimli::DW_LNS_advance_line => {
                    let lines = self.rest.read_sleb128()? as i32;
                    self.row.line = self.row.line.wrapping_add_signed(lines);
                }
                gimli::DW_LNS_set_file => self.row.file = self.rest.read_uleb128()? as u32,
                gimli::DW_LNS_const_add_pc => {
                    self.advance(((u8::MAX - first_special) / encoding.line_range).into());
                }
                gimli::DW_LNS_fixed_advance_pc => {
                    self.address = self.address.wrapping_add(self.rest.read_u16()?.into());
                }
                _ => {
                    for _ in 0..argument_counts[usize::from(opcode) - 1] {
                        self.rest.skip_leb128()?;
                    }
                }
            }
        }
    }

    fn advance(&mut self, instructions: u64) {
        let length = self.program.encoding.minimum_instruction_length;
        self.address = (self.address).wrapping_add(instructions.wrapping_mul(length.into()));
    }
}
