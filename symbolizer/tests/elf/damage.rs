//! A target controls its files, so no content may cause a panic.

use awaitscope_symbolizer::FileOffset;

use crate::fixture::{CPP, Fixture};

/// Overwrites each part of `file` in turn, and names the PLT and the marked instruction.
fn name_with_damage(fixture: &Fixture, file: &str) {
    let whole = std::fs::read(fixture.path(file)).unwrap();
    let entry = fixture.binary().entry_point().unwrap().0;
    let mut named = 0;
    // The ELF header is left alone, so that the file is taken for one.
    for start in (64..whole.len() - 4).step_by(11) {
        let mut damaged = whole.clone();
        if damaged[start..start + 4] == [0; 4] && start % 2 == 1 {
            continue;
        }
        damaged[start..start + 4].fill(if start % 2 == 0 { 0xff } else { 0 });
        std::fs::write(fixture.path(file), damaged).unwrap();
        let symbolizer = fixture.symbolizer();
        for offset in (entry - 96..entry).step_by(16) {
            symbolizer.frames(FileOffset(offset));
        }
        named += usize::from(!symbolizer.frames(fixture.marked).is_empty());
        symbolizer.survey();
    }
    assert!(named > 50, "{file}");
}

#[test]
fn in_a_binary_without_section_headers() {
    let fixture = Fixture::build(&format!("{CPP} stock.cpp -rdynamic"));
    fixture.run("llvm-objcopy-19 --strip-sections cart");
    name_with_damage(&fixture, "cart");
}

#[test]
fn in_split_dwarf() {
    let fixture =
        Fixture::build("c++ -O2 -g -gdwarf-4 -gsplit-dwarf -c cart.cpp; c++ cart.o -o cart");
    fixture.run("dwp cart.dwo -o kept");
    name_with_damage(&fixture, "cart.dwo");
    fixture.run("rm cart.dwo; mv kept cart.dwp");
    name_with_damage(&fixture, "cart.dwp");
}
