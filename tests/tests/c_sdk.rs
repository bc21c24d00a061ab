//! What of the C SDK needs the host's tools: Clang's coroutines, the headers, and the install.

#[path = "coroutines/truth.rs"]
mod truth;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use awaitscope_tests::{program, workspace};
use object::{Object, ObjectSymbol};

const HEADER: &str = include_str!("../../sdk/c/include/awaitscope.h");

#[test]
fn clangs_coroutines_have_their_callers() {
    for build in ["coroutines-clang", "coroutines-clang-O0"] {
        truth::assert_self_check(build);
        truth::assert_mix(build);
    }
    truth::assert_chains("coroutines-clang", 300);
    truth::assert_late_attach("coroutines-clang");
}

#[test]
fn clangs_build_of_the_example_has_its_callers_and_their_lines() {
    truth::assert_example("coroutine-shop-clang");
}

#[test]
fn trampolines_stay_distinct_under_lto_folding_and_strip() {
    let recording = truth::record("c_user-folded", &["run"], 0.5);
    assert!(recording.stat("joined") * 100 >= recording.stat("samples") * 95);
}

fn shell(folder: &Path, script: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder);
    shell.env("ROOT", workspace()).env("BUILT", program(""));
    assert!(shell.status().unwrap().success(), "{script}");
}

fn global_symbols(file: &[u8]) -> BTreeSet<String> {
    let file = object::File::parse(file).unwrap();
    let symbols = file.symbols().chain(file.dynamic_symbols());
    let global = symbols.filter(|symbol| symbol.is_global() && !symbol.is_undefined());
    global.map(|symbol| symbol.name().unwrap().into()).collect()
}

#[test]
fn the_installed_libraries_define_what_the_header_declares_and_link_by_pkg_config() {
    let folder = tempfile::tempdir().unwrap();
    shell(
        folder.path(),
        r#"make -s -C "$ROOT/sdk/c" install PREFIX="$PWD" BUILT="$BUILT"
        export PKG_CONFIG_PATH="$PWD/lib/pkgconfig"
        c++ -std=c++20 -c "$ROOT/example/coroutines/shop.cpp" $(pkg-config --cflags awaitscope)
        c++ -o shared shop.o $(pkg-config --libs awaitscope)
        c++ -o static shop.o -static $(pkg-config --static --libs awaitscope) 2> warnings
        ar x lib/libawaitscope.a
        rm lib/libawaitscope.so
        LD_LIBRARY_PATH=lib ./shared 5
        ./static 5"#,
    );

    let is_declaration =
        |line: &&str| line.starts_with(char::is_lowercase) && !line.starts_with("typedef");
    let name = |line: &str| Some(line.split_once('(')?.0.rsplit(' ').next()?.to_owned());
    let declared: BTreeSet<_> = HEADER
        .lines()
        .filter(is_declaration)
        .filter_map(name)
        .collect();
    assert!(declared.contains("awaitscope_resume"));

    for library in ["lib/libawaitscope.so.1", "awaitscope.o"] {
        let bytes = std::fs::read(folder.path().join(library)).unwrap();
        assert_eq!(global_symbols(&bytes), declared, "{library}");
    }
}

#[test]
fn the_headers_compile_strictly_and_keep_the_released_layout() {
    let folder = tempfile::tempdir().unwrap();
    let layout = "#include <stddef.h>
        #include <awaitscope.h>
        #define AT(field, offset) (offsetof(awaitscope_frame, field) == offset)
        typedef char released[sizeof(awaitscope_task) == 32 && sizeof(awaitscope_frame) == 32 && AT(caller, 0)
            && AT(address, 8) && AT(task, 16) && AT(state, 24) && AT(flags, 28) ? 1 : -1];\n";
    std::fs::write(folder.path().join("layout.c"), layout).unwrap();
    shell(
        folder.path(),
        r#"check() { "$@" -fsyntax-only -pedantic -Wall -Wextra -Wshadow -Wconversion -Werror -I"$ROOT/sdk/c/include"; }
        echo '#include <awaitscope.hpp>' > header.cpp
        for compiler in gcc clang-19; do
            check $compiler -std=c99 layout.c
            check $compiler -std=c++11 -x c++ layout.c
            check $compiler -std=c++20 -fno-exceptions -fno-rtti header.cpp
        done"#,
    );
}
