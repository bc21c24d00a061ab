//! One archive of `dotnet/tests/recordings`, unpacked.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use awaitscope_dotnet::async_profiler::{Sample, buffer_of};
use awaitscope_dotnet::code::CodeMap;
use awaitscope_dotnet::nettrace::{Event, Item, Reader};
use ruzstd::decoding::StreamingDecoder;
use tempfile::TempDir;

pub struct Recording {
    pub name: &'static str,
    pub nettrace: Vec<u8>,
    folder: TempDir,
}

impl Recording {
    pub fn open(name: &'static str) -> Self {
        let relative = format!("dotnet/tests/recordings/{name}.tar.zst");
        let roots = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
        let mut archives = roots.filter_map(|root| File::open(root.join(&relative)).ok());
        let archive = BufReader::new(archives.next().expect(&relative));
        let folder = tempfile::tempdir().unwrap();
        let mut archive = tar::Archive::new(StreamingDecoder::new(archive).unwrap());
        archive.unpack(folder.path()).unwrap();
        let nettrace = fs::read(folder.path().join(name).join("events.nettrace")).unwrap();
        Self {
            name,
            nettrace,
            folder,
        }
    }

    /// The folder with its files.
    pub fn folder(&self) -> PathBuf {
        self.folder.path().join(self.name)
    }

    /// The id of the recorded process.
    pub fn process(&self) -> u32 {
        let mut reader = Reader::default();
        reader.push(&self.nettrace[..1024], |_| {}).unwrap();
        reader.trace().unwrap().process.unwrap()
    }

    pub fn samples(&self) -> Vec<Sample<()>> {
        let file = File::open(self.folder().join("perf.data")).unwrap();
        super::perf_data::samples(BufReader::new(file), None).unwrap()
    }

    pub fn for_each_event(&self, each: impl FnMut(Event<'_>)) {
        for_each_event(&self.nettrace, each);
    }

    pub fn code(&self) -> CodeMap {
        let mut code = CodeMap::default();
        self.for_each_event(|event| _ = code.apply(&event));
        code
    }

    /// The async profiler's buffers, in the order of their writing.
    pub fn buffers(&self) -> Vec<Vec<u8>> {
        let mut buffers = Vec::new();
        self.for_each_event(|event| {
            buffers.extend(buffer_of(&event).map(|bytes| (event.time, bytes.to_vec())));
        });
        buffers.sort_by_key(|(time, _)| *time);
        buffers.into_iter().map(|(_, bytes)| bytes).collect()
    }
}

/// Reads a nettrace that must be whole.
pub fn for_each_event(nettrace: &[u8], mut each: impl FnMut(Event<'_>)) {
    let mut reader = Reader::default();
    let pushed = reader.push(nettrace, |item| match item {
        Item::Event(event) => each(event),
        Item::Dropped(gap) => panic!("{gap:?}"),
    });
    assert_eq!((pushed, reader.has_ended()), (Ok(()), true));
}
