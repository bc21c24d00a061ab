//! Binaries that have their own debug info.

use awaitscope_symbolizer::unwind::{Cfa, Rule, UnwindTable};
use awaitscope_symbolizer::{Binary, FileOffset, NameSource};
use object::{Object, ObjectSection};

use crate::fixture::{CPP, CPP_FRAMES, Fixture, NO_FRAMES};

#[test]
fn cpp_has_inlined_frames_and_lines_however_it_is_linked() {
    for flags in [
        "",
        "-no-pie",
        "-gdwarf-4",
        "-B/usr/lib/llvm-19/bin -fuse-ld=lld",
        "-fuse-ld=mold",
        "-static",
    ] {
        assert_eq!(
            Fixture::build(&format!("{CPP} {flags}")).frames(),
            CPP_FRAMES,
            "{flags}"
        );
    }
}

#[test]
fn both_rust_manglings_give_the_same_names() {
    for flags in ["", "-Csymbol-mangling-version=v0"] {
        let fixture = Fixture::build(&format!("rustc -O -g {flags} cart.rs"));
        assert_eq!(
            fixture.frames(),
            ["cart::taxed at inlined", "cart::Cart::total at call"]
        );
    }
}

#[test]
fn rust_with_line_tables_only_is_told_from_rust_with_names() {
    for (level, source) in [
        ("line-tables-only", NameSource::LineTables),
        ("limited", NameSource::Dwarf),
    ] {
        let fixture = Fixture::build(&format!("rustc -O -Cdebuginfo={level} cart.rs"));
        assert_eq!(fixture.survey().source, source);
    }
}

#[test]
fn without_dwarf_the_symbol_table_names_the_function() {
    let fixture = Fixture::build(CPP);
    fixture.run("strip --strip-debug cart");
    assert_eq!(fixture.frames(), ["shop::Cart::total"]);
    assert_eq!(fixture.survey().source, NameSource::SymbolTable);
    fixture.run("strip cart");
    assert_eq!(fixture.frames(), NO_FRAMES);
    assert_eq!(fixture.survey().source, NameSource::Nothing);
}

#[test]
fn unwind_rules_cover_the_entry_point_functions_and_the_plt() {
    for flags in ["", "-B/usr/lib/llvm-19/bin -fuse-ld=lld"] {
        let fixture = Fixture::build(&format!("{CPP} -fomit-frame-pointer {flags}"));
        let binary = fixture.binary();
        let table = UnwindTable::compile(&binary);
        let rule = |FileOffset(offset)| table.rule_at(offset as u32);
        assert_eq!(
            rule(FileOffset(binary.entry_point().unwrap().0 + 16)),
            Rule::Root
        );
        assert!(matches!(
            rule(fixture.marked),
            Rule::Frame {
                cfa: Cfa::Offset(_, 8),
                ..
            }
        ));
        assert_eq!(rule(FileOffset(0)), Rule::Missing);

        let bytes = fixture.bytes();
        let plt = object::File::parse(&*bytes)
            .unwrap()
            .section_by_name(".plt")
            .unwrap()
            .file_range()
            .unwrap();
        assert!(
            (plt.0..plt.0 + plt.1)
                .all(|offset| matches!(rule(FileOffset(offset)), Rule::Frame { .. }))
        );
    }
}

#[test]
fn damaged_files_give_errors_or_poor_answers_but_no_panic() {
    let fixture = Fixture::build(CPP);
    let whole = fixture.bytes();
    let mut opened = 0;
    for start in (0..whole.len() - 8).step_by(7) {
        let mut damaged = whole.clone();
        damaged[start..start + 4].fill(if start % 2 == 0 { 0xff } else { 0 });
        let Ok(binary) = Binary::from_bytes(damaged) else {
            continue;
        };
        UnwindTable::compile(&binary);
        fixture.symbolizer_of(binary).frames(fixture.marked);
        opened += 1;
    }
    assert!(opened > 1000);
    assert!(Binary::from_bytes(whole[..40].to_vec()).is_err());
}
