//! Split DWARF gives the frames of the same build without splitting.

use awaitscope_symbolizer::Problem;

use crate::fixture::Fixture;

const LLVM_DWP: &str = "llvm-dwp-19 *.dwo -o cart.dwp; rm *.dwo";

/// The compiler's folder is `/build` in the fixture's root.
fn compile(compiler: &str, flags: &str) -> String {
    format!(
        "{compiler} -O2 -g {flags} -fdebug-prefix-map=$PWD=/build -c cart.cpp stock.cpp
         {compiler} cart.o stock.o -o cart"
    )
}

/// `pack` makes `cart.dwp`, in the folder of the `.dwo` files.
fn assert_split_is_as_whole(compiler: &str, version: &str, pack: &str) {
    let fixture = Fixture::build(&compile(compiler, version));
    let truth = fixture.all_frames();
    fixture.run(&compile(compiler, &format!("{version} -gsplit-dwarf")));
    let survey = fixture.survey();
    assert_eq!((survey.split_units, survey.split_units_missing), (2, 0));
    for step in [
        "true",
        "mkdir build; mv *.dwo build",
        "mv build $DEBUG",
        &format!("(cd $DEBUG/build; {pack}); mv $DEBUG/build/cart.dwp ."),
        "objcopy --compress-debug-sections cart.dwp; mv cart.dwp $DEBUG/renamed.dwp",
        "mv cart $DEBUG/unstripped; strip -o cart $DEBUG/unstripped",
    ] {
        fixture.run(step);
        fixture.assert_frames(&truth, step);
    }
}

#[test]
fn gcc_with_dwarf_4() {
    assert_split_is_as_whole("g++", "-gdwarf-4", "dwp *.dwo -o cart.dwp; rm *.dwo");
}

#[test]
fn gcc_with_dwarf_5() {
    // GNU dwp cannot pack this DWARF, and llvm-dwp 19 never ends on the other unit.
    let pack = "timeout 60 llvm-dwp-19 cart.dwo -o cart.dwp; rm cart.dwo";
    assert_split_is_as_whole("g++", "-gdwarf-5", pack);
}

#[test]
fn clang_with_dwarf_4() {
    assert_split_is_as_whole("clang++-19", "-gdwarf-4", LLVM_DWP);
}

#[test]
fn clang_with_dwarf_5() {
    assert_split_is_as_whole("clang++-19", "-gdwarf-5", LLVM_DWP);
}

#[test]
fn type_units_and_compression_hide_no_unit() {
    for compiler in ["g++", "clang++-19"] {
        let fixture = Fixture::build(&compile(compiler, ""));
        let truth = fixture.all_frames();
        fixture.run(&compile(
            compiler,
            "-gsplit-dwarf -fdebug-types-section -gz",
        ));
        fixture.assert_frames(&truth, compiler);
    }
}

#[test]
fn rust_packed_and_unpacked() {
    const PACKED: (&str, &str) = ("packed", "cart.dwp");
    const UNPACKED: (&str, &str) = ("unpacked", "*.dwo");
    for (flags, kinds) in [
        ("", &[PACKED, UNPACKED][..]),
        ("-Cdwarf-version=5 -Ccodegen-units=8", &[PACKED, UNPACKED]),
        ("-Clto", &[PACKED]),
    ] {
        let build = format!("rustc -O -g {flags} cart.rs");
        let fixture = Fixture::build(&build);
        let truth = fixture.all_frames();
        for (kind, files) in kinds {
            fixture.run(&format!("{build} -Csplit-debuginfo={kind}"));
            fixture.assert_frames(&truth, &format!("{flags} {kind}"));
            assert_eq!(
                fixture.frames(),
                ["cart::taxed at inlined", "cart::Cart::total at call"]
            );
            fixture.run(&format!("rm {files}"));
            assert!(fixture.survey().split_units_missing > 0);
        }
    }
}

#[test]
fn a_unit_that_is_missing_or_of_another_build_is_told_and_not_used() {
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        let build = format!(
            "g++ -O2 -g {version} -gsplit-dwarf -fdebug-prefix-map=$PWD=/build -c cart.cpp"
        );
        let fixture = Fixture::build(&format!("{build}; g++ cart.o -o cart"));
        for (step, problem) in [
            (
                "rm cart.dwo",
                Problem::NoSplitUnit("/build/cart.dwo".into()),
            ),
            (
                &format!("{build} -Dtaxed=renamed"),
                Problem::OtherBuild("/cart.dwo".into()),
            ),
            (
                "timeout 60 llvm-dwp-19 cart.dwo -o cart.dwp; rm cart.dwo",
                Problem::OtherBuild("/cart.dwp".into()),
            ),
        ] {
            fixture.run(step);
            assert_eq!(fixture.frames(), ["shop::Cart::total at inlined"]);
            let survey = fixture.survey();
            assert_eq!(
                (survey.split_units_missing, survey.problems),
                (1, vec![problem])
            );
        }
    }
}
