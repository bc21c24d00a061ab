//! How to step out of the frame at an address, by the loaded `.eh_frame`.

use awaitscope_protocol::TRAMPOLINES;
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext,
    UnwindSection, UnwindTableRow,
};

use super::loader::LoadedObject;
use super::{arch, trampolines};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Frame(FrameRule),
    /// The thread started here.
    Root,
    Trampoline,
    /// A trampoline of another copy of the SDK, which alone knows who stands above it.
    OtherTrampoline,
    Unknown,
}

/// `cfa = (frame pointer or stack pointer) + cfa_offset`, which is the caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameRule {
    pub from_fp: bool,
    pub cfa_offset: u64,
    /// Where the return address is saved.
    pub return_below_cfa: u64,
    /// Where the caller's frame pointer is saved, or 0 if it is still in the register.
    pub fp_below_cfa: u64,
}

impl Rule {
    /// The rule at `address`, which is in `object`.
    pub fn read(object: &LoadedObject<'_>, address: u64) -> Self {
        if trampolines::table().slot_of(address).is_some() {
            return Self::Trampoline;
        }
        Self::from_tables(object, address).unwrap_or(Self::Unknown)
    }

    fn from_tables(object: &LoadedObject<'_>, address: u64) -> Option<Self> {
        let index_address = object.unwind_index()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_address);
        let index = EhFrameHdr::new(object.bytes_from(index_address)?, NativeEndian);
        let index = index.parse(&bases, 8).ok()?;
        let frames_address = index.eh_frame_ptr().direct().ok()?;
        let bases = bases.set_eh_frame(frames_address);
        let mut frames = EhFrame::new(object.bytes_from(frames_address)?, NativeEndian);
        frames.set_vendor(arch::VENDOR);
        let function = index
            .table()?
            .fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset)
            .ok()?;
        if function.len() == arch::TRAMPOLINE_BYTES as u64
            && let Some(code) = object.bytes_from(function.initial_address())
            && (0..TRAMPOLINES as u8).any(|slot| code.starts_with(&arch::trampoline_code(slot)))
        {
            return Some(Self::OtherTrampoline);
        }
        let mut context = UnwindContext::new();
        let row = function.unwind_info_for_address(&frames, &bases, &mut context, address);
        Self::from_row(row.ok()?)
    }

    fn from_row(row: &UnwindTableRow<usize>) -> Option<Self> {
        let below_cfa = |rule| match rule {
            RegisterRule::Offset(offset @ ..0) => Some(offset.unsigned_abs()),
            _ => None,
        };
        // Each frame of a walk is past its prologue, so no return address is still in a register.
        let return_below_cfa = match row.register(arch::RETURN_ADDRESS)? {
            RegisterRule::Undefined => return Some(Self::Root),
            saved => below_cfa(saved)?,
        };
        let fp_below_cfa = match row.register(arch::FRAME_POINTER) {
            None | Some(RegisterRule::SameValue) => 0,
            Some(saved) => below_cfa(saved)?,
        };
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
            return None;
        };
        [arch::STACK_POINTER, arch::FRAME_POINTER]
            .contains(&register)
            .then_some(Self::Frame(FrameRule {
                from_fp: register == arch::FRAME_POINTER,
                cfa_offset: offset.try_into().ok()?,
                return_below_cfa,
                fp_below_cfa,
            }))
    }
}
