//! Compressed sections and MiniDebugInfo.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};

use awaitscope_symbolizer::{
    Binary, DebugSearch, FileOffset, HostFiles, NameSource, Problem, SectionCache, Symbolizer,
    resident,
};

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

/// Counts the files that it has had filled.
#[derive(Default)]
struct Cache(Mutex<usize>);

impl SectionCache for Cache {
    fn file(
        &self,
        _: &str,
        length: u64,
        fill: &mut dyn FnMut(&mut File) -> io::Result<()>,
    ) -> io::Result<File> {
        let mut file = tempfile::tempfile()?;
        fill(&mut file)?;
        assert_eq!(file.metadata()?.len(), length);
        *self.0.lock().unwrap() += 1;
        Ok(file)
    }
}

#[test]
fn frames_stay_the_same_from_unpacked_files_and_when_memory_is_given_back() {
    let fixture = Fixture::build(&format!(
        "{CPP} stock.cpp -include string -fno-eliminate-unused-debug-types; cp cart whole"
    ));
    let (plain, places) = (
        fixture.symbolizer_of(Binary::from_bytes(fixture.bytes()).unwrap()),
        0..fixture.marked.0 + 500,
    );
    let truth = Vec::from_iter(places.clone().map(|at| plain.frames(FileOffset(at))));
    assert!(truth.iter().any(|frames| frames.len() > 2) && plain.cached_bytes() > 0);
    for format in ["zlib", "zstd"] {
        fixture.run(&format!(
            "objcopy --compress-debug-sections={format} whole cart"
        ));
        let cache = Arc::new(Cache::default());
        let search = DebugSearch {
            unpacked: Some(cache.clone()),
            ..DebugSearch::default()
        };
        let (binary, path) = (fixture.binary().into(), fixture.path("cart"));
        let symbolizer = Symbolizer::new(binary, &path, Arc::new(HostFiles), &search);
        for (at, expected) in places.clone().zip(&truth).step_by(7) {
            assert_eq!(symbolizer.frames(FileOffset(at)), *expected, "{format}");
            symbolizer.drop_cache();
            resident::release();
            assert_eq!(symbolizer.cached_bytes(), 0);
        }
        assert!(*cache.0.lock().unwrap() > 0, "{format}");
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
    assert!(frames.any(|frame| frame.symbol.as_deref() == Some("main")));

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
