//! The symbolizer against llvm-symbolizer, on the example service.

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::process::Command;
use std::sync::Arc;

use awaitscope_symbolizer::{Binary, DebugSearch, HostFiles, SourceFrame, Symbolizer};
use object::{Object, ObjectSection, ObjectSymbol};

const ADDRESSES: u64 = 10_000;
/// How far a function of assembly without a size is taken to reach.
const UNSIZED: u64 = 4096;

/// For each address its frames, innermost first.
fn ask_llvm(addresses: &[u64]) -> Vec<Vec<SourceFrame>> {
    let mut input = tempfile::tempfile().unwrap();
    addresses
        .iter()
        .for_each(|address| writeln!(input, "{address:#x}").unwrap());
    input.rewind().unwrap();
    let mut llvm = Command::new("llvm-symbolizer-19");
    llvm.args([
        "--output-style=JSON",
        "--no-demangle",
        "--no-debuginfod",
        "--obj",
    ])
    .arg(awaitscope_tests::program("shop"));
    let answers = llvm
        .stdin(input)
        .output()
        .expect("run cargo xtask test")
        .stdout;
    let frame = |frame: &serde_json::Value| {
        let text = |key: &str| {
            frame[key]
                .as_str()
                .filter(|text| !text.is_empty())
                .map(Into::into)
        };
        let line = frame["Line"]
            .as_u64()
            .filter(|&line| line != 0)
            .map(|line| line as u32);
        SourceFrame {
            symbol: text("FunctionName"),
            file: text("FileName"),
            line,
        }
    };
    let frames = |line: &str| {
        let answer: serde_json::Value = serde_json::from_str(line).unwrap();
        let frames = answer["Symbol"].as_array().unwrap().iter().map(frame);
        frames
            .filter(|frame| *frame != SourceFrame::default())
            .collect()
    };
    String::from_utf8(answers)
        .unwrap()
        .lines()
        .map(frames)
        .collect()
}

/// Why the two differ, if the reason is a known one.
fn explain(
    ours: &[SourceFrame],
    theirs: &[SourceFrame],
    elf: &object::File<'_>,
    address: u64,
) -> Option<&'static str> {
    if ours == theirs {
        return Some("equal");
    }
    let ((our_root, our_inlined), (their_root, their_inlined)) =
        (ours.split_last()?, theirs.split_last()?);
    if our_inlined != their_inlined || our_root.line != their_root.line {
        return None;
    }
    let holds_address = |name: &Option<Arc<str>>| {
        let range = |symbol: &object::Symbol<'_, '_>| {
            symbol.address()
                ..symbol.address()
                    + if symbol.size() == 0 {
                        UNSIZED
                    } else {
                        symbol.size()
                    }
        };
        let here = elf
            .symbols()
            .filter(|symbol| range(symbol).contains(&address));
        here.filter_map(|symbol| symbol.name().ok())
            .any(|symbol| name.as_deref().is_some_and(|name| symbol.starts_with(name)))
    };
    if our_root.symbol == their_root.symbol {
        (our_root.file.is_none() && our_root.line.is_none())
            .then_some("no DWARF: llvm gives the name of the object file")
    } else if our_root.file != their_root.file || !holds_address(&their_root.symbol) {
        None
    } else if their_root
        .symbol
        .as_ref()?
        .starts_with(our_root.symbol.as_deref()?)
    {
        Some("the same name: llvm keeps the suffix that the optimizer gave the symbol")
    } else {
        holds_address(&our_root.symbol)
            .then_some("equal functions were merged: llvm picks another of their names")
    }
}

#[test]
fn names_inlining_and_lines_agree() {
    let path = &awaitscope_tests::program("shop");
    let bytes = std::fs::read(path).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let text = elf.section_by_name(".text").unwrap();
    let addresses: Vec<_> = (0..ADDRESSES)
        .map(|n| text.address() + n * text.size() / ADDRESSES)
        .collect();
    let binary = Arc::new(Binary::from_bytes(bytes.clone()).unwrap());
    let search = DebugSearch::default();
    let symbolizer = Symbolizer::new(Arc::clone(&binary), path, Arc::new(HostFiles), &search);

    let answers = ask_llvm(&addresses);
    assert_eq!(answers.len(), addresses.len());
    assert!(
        answers.iter().filter(|frames| frames.len() > 1).count() > 500,
        "too little is inlined"
    );
    let mut outcomes = BTreeMap::new();
    for (&address, theirs) in addresses.iter().zip(&answers) {
        let ours = symbolizer.frames(binary.offset_of(address).unwrap());
        let outcome = explain(&ours, theirs, &elf, address);
        if outcome.is_none() {
            println!("{address:#x}\n  ours   {ours:?}\n  theirs {theirs:?}");
        }
        *outcomes.entry(outcome).or_insert(0) += 1;
    }
    println!("{outcomes:#?}");
    assert_eq!(outcomes.get(&None), None);
}
