//! Compares the rules that are inferred for a binary with those that its compiler wrote.

use std::fmt;

use awaitscope_symbolizer::Binary;
use awaitscope_symbolizer::unwind::{Cfa, Register, Rule, Saved, UnwindTable};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::{Architecture, Object, ObjectSection};

/// Counts of the instructions that the compiler's tables describe, without padding.
#[derive(Default)]
pub struct Score {
    pub instructions: usize,
    pub covered: usize,
    /// The address, the true rule and the inferred one.
    pub wrong: Vec<(u64, Rule, Rule)>,
    pub missing: Vec<u64>,
}

impl Score {
    /// `stripped` also hides all symbols, the exported ones too.
    pub fn of(bytes: &[u8], stripped: bool) -> Self {
        let elf = object::File::parse(bytes).unwrap();
        let truth = UnwindTable::compile(&Binary::from_bytes(bytes.to_vec()).unwrap());
        let described = described(&elf);
        let inferred = UnwindTable::compile(&without_tables(bytes, stripped));
        let text = elf.section_by_name(".text").unwrap();
        let origin = text.address() - text.file_range().unwrap().0;
        let mut score = Self::default();
        for function in described {
            let code = text.data_range(function.start, function.end - function.start);
            let code = code.unwrap().unwrap_or_default();
            for (at, is_call) in instructions(code, elf.architecture()) {
                let address = function.start + at as u64;
                let offset = (address - origin) as u32;
                let (truth, inferred) = (truth.rule_at(offset), inferred.rule_at(offset));
                score.instructions += 1;
                if matches!(inferred, Rule::Missing | Rule::Unsupported) {
                    score.missing.push(address);
                    continue;
                }
                score.covered += 1;
                if !agree(truth, inferred, is_call) {
                    score.wrong.push((address, truth, inferred));
                }
            }
        }
        score
    }

    pub fn covered_percent(&self) -> f64 {
        100.0 * self.covered as f64 / self.instructions as f64
    }

    pub fn wrong_percent(&self) -> f64 {
        100.0 * self.wrong.len() as f64 / self.instructions as f64
    }
}

impl fmt::Display for Score {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (covered, differ) = (self.covered_percent(), self.wrong_percent());
        let (all, count) = (self.instructions, self.wrong.len());
        write!(
            to,
            "{all} instructions, {covered:.2}% covered, {count} differ ({differ:.4}%)"
        )
    }
}

/// An empty first entry ends `.eh_frame`.
fn without_tables(bytes: &[u8], stripped: bool) -> Binary {
    let elf = object::File::parse(bytes).unwrap();
    let mut hidden = bytes.to_vec();
    let names = [".eh_frame", ".debug_frame", ".symtab", ".dynsym"];
    for name in &names[..if stripped { 4 } else { 2 }] {
        if let Some((start, size)) = elf.section_by_name(name).and_then(|it| it.file_range()) {
            hidden[start as usize..][..size as usize].fill(0);
        }
    }
    Binary::from_bytes(hidden).unwrap()
}

fn described(elf: &object::File<'_>) -> Vec<std::ops::Range<u64>> {
    use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};

    let section = elf.section_by_name(".eh_frame").unwrap();
    let frames = EhFrame::new(section.data().unwrap(), LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut entries, mut functions) = (frames.entries(&bases), Vec::new());
    while let Some(entry) = entries.next().unwrap() {
        if let CieOrFde::Fde(partial) = entry {
            let function = partial.parse(EhFrame::cie_from_offset).unwrap();
            functions.push(function.initial_address()..function.end_address());
        }
    }
    functions.sort_by_key(|function| function.start);
    functions
}

/// Where each instruction but padding starts, and whether it is a call.
pub fn instructions(code: &[u8], architecture: Architecture) -> Vec<(usize, bool)> {
    if architecture == Architecture::Aarch64 {
        let words = code.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it));
        let is_call = |word: u32| word >> 26 == 0x25 || word >> 10 == 0x35_8fc0;
        let is_padding = |word| matches!(word, 0 | 0xd503_201f) || word >> 21 == 0x6a1;
        let words = words.enumerate().filter(|it| !is_padding(it.1));
        return words.map(|(at, word)| (4 * at, is_call(word))).collect();
    }
    let (mut decoder, mut found) = (Decoder::new(64, code, DecoderOptions::NONE), Vec::new());
    while decoder.can_decode() {
        let at = decoder.position();
        let zeros = code[at..].iter().take_while(|&&byte| byte == 0).count();
        if zeros > 1 {
            decoder.set_position(at + zeros).unwrap();
            continue;
        }
        match decoder.decode().mnemonic() {
            Mnemonic::Nop | Mnemonic::Int3 => {}
            mnemonic => found.push((at, mnemonic == Mnemonic::Call)),
        }
    }
    found
}

/// Whether both rules find the same caller.
///
/// Between saving a register and changing it, and again after restoring it, a value is in two
/// places, and compilers tell of the move when it suits them. At a call, only one can be right.
fn agree(truth: Rule, inferred: Rule, is_call: bool) -> bool {
    let parts = |rule| match rule {
        Rule::Frame {
            cfa: Cfa::Offset(Register(base), offset),
            return_address,
            frame_pointer,
            spare,
        } => Some((base, offset, [return_address, frame_pointer, spare])),
        _ => None,
    };
    let (Some(truth), Some(inferred)) = (parts(truth), parts(inferred)) else {
        return truth == inferred;
    };
    // One may count from the stack pointer, and the other from a frame pointer at its saved value.
    let counts_from_record = |(base, offset, saved): (u8, i32, [Saved; 3])| {
        matches!(base, 6 | 29) && saved[1] == Saved::AtCfa(-offset)
    };
    let same_cfa = match truth.0 == inferred.0 {
        true => truth.1 == inferred.1,
        false => counts_from_record(truth) || counts_from_record(inferred),
    };
    let is_in_register =
        |saved| matches!(saved, Saved::Unchanged | Saved::InRegister(Register(30)));
    let same_place = |(truth, inferred): (Saved, Saved)| {
        truth == inferred || !is_call && is_in_register(truth) != is_in_register(inferred)
    };
    same_cfa && truth.2.into_iter().zip(inferred.2).all(same_place)
}
