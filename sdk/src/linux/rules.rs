//! How to step out of the frame at an address: read once from the loaded `.eh_frame`, then cached.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext,
    UnwindSection, X86_64,
};

use super::trampolines;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Frame(FrameRule),
    /// The thread started here.
    Root,
    Trampoline,
    Unknown,
}

/// `cfa = (rbp or rsp) + cfa_offset`, and the return address is the word below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameRule {
    pub from_bp: bool,
    pub cfa_offset: u64,
    /// Where the caller's rbp is saved, or 0 if it is still in the register.
    pub bp_below_cfa: u64,
}

// A cache word is the address's high bits, then the packed rule. One word cannot be torn.
const SET_BITS: u32 = 12;
const KIND_BITS: u32 = 3;
const BP_BITS: u32 = 4;
const OFFSET_BITS: u32 = 18;
const RULE_BITS: u32 = KIND_BITS + BP_BITS + OFFSET_BITS;

static CACHE: [[AtomicU64; 2]; 1 << SET_BITS] =
    [const { [const { AtomicU64::new(0) }; 2] }; 1 << SET_BITS];

#[inline]
pub fn at(address: u64) -> Rule {
    let tag = address >> SET_BITS;
    let ways = &CACHE[(address ^ tag) as usize % CACHE.len()];
    for way in ways {
        let word = way.load(Relaxed);
        if word >> RULE_BITS == tag {
            return Rule::unpack(word);
        }
    }
    let packed = look_up(address).pack();
    if tag.leading_zeros() >= RULE_BITS {
        ways[1].store(ways[0].swap(tag << RULE_BITS | packed, Relaxed), Relaxed);
    }
    Rule::unpack(packed)
}

impl Rule {
    /// A rule that does not fit becomes `Unknown`.
    fn pack(self) -> u64 {
        let fits = |bytes: u64, bits: u32| bytes.is_multiple_of(8) && bytes / 8 < 1 << bits;
        match self {
            Self::Root => 1,
            Self::Trampoline => 2,
            Self::Frame(frame)
                if fits(frame.cfa_offset, OFFSET_BITS) && fits(frame.bp_below_cfa, BP_BITS) =>
            {
                let words = ((frame.cfa_offset / 8) << BP_BITS) | (frame.bp_below_cfa / 8);
                (words << KIND_BITS) | (3 + u64::from(frame.from_bp))
            }
            Self::Frame(_) | Self::Unknown => 0,
        }
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        let field = |shift: u32, bits: u32| (word >> shift) & ((1 << bits) - 1);
        match field(0, KIND_BITS) {
            0 => Self::Unknown,
            1 => Self::Root,
            2 => Self::Trampoline,
            kind => Self::Frame(FrameRule {
                from_bp: kind == 4,
                cfa_offset: field(KIND_BITS + BP_BITS, OFFSET_BITS) * 8,
                bp_below_cfa: field(KIND_BITS, BP_BITS) * 8,
            }),
        }
    }
}

#[cold]
fn look_up(address: u64) -> Rule {
    struct Search {
        address: u64,
        rule: Option<Rule>,
    }

    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and our `Search` back.
        let (info, search) = unsafe { (&*info, &mut *search.cast::<Search>()) };
        let object = LoadedObject(info);
        let found = object.segment_at(search.address).is_some();
        if found {
            search.rule = object.rule_at(search.address);
        }
        found.into()
    }

    if trampolines::table().slot_of(address).is_some() {
        return Rule::Trampoline;
    }
    let mut search = Search {
        address,
        rule: None,
    };
    // SAFETY: `visit` treats its argument as the `Search` that it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.rule.unwrap_or(Rule::Unknown)
}

/// An executable or library that the loader keeps mapped while it lends us this description.
struct LoadedObject<'a>(&'a libc::dl_phdr_info);

impl LoadedObject<'_> {
    fn headers(&self, kind: u32) -> impl Iterator<Item = (&libc::Elf64_Phdr, u64)> {
        // SAFETY: the loader gives the program headers and their number.
        let all = unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        let of_kind = all.iter().filter(move |header| header.p_type == kind);
        of_kind.map(|header| (header, self.0.dlpi_addr.wrapping_add(header.p_vaddr)))
    }

    fn segment_at(&self, address: u64) -> Option<(&libc::Elf64_Phdr, u64)> {
        let mut segments = self.headers(libc::PT_LOAD);
        segments.find(|(header, start)| address.wrapping_sub(*start) < header.p_memsz)
    }

    /// The bytes from `address` to the end of its segment. Sections have no size in memory.
    fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let (header, start) = self.segment_at(address)?;
        let length = (start + header.p_memsz - address) as usize;
        // SAFETY: the range is inside a readable segment of the object.
        (header.p_flags & libc::PF_R != 0)
            .then(|| unsafe { std::slice::from_raw_parts(address as *const u8, length) })
    }

    fn rule_at(&self, address: u64) -> Option<Rule> {
        let (_, index_address) = self.headers(libc::PT_GNU_EH_FRAME).next()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_address);
        let index = EhFrameHdr::new(self.bytes_from(index_address)?, NativeEndian);
        let index = index.parse(&bases, 8).ok()?;
        let frames_address = index.eh_frame_ptr().direct().ok()?;
        let bases = bases.set_eh_frame(frames_address);
        let frames = EhFrame::new(self.bytes_from(frames_address)?, NativeEndian);
        let mut context = UnwindContext::new();
        let row = index
            .table()?
            .unwind_info_for_address(
                &frames,
                &bases,
                &mut context,
                address,
                EhFrame::cie_from_offset,
            )
            .ok()?;
        match row.register(X86_64::RA)? {
            RegisterRule::Offset(-8) => {}
            RegisterRule::Undefined => return Some(Rule::Root),
            _ => return None,
        }
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
            return None;
        };
        let bp_below_cfa = match row.register(X86_64::RBP) {
            None | Some(RegisterRule::SameValue) => 0,
            Some(RegisterRule::Offset(offset)) if offset < 0 => offset.unsigned_abs(),
            Some(_) => return None,
        };
        [X86_64::RSP, X86_64::RBP]
            .contains(&register)
            .then_some(Rule::Frame(FrameRule {
                from_bp: register == X86_64::RBP,
                cfa_offset: offset.try_into().ok()?,
                bp_below_cfa,
            }))
    }
}
