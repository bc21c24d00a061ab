//! A program that is built for one test.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use awaitscope_symbolizer::{
    Binary, DebugFolder, DebugSearch, FileOffset, Files, FunctionName, HostFiles, SourceFrame,
    Survey, Symbolizer,
};
use object::{Object, ObjectSection, ObjectSymbol};
use tempfile::TempDir;

pub const CPP: &str = "c++ -O2 -g -Wall -Werror cart.cpp -o cart";
/// GCC gives a static function no linkage name, so it has no namespace.
pub const CPP_FRAMES: [&str; 2] = ["taxed at inlined", "shop::Cart::total at call"];
pub const NO_FRAMES: [&str; 0] = [];

/// A folder that stands for the root of a file system, with the program `/cart` in it.
pub struct Fixture {
    root: TempDir,
    /// A folder outside that root, which is given as with `--debug-dir`. Scripts have it as `$DEBUG`.
    debug_dir: TempDir,
    /// The instruction inside the inlined function.
    pub marked: FileOffset,
}

impl Fixture {
    /// Has only the sources.
    pub fn new() -> Self {
        let fixture = Self {
            root: tempfile::tempdir().unwrap(),
            debug_dir: tempfile::tempdir().unwrap(),
            marked: FileOffset(0),
        };
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
        fixture.run(&format!("cp '{}'/* .", sources.display()));
        fixture
    }

    pub fn build(command: &str) -> Self {
        let mut fixture = Self::new();
        fixture.run(command);
        let bytes = fixture.bytes();
        let elf = object::File::parse(&*bytes).unwrap();
        let address = elf.symbol_by_name("marked").unwrap().address();
        fixture.marked = fixture.binary().offset_of(address).unwrap();
        fixture
    }

    #[track_caller]
    pub fn run(&self, script: &str) {
        let status = Command::new("sh")
            .args(["-ec", script])
            .env("DEBUG", self.debug_dir.path())
            .current_dir(&self.root)
            .status();
        assert!(status.unwrap().success(), "{script}");
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.root.path().join(inside.trim_start_matches('/'))
    }

    pub fn bytes(&self) -> Vec<u8> {
        std::fs::read(self.path("/cart")).unwrap()
    }

    pub fn binary(&self) -> Binary {
        Binary::map(&File::open(self.path("/cart")).unwrap()).unwrap()
    }

    pub fn search(&self) -> DebugSearch {
        DebugSearch {
            folders: [DebugFolder::open(self.debug_dir.path()).unwrap()].into(),
            ..DebugSearch::default()
        }
    }

    pub fn symbolizer_of(&self, binary: Binary) -> Symbolizer {
        let root = Arc::new(Root(self.root.path().into()));
        Symbolizer::new(binary.into(), "/cart".as_ref(), root, &self.search())
    }

    pub fn symbolizer(&self) -> Symbolizer {
        self.symbolizer_of(self.binary())
    }

    pub fn survey(&self) -> Survey {
        self.symbolizer().survey()
    }

    /// At the marked instruction: each frame's name, and the comment on its line.
    pub fn frames(&self) -> Vec<String> {
        let frames = self
            .symbolizer()
            .frames(self.marked)
            .into_iter()
            .map(|frame| {
                let name = FunctionName::demangle(&frame.symbol.unwrap()).text;
                let Some((file, line)) = frame.file.zip(frame.line) else {
                    return name;
                };
                let source = std::fs::read_to_string(
                    self.root
                        .path()
                        .join(Path::new(&*file).file_name().unwrap()),
                )
                .unwrap();
                let line = source.lines().nth(line as usize - 1).unwrap();
                format!("{name} at {}", line.rsplit("// ").next().unwrap())
            });
        frames.collect()
    }

    /// The frames at each byte of `.text`, or at 3,000 of them. Nothing may be amiss.
    #[track_caller]
    pub fn all_frames(&self) -> Vec<Vec<SourceFrame>> {
        let bytes = self.bytes();
        let elf = object::File::parse(&*bytes).unwrap();
        let (start, size) = elf.section_by_name(".text").unwrap().file_range().unwrap();
        let offsets = (start..start + size).step_by(size.div_ceil(3000) as usize);
        let symbolizer = self.symbolizer();
        let frames = offsets
            .map(|at| symbolizer.frames(FileOffset(at)))
            .collect();
        assert_eq!(symbolizer.problems(), []);
        frames
    }

    /// Asserts that all frames are `truth`, which has inlined calls.
    #[track_caller]
    pub fn assert_frames(&self, truth: &[Vec<SourceFrame>], what: &str) {
        assert!(truth.iter().any(|frames| frames.len() > 2), "{what}");
        let frames = self.all_frames();
        assert_eq!(frames.len(), truth.len(), "{what}");
        for (found, expected) in frames.iter().zip(truth) {
            assert_eq!(found, expected, "{what}");
        }
    }
}

struct Root(PathBuf);

impl Files for Root {
    fn open(&self, path: &Path) -> Vec<File> {
        HostFiles.open(&self.0.join(path.strip_prefix("/").unwrap()))
    }
}
