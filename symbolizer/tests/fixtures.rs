//! Names, lines and unwind rules of tiny programs that are built here, in the ways that users build.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use awaitscope_symbolizer::unwind::{Cfa, Rule, UnwindTable};
use awaitscope_symbolizer::{
    Binary, DebugSearch, FileOffset, Files, FunctionName, HostFiles, Symbolizer,
};
use object::{Object, ObjectSection, ObjectSymbol};
use tempfile::TempDir;

const CPP: &str = "c++ -O2 -g -Wall -Werror cart.cpp -o cart";

/// A folder that stands for the root of a file system, with the program `/cart` in it.
struct Fixture {
    root: TempDir,
    /// The instruction inside the inlined function.
    marked: FileOffset,
}

impl Fixture {
    fn build(command: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
        let mut fixture = Self {
            root,
            marked: FileOffset(0),
        };
        fixture.run(&format!("cp '{}'/* . && {command}", sources.display()));
        let bytes = std::fs::read(fixture.path("/cart")).unwrap();
        let address = object::File::parse(&*bytes)
            .unwrap()
            .symbol_by_name("marked")
            .unwrap()
            .address();
        fixture.marked = fixture.binary().offset_of(address).unwrap();
        fixture
    }

    fn run(&self, script: &str) {
        let status = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.root)
            .status();
        assert!(status.unwrap().success(), "{script}");
    }

    fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        self.root
            .path()
            .join(inside.as_ref().strip_prefix("/").unwrap())
    }

    fn binary(&self) -> Binary {
        Binary::map(&File::open(self.path("/cart")).unwrap()).unwrap()
    }

    fn symbolizer(&self, binary: Binary) -> Symbolizer {
        let root = Arc::new(Root(self.root.path().into()));
        Symbolizer::new(
            binary.into(),
            "/cart".as_ref(),
            root,
            &DebugSearch::default(),
        )
    }

    /// Each frame's name, and the comment on its line.
    fn frames(&self) -> Vec<String> {
        let symbolizer = self.symbolizer(self.binary());
        let frames = symbolizer.frames(self.marked).into_iter().map(|frame| {
            let name = FunctionName::demangle(&frame.symbol.unwrap()).text;
            let Some((file, line)) = frame.file.zip(frame.line) else {
                return name;
            };
            let source = std::fs::read_to_string(file).unwrap();
            let line = source.lines().nth(line as usize - 1).unwrap();
            format!("{name} at {}", line.rsplit("// ").next().unwrap())
        });
        frames.collect()
    }
}

struct Root(PathBuf);

impl Files for Root {
    fn open(&self, path: &Path) -> Vec<File> {
        HostFiles.open(&self.0.join(path.strip_prefix("/").unwrap()))
    }
}

/// GCC gives a static function no linkage name, so it has no namespace.
const CPP_FRAMES: [&str; 2] = ["taxed at inlined", "shop::Cart::total at call"];

#[test]
fn cpp_has_inlined_frames_and_lines_however_it_is_linked() {
    for flags in [
        "",
        "-no-pie",
        "-gdwarf-4",
        "-gz",
        "-B/usr/lib/llvm-19/bin -fuse-ld=lld",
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
fn without_dwarf_the_symbol_table_names_the_function() {
    let fixture = Fixture::build(CPP);
    fixture.run("strip --strip-debug cart");
    assert_eq!(fixture.frames(), ["shop::Cart::total"]);
    fixture.run("strip cart");
    assert_eq!(fixture.frames(), [""; 0]);
}

#[test]
fn a_debug_file_is_found_by_build_id() {
    let fixture = Fixture::build(&format!("{CPP} -Wl,--build-id=0xabcdef01"));
    let folder = "usr/lib/debug/.build-id/ab";
    fixture.run(&format!(
        "mkdir -p {folder}; objcopy --only-keep-debug cart {folder}/cdef01.debug; strip cart"
    ));
    assert_eq!(fixture.frames(), CPP_FRAMES);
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
        fixture.run(&format!("{build} -O1 -o .debug/cart.dbg"));
        assert_eq!(fixture.frames(), [""; 0]);
    }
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

        let bytes = std::fs::read(fixture.path("/cart")).unwrap();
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
    let whole = std::fs::read(fixture.path("/cart")).unwrap();
    let mut opened = 0;
    for start in (0..whole.len() - 8).step_by(7) {
        let mut damaged = whole.clone();
        damaged[start..start + 4].fill(if start % 2 == 0 { 0xff } else { 0 });
        let Ok(binary) = Binary::from_bytes(damaged) else {
            continue;
        };
        UnwindTable::compile(&binary);
        fixture.symbolizer(binary).frames(fixture.marked);
        opened += 1;
    }
    assert!(opened > 1000);
    assert!(Binary::from_bytes(whole[..40].to_vec()).is_err());
}
