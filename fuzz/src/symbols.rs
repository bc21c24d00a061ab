//! Names from an ELF file: DWARF, symbol tables and the PLT; and the demangling of any text.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use awaitscope_symbolizer::{
    Binary, DebugSearch, FileOffset, Files, FunctionName, Symbolizer, file_from_memory,
};

use crate::{Target, elf};

/// Finds frames, or a name that demangles.
pub const TARGET: Target = Target { check, seeds };

const PLACES: usize = 128;

struct NoFiles;

impl Files for NoFiles {
    fn open(&self, _: &Path) -> Vec<File> {
        Vec::new()
    }
}

fn check(bytes: &[u8]) -> usize {
    if !bytes.starts_with(b"\x7fELF") {
        let symbol = String::from_utf8_lossy(bytes);
        return usize::from(FunctionName::demangle(&symbol).text != symbol);
    }
    // Each segment lies where it does in the file, and zeros follow.
    file_from_memory(0, 0, |address, buffer| {
        let rest = bytes
            .get(address as usize..)
            .filter(|_| buffer.len() < 1 << 16)?;
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Some(())
    });
    let Ok(binary) = Binary::from_bytes(bytes.to_vec()).map(Arc::new) else {
        return 0;
    };
    binary.debug_id();
    let offsets = (0..bytes.len() as u64).step_by(12).map(FileOffset);
    let code = offsets.filter(|&offset| binary.address_of(offset).is_some());
    let places: Vec<_> = code.take(PLACES).collect();
    let search = DebugSearch::default();
    let symbolizer = Symbolizer::new(binary, "/app".as_ref(), Arc::new(NoFiles), &search);
    let frames: Vec<_> = places.iter().map(|&at| symbolizer.frames(at)).collect();
    symbolizer.drop_cache();
    for (&at, frames) in places.iter().zip(&frames).rev().step_by(8) {
        assert_eq!(
            symbolizer.frames(at),
            *frames,
            "the cache changes an answer"
        );
        symbolizer.starts_function(at);
        for symbol in frames.iter().filter_map(|frame| frame.symbol.as_ref()) {
            FunctionName::demangle(symbol);
        }
    }
    symbolizer.survey();
    frames.iter().map(Vec::len).sum()
}

fn seeds() -> Vec<Vec<u8>> {
    const CPP: &str = "echo 'namespace shop { int g(int); template <class T> struct Cart { \
        T taxed(T v) { return g(v) + g(v + 1); } T total(T v); }; \
        template <class T> T Cart<T>::total(T v) { return taxed(v) * taxed(g(v)); } \
        template struct Cart<int>; }' > small.cpp;";
    const RUST: &str = "echo '#![no_std] pub mod shop { #[inline(always)] fn taxed(g: fn()) { g(); g() } \
        #[inline(never)] pub fn total(g: fn()) { taxed(g); taxed(g) } }' > small.rs; \
        rustc -O --crate-type lib --emit obj small.rs";
    let host = std::env::consts::ARCH;
    let files = [
        (
            "x86_64",
            format!("{CPP} $LINK -O2 -gdwarf-5 -ffunction-sections small.cpp calls.c"),
        ),
        (
            "aarch64",
            format!("{CPP} $LINK -O2 -gdwarf-4 -gdwarf-aranges small.cpp calls.c"),
        ),
        (
            "x86_64",
            format!("{CPP} $LINK -O2 -g -gsplit-dwarf small.cpp"),
        ),
        ("x86_64", format!("{CPP} $LINK -O2 -g -gz small.cpp")),
        (
            "x86_64",
            "$LINK -O2 calls.c; llvm-objcopy-19 --strip-sections out".into(),
        ),
        (
            host,
            format!("{CPP} g++ -O2 -g -fPIC -c small.cpp; $LINK small.o"),
        ),
        (host, format!("{RUST} -g; $LINK small.o")),
        (
            host,
            format!("{RUST} -Cdebuginfo=line-tables-only; $LINK small.o"),
        ),
    ];
    let names = [
        "_ZNK4shop4CartISt6vectorIiSaIiEEE5totalERKS3_PFviE.cold",
        "_Z1fI1A1BIS0_S0_ES1_IS2_S2_ES1_IS3_S3_EXadL_Z1gISaISaIiEEEvvEEEvv",
        "_ZZN4shop5serveEvENKUlT_E_clIiEEDaS0_.actor",
        "_ZN46_$LT$shop..Cart$u20$as$u20$core..ops..Drop$GT$4drop28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE",
        "_RNCNvXs_NtCs1234_4shop4cartINtB6_4CartmENtNtCs5678_4core3fmt5Debug3fmt0B8_",
    ];
    let files = files
        .iter()
        .map(|(machine, script)| elf::built(machine, script));
    files.chain(names.map(Vec::from)).collect()
}
