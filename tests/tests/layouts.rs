//! Whole, named stacks however a program and its library were linked. `tests/c/layouts.mk` has the flags.

use std::ffi::OsString;

use awaitscope_tests::{Record, Stack, fixture};
use object::{Object, ObjectSection, ObjectSegment};

/// Records the programs one after another.
fn assert_whole_and_named(cases: &[&str]) {
    let programs = cases
        .iter()
        .map(|case| fixture(&format!("layout-{case}")).into());
    let shell = ["sh", "-ec", r#"for program; do "$program"; done"#, "sh"].map(OsString::from);
    let recording = Record::new().command(shell.into_iter().chain(programs));
    assert!(recording.status.success());
    for case in cases {
        let is_static = case.starts_with("static");
        let name = |function: &str| format!("case_{case}_{function}");
        for (leaf, callers) in [
            ("imported", &["program"][..]),
            ("exported", &["program", "library"]),
        ] {
            let callers: Vec<_> = callers.iter().map(|caller| name(caller)).collect();
            let is_right = |stack: &Stack, leaf: &str| {
                let mut from_main = stack.frames.iter().skip_while(|frame| *frame != "main");
                let mut expected = callers.iter().map(String::as_str).chain([leaf]);
                stack.frames[0] == "_start"
                    && from_main.next().is_some()
                    && expected.all(|function| from_main.next().is_some_and(|it| it == function))
            };
            let (leaf, entry) = (name(leaf), name(&format!("{leaf}@plt")));
            let mut score = recording.score(&leaf, |stack| is_right(stack, &leaf));
            let in_plt = recording.score(&entry, |stack| is_right(stack, &entry));
            // Where in so tight a loop the timer's interrupt lands is up to the CPU.
            score.right += in_plt.right;
            score.unknown += in_plt.unknown;
            score.wrong.extend(in_plt.wrong);
            println!("{entry}: {}", in_plt.right);
            score.assert_good(&leaf, u64::from(!is_static));
        }
        let (program, library) = (name("program"), name("library"));
        let is_whole = |stack: &Stack| stack.has_in_order(&["_start", "main", &program]);
        recording
            .score(&program, is_whole)
            .assert_good(&program, 100);
        recording
            .score(&library, is_whole)
            .assert_good(&library, 50);
        let is_unnamed = |stack: &Stack| {
            let file = format!("layout-{case}");
            !(stack.within(&format!("{file}+")).is_empty()
                && stack.within(&format!("{file}.so+")).is_empty())
        };
        assert!(
            recording.count(is_unnamed) * 100 <= recording.count(is_whole),
            "{case}"
        );
    }
    assert!(recording.stat("truncated") * 100 <= recording.stat("samples"));
    assert!(recording.count(|stack| stack.frames.iter().any(|it| it.ends_with("ed@plt"))) > 0);
}

/// Of the program and its library.
fn assert_of_both(case: &str, holds: impl Fn(&object::File<'_>) -> bool) {
    for suffix in ["", ".so"] {
        let bytes = std::fs::read(fixture(&format!("layout-{case}{suffix}"))).unwrap();
        assert!(
            holds(&object::File::parse(&*bytes).unwrap()),
            "{case}{suffix}"
        );
    }
}

#[test]
fn each_linker_with_and_without_pie() {
    assert_of_both("mold", |elf| {
        let comment = elf.section_by_name(".comment").unwrap();
        String::from_utf8_lossy(comment.data().unwrap()).contains("mold")
    });
    assert_whole_and_named(&[
        "gnu",
        "lld",
        "mold",
        "fixed",
        "lld_fixed",
        "mold_fixed",
        "static",
        "static_pie",
    ]);
}

#[test]
fn several_text_segments_and_large_alignment() {
    for case in ["far", "lld_far"] {
        assert_of_both(case, |elf| {
            elf.segments()
                .filter(|it| it.permissions().executable())
                .count()
                > 1
        });
    }
    assert_whole_and_named(&["far", "lld_far", "64k", "2m"]);
}

#[test]
fn no_section_headers() {
    let cases = ["gnu_bare", "lld_bare", "mold_bare"];
    for case in cases {
        // A program's recipe strips its library too.
        assert_of_both(case, |elf| elf.sections().next().is_none());
    }
    assert_whole_and_named(&cases);
}
