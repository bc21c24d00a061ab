//! PLT entries and symbol tables, of each linker and architecture.

use std::collections::BTreeSet;

use awaitscope_symbolizer::{FileOffset, FunctionName, NameSource, Symbolizer};
use object::{Object, ObjectSection};

use crate::fixture::{CPP, Fixture};

const LINKERS: [&str; 3] = ["bfd", "lld", "mold"];
/// A target, and flags that change its PLT.
const TARGETS: [(&str, &str); 5] = [
    ("x86_64", ""),
    ("x86_64", "-Wl,-z,now"),
    ("x86_64", "-fcf-protection"),
    ("aarch64", ""),
    ("aarch64", "-mbranch-protection=standard"),
];

/// Each library that `calls.c` makes, with the command that made it.
pub fn libraries() -> impl Iterator<Item = (Fixture, String)> {
    let each = TARGETS
        .into_iter()
        .flat_map(|target| LINKERS.map(|linker| (target, linker)));
    each.map(|((target, flags), linker)| {
        let linker = match linker {
            "bfd" => format!("/usr/bin/{target}-linux-gnu-ld.bfd"),
            "lld" => "/usr/bin/ld.lld-19".into(),
            _ => "/usr/bin/mold".into(),
        };
        let command = format!(
            "clang-19 --target={target}-linux-gnu --ld-path={linker} {flags} -fPIC -shared -nostdlib calls.c -o cart"
        );
        let fixture = Fixture::new();
        fixture.run(&command);
        (fixture, command)
    })
}

fn name_at(symbolizer: &Symbolizer, offset: u64) -> Option<String> {
    let symbol = symbolizer.frames(FileOffset(offset)).pop()?.symbol?;
    Some(FunctionName::demangle(&symbol).text)
}

/// Where each call goes, by the disassembler.
fn call_targets(fixture: &Fixture) -> Vec<u64> {
    fixture.run("llvm-objdump-19 --disassemble --section=.text --no-show-raw-insn cart > listing");
    let listing = std::fs::read_to_string(fixture.path("listing")).unwrap();
    let target = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "callq" | "bl", address, ..] => u64::from_str_radix(&address[2..], 16).ok(),
        _ => None,
    };
    let (binary, addresses) = (fixture.binary(), listing.lines().filter_map(target));
    addresses
        .map(|it| binary.offset_of(it).unwrap().0)
        .collect()
}

#[test]
fn plt_entries_have_the_name_of_their_function_and_no_code_has_that_of_a_marker() {
    for (fixture, command) in libraries() {
        let (symbolizer, entries) = (fixture.symbolizer(), call_targets(&fixture));
        assert_eq!(entries.len(), 3, "{command}");
        for (&entry, name) in entries
            .iter()
            .zip(["lazy@plt", "also_taken@plt", "chosen@plt"])
        {
            let length = if command.contains("aarch64") { 12 } else { 6 };
            for offset in entry..entry + length {
                assert_eq!(name_at(&symbolizer, offset).unwrap(), name, "{command}");
            }
        }
        let bytes = fixture.bytes();
        let elf = object::File::parse(&*bytes).unwrap();
        let (plt, _) = elf.section_by_name(".plt").unwrap().file_range().unwrap();
        assert_eq!(name_at(&symbolizer, plt + 8).unwrap(), ".plt", "{command}");
        let (text, size) = elf.section_by_name(".text").unwrap().file_range().unwrap();
        let names: BTreeSet<_> = (text..text + size)
            .filter_map(|at| name_at(&symbolizer, at))
            // mold adds these for far calls on aarch64.
            .filter(|name| !name.ends_with("$thunk"))
            .collect();
        assert_eq!(
            Vec::from_iter(names),
            ["caller", "chosen", "plain", "taken"],
            "{command}"
        );

        fixture.run("llvm-objcopy-19 --strip-sections cart");
        let symbolizer = fixture.symbolizer();
        assert_eq!(
            name_at(&symbolizer, entries[0]).unwrap(),
            "lazy@plt",
            "{command}"
        );
    }
}

#[test]
fn a_static_program_has_entries_for_indirect_functions() {
    let fixture = Fixture::build(&format!("{CPP} -static"));
    let (bytes, symbolizer) = (fixture.bytes(), fixture.symbolizer());
    let elf = object::File::parse(&*bytes).unwrap();
    let (plt, size) = elf.section_by_name(".plt").unwrap().file_range().unwrap();
    let names: BTreeSet<_> = (plt..plt + size)
        .map(|at| name_at(&symbolizer, at).unwrap())
        .collect();
    assert!(
        names.contains("strlen@plt") && !names.contains(".plt"),
        "{names:?}"
    );
}

#[test]
fn without_usable_section_headers_exported_functions_have_names() {
    for hash in ["gnu", "sysv"] {
        for removal in [
            "llvm-objcopy-19 --strip-sections cart",
            "truncate -s -100 cart",
        ] {
            let fixture = Fixture::build(&format!(
                "{CPP} -rdynamic -Wl,--build-id,--hash-style={hash}"
            ));
            fixture.run(&format!("cp cart whole; {removal}"));
            assert_eq!(fixture.frames(), ["shop::Cart::total"], "{hash}: {removal}");
            assert_eq!(fixture.survey().source, NameSource::DynamicSymbols);
            fixture.run("mv whole $DEBUG");
            assert_eq!(fixture.frames().len(), 2);
        }
    }
}
