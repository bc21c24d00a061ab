//! ReadyToRun code, which .NET maps from an assembly or from a single-file bundle.

use awaitscope_dotnet::assembly::{Bundle, Bytes, CfaBase, FrameRule, ReadyToRun};
use awaitscope_symbolizer::unwind::{Cfa, Register, Rule, Saved, UnwindTable};

const RBP: Register = Register(6);
const RSP: Register = Register(7);

/// One image.
pub struct Precompiled {
    /// The whole file that it is in.
    pub file: Bytes,
    /// Where it starts there.
    pub start: u32,
    image: ReadyToRun,
}

impl Precompiled {
    pub fn of_assembly(file: Bytes) -> Option<Self> {
        let image = ReadyToRun::parse(file.clone()).ok()??;
        Some(Self {
            file,
            start: 0,
            image,
        })
    }

    /// The image at `offset` in an executable, if that is a bundle.
    pub fn in_bundle(file: Bytes, offset: u64) -> Option<Self> {
        let bundle = Bundle::parse(&file).ok()??;
        let part = bundle.file_at(offset)?;
        Some(Self {
            start: part.offset.try_into().ok()?,
            image: ReadyToRun::parse(part.contents().ok()?).ok()??,
            file,
        })
    }

    pub fn unwind_table(&self) -> UnwindTable {
        UnwindTable::from_ranges(self.image.unwind_rules().map_while(|(range, frame)| {
            let end = self.start.checked_add(range.end)?;
            Some((self.start + range.start..end, rule(frame)))
        }))
    }
}

fn rule(frame: FrameRule) -> Rule {
    let base = match frame.base {
        CfaBase::Rsp => RSP,
        CfaBase::Rbp => RBP,
    };
    let saved = |at: Option<i16>| at.map_or(Saved::Unchanged, |at| Saved::AtCfa(at.into()));
    Rule::Frame {
        cfa: Cfa::Offset(base, frame.offset),
        return_address: Saved::AtCfa(-8),
        frame_pointer: saved(frame.rbp),
        spare: saved(frame.rbx),
    }
}
