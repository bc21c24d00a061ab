//! Finds and reads a binary's call frame information.

use awaitscope_proc::memory;
use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, UnwindContext, UnwindOffset, UnwindSection, Vendor,
};
use object::elf::PT_GNU_EH_FRAME;
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection, ObjectSegment};

use super::{Builder, Cfa, Machine, Register, Rule, Saved, UnwindTable, cfi_row};
use crate::Binary;
use crate::binary::Elf;

pub(super) type Reader<'a> = EndianSlice<'a, LittleEndian>;
type Function<'a> = FrameDescriptionEntry<Reader<'a>>;

/// A compressed section can claim any size.
const MOST_DEBUG_FRAME_BYTES: u64 = 256 << 20;
/// Times the size of its file. A real one unpacks to less than that file.
const MOST_DEBUG_FRAME_GROWTH: u64 = 8;
/// A real one has about 30. It is read again for each function that names it.
const MOST_CIE_BYTES: u64 = 512;

/// With the layout of a binary's code, all that its rules from `.eh_frame` depend on.
#[derive(Clone, Copy)]
pub(super) struct EhFrameSource<'a> {
    pub machine: Machine,
    pub address: u64,
    pub bytes: &'a [u8],
}

impl<'a> EhFrameSource<'a> {
    /// It is empty if the binary has none.
    pub fn of(elf: &Elf<'a>, machine: Machine) -> Self {
        let found = match elf.section_by_name(".eh_frame") {
            Some(section) => section.data().ok().map(|bytes| (section.address(), bytes)),
            None => as_the_loader_finds_it(elf),
        };
        let (address, bytes) = found.unwrap_or_default();
        Self {
            machine,
            address,
            bytes,
        }
    }

    pub fn compile(self, binary: &Binary) -> Builder {
        let mut section = EhFrame::new(self.bytes, LittleEndian);
        section.set_vendor(vendor(self.machine));
        let frames = Frames {
            section,
            bytes: self.bytes,
            bases: BaseAddresses::default().set_eh_frame(self.address),
            machine: self.machine,
        };
        frames.rules(binary)
    }
}

/// The rules of `.debug_frame`, which `-g` writes where there is no `.eh_frame`.
pub(super) fn debug_frame(binary: &Binary, elf: &Elf<'_>, machine: Machine) -> Option<UnwindTable> {
    let data = elf.section_by_name(".debug_frame")?.compressed_data().ok();
    let most = MOST_DEBUG_FRAME_BYTES.min(MOST_DEBUG_FRAME_GROWTH * binary.bytes().len() as u64);
    let data = data.filter(|it| it.uncompressed_size <= most.min(memory::share(8) as u64))?;
    let bytes = data.decompress().ok()?;
    let mut section = DebugFrame::new(&bytes, LittleEndian);
    section.set_address_size(8);
    section.set_vendor(vendor(machine));
    let frames = Frames {
        section,
        bytes: &bytes,
        bases: BaseAddresses::default(),
        machine,
    };
    Some(frames.rules(binary).table)
}

/// aarch64 has an instruction of its own, which says that the return address is signed.
fn vendor(machine: Machine) -> Vendor {
    match machine {
        Machine::X86_64 => Vendor::Default,
        Machine::Aarch64 => Vendor::AArch64,
    }
}

struct Frames<'a, Section> {
    section: Section,
    bytes: &'a [u8],
    bases: BaseAddresses,
    machine: Machine,
}

impl<'a, Section: UnwindSection<Reader<'a>>> Frames<'a, Section> {
    fn rules(&self, binary: &Binary) -> Builder {
        let (mut builder, mut context) = (Builder::new(), UnwindContext::new());
        // A function that the linker dropped is left at address 0.
        for function in self.entries().filter(|it| it.initial_address() != 0) {
            self.add_function(binary, &function, &mut context, &mut builder);
        }
        builder.finish();
        builder
    }

    fn entries(&self) -> impl Iterator<Item = Function<'a>> {
        let mut entries = self.section.entries(&self.bases);
        std::iter::from_fn(move || entries.next().ok()?).filter_map(|entry| match entry {
            CieOrFde::Fde(partial) => {
                let length = self.length_at(UnwindOffset::into(partial.cie_offset()))?;
                (length <= MOST_CIE_BYTES).then(|| partial.parse(Section::cie_from_offset).ok())?
            }
            CieOrFde::Cie(_) => None,
        })
    }

    /// Of the entry at `offset`.
    fn length_at(&self, offset: usize) -> Option<u64> {
        let (short, rest) = self.bytes.get(offset..)?.split_first_chunk()?;
        Some(match u32::from_le_bytes(*short) {
            u32::MAX => u64::from_le_bytes(*rest.first_chunk()?),
            short => short.into(),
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
                // glibc's lazy binding on aarch64 is entered with its return address on the stack,
                // and says so only after its first instruction.
                if covered - start == 4 && is_above_frame(rule) {
                    builder.replace_last(rule);
                }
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

fn is_above_frame(rule: Rule) -> bool {
    matches!(
        rule,
        Rule::Frame {
            cfa: Cfa::Offset(Register(31), 0),
            return_address: Saved::AtCfa(0..),
            ..
        }
    )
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
