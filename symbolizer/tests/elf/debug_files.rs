//! Separate debug files, and the supplements that dwz makes.

use awaitscope_symbolizer::{NameSource, Problem};

use crate::fixture::{CPP, CPP_FRAMES, Fixture, NO_FRAMES};

#[test]
fn a_debug_file_is_found_by_build_id_in_any_layout() {
    let fixture = Fixture::build(&format!("{CPP} -Wl,--build-id=0xabcdef01"));
    fixture.run("objcopy --only-keep-debug cart kept; cp cart whole; strip cart");
    // A stripped copy has the same id, and must not end the search.
    fixture.run("cp cart $DEBUG/stripped; mkfifo $DEBUG/pipe; ln -s . $DEBUG/loop");
    for (file, path) in [
        ("kept", "usr/lib/debug/.build-id/ab/cdef01.debug"),
        ("kept", "usr/lib/debug/cart.debug"),
        ("kept", "$DEBUG/.build-id/ab/cdef01.debug"),
        ("kept", "$DEBUG/abcdef01/debuginfo"),
        ("kept", "$DEBUG/cart.debug"),
        ("whole", "$DEBUG/cart"),
        ("whole", "$DEBUG/builds/17/renamed"),
    ] {
        assert_eq!(fixture.frames(), NO_FRAMES);
        fixture.run(&format!("install -D {file} {path}"));
        assert_eq!(fixture.frames(), CPP_FRAMES, "{path}");
        let survey = fixture.survey();
        assert!(survey.source == NameSource::Dwarf && survey.problems.is_empty());
        let inside = path.trim_start_matches("$DEBUG/");
        assert!(survey.debug_file.unwrap().ends_with(inside));
        fixture.run(&format!("rm {path}"));
    }
}

#[test]
fn a_debug_file_is_found_by_debuglink_unless_it_is_of_another_build() {
    for build_id in ["sha1", "none"] {
        let build = format!("{CPP} -Wl,--build-id={build_id}");
        let fixture = Fixture::build(&build);
        fixture.run("objcopy --only-keep-debug cart cart.dbg; strip cart; objcopy --add-gnu-debuglink=cart.dbg cart");
        assert_eq!(fixture.frames(), CPP_FRAMES);
        fixture.run("mkdir .debug; mv cart.dbg .debug");
        assert_eq!(fixture.frames(), CPP_FRAMES);
        fixture.run(&format!(
            "mv .debug/cart.dbg right; {build} -O1 -o .debug/cart.dbg"
        ));
        assert_eq!(fixture.frames(), NO_FRAMES);
        let other = Problem::OtherBuild("/.debug/cart.dbg".into());
        assert_eq!(fixture.survey().problems, [other]);
        fixture.run("install -D right $DEBUG/deep/cart.dbg");
        assert_eq!(fixture.frames(), CPP_FRAMES);
        assert_eq!(fixture.survey().problems, []);
    }
}

#[test]
fn a_copy_with_only_symbols_names_the_functions() {
    let fixture = Fixture::build(&format!("{CPP} -Wl,--build-id"));
    fixture.run("strip --strip-debug -o $DEBUG/symbols cart; strip cart");
    assert_eq!(fixture.frames(), ["shop::Cart::total"]);
}

#[test]
fn a_binary_is_found_by_its_id_but_a_debug_file_is_not_taken_for_it() {
    let fixture = Fixture::build(&format!("{CPP} -Wl,--build-id=0xabcdef01"));
    let found = |wanted| fixture.search().binary(|id| id == wanted).is_some();
    fixture.run("objcopy --only-keep-debug cart $DEBUG/a; eu-strip -f $DEBUG/b cart");
    assert!(!found("abcdef01"));
    fixture.run("cp cart $DEBUG/c");
    assert!(found("abcdef01") && !found("abcdef02"));
}

const TWO_UNITS: &str = "c++ -O2 -g -c cart.cpp stock.cpp; c++ cart.o stock.o -Wl,--build-id=0xabcdef01 -o cart; cp cart whole";

#[test]
fn a_dwz_supplement_is_found_by_path_and_by_id() {
    let fixture = Fixture::build(TWO_UNITS);
    let truth = fixture.all_frames();
    for form in ["", "--dwarf-5"] {
        let share = |name: &str| {
            fixture.run(&format!(
                "cp whole cart; cp whole twin; dwz {form} -m shared -M {name} cart twin"
            ));
        };
        share("/usr/lib/debug/.dwz/shop.debug");
        let missing = Problem::NoSupplement("/usr/lib/debug/.dwz/shop.debug".into());
        assert_eq!(fixture.survey().problems, [missing]);
        assert_eq!(fixture.frames(), ["shop::Cart::total at call"]);
        fixture.run("install -D shared usr/lib/debug/.dwz/shop.debug");
        fixture.assert_frames(&truth, "absolute");
        fixture.run("cp whole usr/lib/debug/.dwz/shop.debug");
        assert!(matches!(
            fixture.survey().problems[..],
            [Problem::OtherBuild(_)]
        ));
        fixture.run("mv shared $DEBUG/renamed");
        fixture.assert_frames(&truth, "by id");

        // As Fedora lays it out: the path is relative to the file that a link leads to.
        share("../.dwz/shop.debug");
        fixture.run(
            "rm -r usr $DEBUG/*; mkdir -p $DEBUG/.build-id/ab pool/bin pool/.dwz
             mv shared pool/.dwz/shop.debug; objcopy --only-keep-debug cart pool/bin/cart.debug; strip cart
             ln -sf $PWD/pool/bin/cart.debug $DEBUG/.build-id/ab/cdef01.debug",
        );
        fixture.assert_frames(&truth, "relative");
        fixture.run("rm -r pool");
    }
}
