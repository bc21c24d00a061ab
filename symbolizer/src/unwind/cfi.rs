//! Finds and reads a binary's call frame information.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    UnwindContext, UnwindSection, Vendor,
};
use object::elf::PT_GNU_EH_FRAME;
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection, ObjectSegment};

use super::{Builder, Machine, Rule, cfi_row};
use crate::Binary;
use crate::binary::Elf;

pub(super) type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Section<'a> = EhFrame<Reader<'a>>;
type Function<'a> = FrameDescriptionEntry<Reader<'a>>;

pub(super) struct Frames<'a> {
    section: Section<'a>,
    bases: BaseAddresses,
    machine: Machine,
}

impl<'a> Frames<'a> {
    pub fn of(elf: &Elf<'a>, machine: Machine) -> Option<Self> {
        let (address, bytes) = match elf.section_by_name(".eh_frame") {
            Some(section) => (section.address(), section.data().ok()?),
            None => as_the_loader_finds_it(elf)?,
        };
        let mut section = EhFrame::new(bytes, LittleEndian);
        if machine == Machine::Aarch64 {
            // It has an instruction of its own, which says that the return address is signed.
            section.set_vendor(Vendor::AArch64);
        }
        let bases = BaseAddresses::default().set_eh_frame(address);
        Some(Self {
            section,
            bases,
            machine,
        })
    }

    /// The addresses of each function that it describes.
    pub fn functions(&self) -> Vec<Range<u64>> {
        let range = |function: Function<'_>| function.initial_address()..function.end_address();
        self.entries().map(range).collect()
    }

    pub fn add_rules(&self, binary: &Binary, builder: &mut Builder) {
        let mut context = UnwindContext::new();
        for function in self.entries() {
            self.add_function(binary, &function, &mut context, builder);
        }
    }

    fn entries(&self) -> impl Iterator<Item = Function<'a>> {
        let mut entries = self.section.entries(&self.bases);
        std::iter::from_fn(move || entries.next().ok()?).filter_map(|entry| match entry {
            CieOrFde::Fde(partial) => partial.parse(EhFrame::cie_from_offset).ok(),
            CieOrFde::Cie(_) => None,
        })
    }

    fn add_function(
        &self,
        binary: &Binary,
        function: &Function<'a>,
        context: &mut UnwindContext<usize>,
        builder: &mut Builder,
    ) -> Option<()> {
        let start = u32::try_from(binary.offset_of(function.initial_address())?.0).ok()?;
        let end = start.checked_add(function.len().try_into().ok()?)?;
        let offset_of = |address: u64| {
            let within = address.saturating_sub(function.initial_address());
            start + within.min(function.len()) as u32
        };
        let returns_by = function.cie().return_address_register();
        let mut covered = start;
        let mut rows = function.rows(&self.section, &self.bases, context).ok()?;
        while let Ok(Some(row)) = rows.next_row() {
            if offset_of(row.end_address()) > covered {
                let rule = if function.is_signal_trampoline() {
                    Rule::Signal
                } else {
                    cfi_row::rule(row, returns_by, &self.section, self.machine)
                };
                builder.push(covered, rule);
                covered = offset_of(row.end_address());
            }
        }
        if covered < end {
            builder.push(covered, Rule::Unsupported);
        }
        builder.push(end, Rule::Missing);
        Some(())
    }
}

/// A file without section headers still points at its tables. They end with an empty entry.
fn as_the_loader_finds_it<'a>(elf: &Elf<'a>) -> Option<(u64, &'a [u8])> {
    let endian = elf.endian();
    let mut headers = elf.elf_program_headers().iter();
    let header = headers.find(|it| it.p_type(endian) == PT_GNU_EH_FRAME)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.p_vaddr(endian));
    let index = EhFrameHdr::new(header.data(endian, elf.data()).ok()?, LittleEndian);
    let address = index.parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()?;
    elf.segments().find_map(|segment| {
        let within = usize::try_from(address.checked_sub(segment.address())?).ok()?;
        let bytes = segment.data().ok()?.get(within..)?;
        (!bytes.is_empty()).then_some((address, bytes))
    })
}
