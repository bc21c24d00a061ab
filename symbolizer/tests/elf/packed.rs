//! Compressed sections and MiniDebugInfo.

use awaitscope_symbolizer::{FileOffset, NameSource, Problem};

use crate::fixture::{CPP, CPP_FRAMES, Fixture, NO_FRAMES};

#[test]
fn each_compression_gives_the_same_frames() {
    let fixture = Fixture::build(&format!("{CPP} stock.cpp; cp cart whole"));
    let (truth, size) = (fixture.all_frames(), fixture.bytes().len());
    for format in ["zlib", "zlib-gnu", "zstd"] {
        fixture.run(&format!(
            "objcopy --compress-debug-sections={format} whole cart"
        ));
        assert!(fixture.bytes().len() < size);
        fixture.assert_frames(&truth, format);
    }
}

#[test]
fn a_section_that_unpacks_to_far_more_than_its_file_is_refused() {
    let fixture = Fixture::build(&format!("{CPP}; head -c 20M /dev/zero > zeros"));
    fixture.run("objcopy --update-section .debug_info=zeros cart; objcopy --compress-debug-sections=zstd cart");
    assert_eq!(fixture.frames(), ["shop::Cart::total"]);
    assert_eq!(
        fixture.survey().problems,
        [Problem::Damaged("/cart".into())]
    );
}

#[test]
fn mini_debug_info_adds_to_the_dynamic_symbols() {
    let fixture = Fixture::build(&format!("{CPP} -Wl,--export-dynamic-symbol=main"));
    assert_eq!(fixture.frames(), CPP_FRAMES);
    fixture.run(
        "objcopy --only-keep-debug cart mini; objcopy -S --keep-symbol=_ZNK4shop4Cart5totalEi mini
         xz mini; strip cart; cp cart bare",
    );
    assert_eq!(fixture.survey().source, NameSource::DynamicSymbols);
    fixture.run("objcopy --add-section .gnu_debugdata=mini.xz bare cart");
    assert_eq!(fixture.frames(), ["shop::Cart::total"]);
    assert_eq!(fixture.survey().source, NameSource::MiniDebugInfo);
    let symbolizer = fixture.symbolizer();
    let mut frames = (0..fixture.marked.0).flat_map(|at| symbolizer.frames(FileOffset(at)));
    assert!(frames.any(|frame| frame.symbol.unwrap() == "main"));

    for damage in ["head -c 200 mini.xz", "head -c 20M /dev/zero | xz -0"] {
        fixture.run(&format!(
            "{damage} > bad; objcopy --add-section .gnu_debugdata=bad bare cart"
        ));
        assert_eq!(fixture.frames(), NO_FRAMES);
        assert_eq!(
            fixture.survey().problems,
            [Problem::Damaged("/cart".into())]
        );
    }
}
