//! Composite images and cold code. The SDKs hold neither, and their compiler needs NuGet, so these
//! are made by rewriting the headers of a real image.

use std::fs;

use awaitscope_dotnet::assembly::{Bytes, NativeCode, ReadyToRun, Rva};
use awaitscope_dotnet::symbols::{Beside, Symbols};
use awaitscope_dotnet_sdk::Sdk;

use crate::{assembly, image};

const ENTRY_POINTS: u32 = 103;
const AVAILABLE_TYPES: u32 = 108;
const INSTANCES: u32 = 109;
const MANIFEST: u32 = 112;
const COMPONENTS: u32 = 115;
const HOT_COLD_MAP: u32 = 120;

struct Editor {
    file: Vec<u8>,
    original: ReadyToRun,
    /// Where the data directories are.
    directories: usize,
}

impl Editor {
    fn new(path: &std::path::Path) -> Self {
        let (file, original) = (fs::read(path).unwrap(), image(path));
        let mut editor = Self {
            file,
            original,
            directories: 0,
        };
        editor.directories = editor.word(60) as usize + 136;
        editor
    }

    fn word(&self, offset: usize) -> u32 {
        u32::from_le_bytes(*self.file[offset..].first_chunk().unwrap())
    }

    fn write(&mut self, offset: usize, words: &[u32]) {
        let bytes = words.iter().flat_map(|word| word.to_le_bytes());
        self.file.splice(offset..offset + 4 * words.len(), bytes);
    }

    fn offset(&self, address: u32) -> usize {
        let mut offsets = 0..self.file.len();
        offsets
            .find(|&offset| self.original.address_of(offset as u64) == Some(Rva(address)))
            .unwrap()
    }

    fn cli_header(&self) -> usize {
        self.offset(self.word(self.directories + 14 * 8))
    }

    /// Where the section's entry is: its kind, address and size.
    fn section(&self, kind: u32) -> usize {
        let header = self.offset(self.word(self.cli_header() + 64));
        (header + 16..)
            .step_by(12)
            .find(|&entry| self.word(entry) == kind)
            .unwrap()
    }
}

#[test]
fn a_composite_image_is_named_from_the_assemblies_beside_it() {
    let path = Sdk::newest()
        .runtime()
        .framework()
        .join("System.Private.Uri.dll");
    let mut editor = Editor::new(&path);
    let cli = editor.cli_header();
    let [types, entry_points, instances, manifest] =
        [AVAILABLE_TYPES, ENTRY_POINTS, INSTANCES, MANIFEST].map(|kind| editor.section(kind));
    // The bytes of a section that is not read make room for the new headers.
    let room = editor.word(types + 4);
    let at = editor.offset(room);
    let (header, methods) = (editor.word(cli + 64), editor.word(entry_points + 4));
    editor.write(
        at,
        &[
            0,
            0,
            0,
            0,
            1,
            1,
            1,
            room + 40,
            room + 44,
            room + 48,
            header,
            room + 52,
            0,
        ],
    );
    editor.file[at + 52..at + 63].copy_from_slice(b"RTR_HEADER\0");
    editor.write(
        at + 64,
        &[0, 0, room + 80, 20, 0, 1, ENTRY_POINTS, methods, 0],
    );
    editor.write(editor.directories, &[room, 64]);
    editor.write(editor.directories + 14 * 8, &[0, 0]);
    editor.write(entry_points, &[COMPONENTS, room + 64, 16]);
    editor.write(instances, &[0]);
    editor.write(manifest + 4, &[editor.word(cli + 8), editor.word(cli + 12)]);

    // The manifest's first reference names the one component.
    let folder = tempfile::tempdir().unwrap();
    let component = format!(
        "{}.dll",
        assembly(&path).metadata().references().next().unwrap().0
    );
    let composite = folder.path().join("app.r2r.dll");
    fs::copy(&path, folder.path().join(component)).unwrap();
    fs::write(&composite, &editor.file).unwrap();

    let mut symbols = Symbols::new(Beside::default());
    let mut named = 0;
    for offset in (0..editor.file.len() as u64).step_by(64) {
        if let Some(frame) = symbols.mapped(&composite, offset) {
            assert_eq!(Some(frame), symbols.mapped(&path, offset));
            named += 1;
        }
    }
    assert!(named > 1000 && symbols.problems().is_empty());
}

#[test]
fn a_cold_function_belongs_to_its_hot_one() {
    let mut editor = Editor::new(
        &Sdk::newest()
            .runtime()
            .framework()
            .join("System.Private.Uri.dll"),
    );
    let functions: Vec<_> = editor.original.functions().collect();
    let types = editor.section(AVAILABLE_TYPES);
    let room = editor.word(types + 4);
    editor.write(editor.offset(room), &[functions.len() as u32 - 1, 0]);
    editor.write(types, &[HOT_COLD_MAP, room, 8]);

    let image = ReadyToRun::parse(Bytes::new(editor.file)).unwrap().unwrap();
    let Some(NativeCode::Method(cold)) = image.find(functions.last().unwrap().start) else {
        panic!("the cold function has no method");
    };
    assert_eq!((cold.entry, cold.il_offset), (functions[0].start, None));
}
