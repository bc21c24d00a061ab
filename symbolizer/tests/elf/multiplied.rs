//! Small files in which many entries name one large thing. Read anew for each, it would take
//! minutes or many gigabytes.

use awaitscope_symbolizer::unwind::{Rule, UnwindTable};
use awaitscope_symbolizer::{Binary, FileOffset, Problem, SourceFrame};

use crate::fixture::Fixture;

/// A program of 64 KiB of code, with these sections.
fn assembled(sections: &str, then: &str) -> Fixture {
    let fixture = Fixture::new();
    let source = format!(".globl _start\n_start: .fill 65536, 1, 0xcc\n{sections}\n");
    std::fs::write(fixture.path("cart.s"), source).unwrap();
    fixture.run(&format!(
        "clang-19 --target=x86_64-linux-gnu -c cart.s; ld.lld-19 cart.o -o cart; {then}"
    ));
    fixture
}

fn entry(fixture: &Fixture) -> FileOffset {
    fixture.binary().entry_point().unwrap()
}

/// In `.debug_frame`, which the linker leaves as it is. Each function has all of the code.
fn rule(initial: &str, functions: u32, instructions: &str, then: &str) -> Rule {
    let sections = format!(
        ".section .debug_frame
        .long 2f - 1f; 1: .long -1; .byte 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1; {initial}; 2:
        .rept {functions}; .long 2f - 1f; 1: .long 0; .quad _start, 65536; {instructions}; 2:
        .endr"
    );
    let fixture = assembled(&sections, then);
    UnwindTable::compile(&fixture.binary()).rule_at(entry(&fixture).0 as u32)
}

#[test]
fn unwind_rules_take_work_in_proportion_to_their_file() {
    assert!(matches!(rule(".fill 100", 2, "", ""), Rule::Frame { .. }));
    assert_eq!(rule(".fill 1000000", 20000, "", ""), Rule::Missing);
    let long_expression =
        ".byte 0x0f; .uleb128 1000000; .fill 1000000, 1, 0x96; .fill 60000, 1, 0x41";
    assert_eq!(rule("", 1, long_expression, ""), Rule::Unsupported);
    let pack = "llvm-objcopy-19 --compress-debug-sections cart";
    assert!(matches!(
        rule("", 1, ".fill 60000, 1, 0x41", pack),
        Rule::Frame { .. }
    ));
    assert_eq!(rule("", 100, ".fill 60000, 1, 0x41", pack), Rule::Missing);
}

#[test]
fn only_the_first_segments_of_code_count() {
    let mut file = assembled("", "").bytes();
    let table = file.len().next_multiple_of(8);
    file.resize(table, 0);
    for index in 0..100 {
        let header: [u64; 7] = [1 | 5 << 32, index, index, index, 1, 1, 1];
        file.extend(header.iter().flat_map(|word| word.to_le_bytes()));
    }
    file[0x20..0x28].copy_from_slice(&table.to_le_bytes());
    file[0x38] = 100;
    let binary = Binary::from_bytes(file).unwrap();
    assert_eq!(
        [63, 64].map(|it| binary.offset_of(it)),
        [Some(FileOffset(63)), None]
    );
}

/// Abbreviation 1 is a unit and 2 a function, each with a list of ranges; 3 is an inlined call
/// with a name too. The list at 0 has all of the code, and the one at 32 has it 30,000 times.
fn dwarf(units: u32, entries: &str) -> (Vec<SourceFrame>, bool) {
    let sections = format!(
        ".section .debug_abbrev
        .byte 1, 0x11, 1, 0x55, 0x17, 0, 0,  2, 0x2e, 1, 0x55, 0x17, 0, 0
        .byte 3, 0x1d, 1, 0x55, 0x17, 3, 0x0e, 0, 0, 0
        .section .debug_str; .fill 2000000, 1, 0x61; .byte 0
        .section .debug_ranges
        .quad _start, _start + 65536, 0, 0; .rept 30000; .quad _start, _start + 9; .endr; .quad 0, 0
        .section .debug_info
        .rept {units}; .long 2f - 1f; 1: .short 4; .long 0; .byte 8, 1; {entries}; 2:
        .endr"
    );
    let fixture = assembled(&sections, "");
    let symbolizer = fixture.symbolizer();
    let frames = symbolizer.frames(entry(&fixture));
    (
        frames,
        matches!(symbolizer.problems()[..], [Problem::Damaged(_)]),
    )
}

#[test]
fn dwarf_takes_memory_in_proportion_to_its_file() {
    let outcome = |units, entries: &str| {
        let (frames, is_damaged) = dwarf(units, entries);
        assert_eq!(frames.last().unwrap().symbol.as_deref(), Some("_start"));
        (frames.len(), is_damaged)
    };
    let function = |calls: &str| format!(".long 0; .byte 2; .long 0; {calls}; .fill 1000");
    let nested = |count| function(&format!(".rept {count}; .byte 3; .long 0, 0; .endr"));
    assert_eq!(outcome(1, &nested(2)), (3, false));
    let (depth, is_damaged) = outcome(1, &nested(500));
    assert!(depth < 150 && is_damaged, "{depth} frames");
    let calls = function(".rept 20000; .byte 3; .long 32, 0; .byte 0; .endr");
    assert_eq!(outcome(1, &calls), (1, true));
    let functions = ".long 0; .rept 20000; .byte 2; .long 32; .byte 0; .endr";
    assert_eq!(outcome(1, functions), (1, true));
    assert_eq!(outcome(20000, ".long 32"), (1, true));
}
