//! Names and lines, checked against what real runtimes say of real assemblies.

mod awaits;
mod bundles;
mod damage;
mod metadata;
mod names;
mod precompiled;
mod rearranged;
mod roles;
mod unwind;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use awaitscope_dotnet::assembly::{Assembly, Bytes, IlOffset, MethodToken, ReadyToRun, SourceLine};
use awaitscope_dotnet::code::{self, CodeMap, Module, ModuleId};
use awaitscope_dotnet::ipc::{Client, Provider, Rundown, Tracing};
use awaitscope_dotnet::nettrace::{Item, Reader};
use awaitscope_dotnet_sdk::{App, Project, Running, Runtime, Sdk};
use tokio::io::AsyncReadExt;

fn project(sdk: &Sdk, name: &str) -> Project {
    sdk.project(format!("dotnet/tests/apps/{name}"))
}

fn names_app(sdk: &Sdk) -> App {
    project(sdk, "names").build()
}

fn core_library(runtime: &Runtime) -> PathBuf {
    runtime.framework().join("System.Private.CoreLib.dll")
}

fn bytes(path: &Path) -> Bytes {
    Bytes::map(&File::open(path).unwrap()).unwrap()
}

fn assembly(path: &Path) -> Assembly {
    Assembly::parse(bytes(path)).unwrap()
}

fn image(path: &Path) -> ReadyToRun {
    ReadyToRun::parse(bytes(path)).unwrap().unwrap()
}

fn module(path: &Path) -> Module {
    Module {
        id: ModuleId(1),
        path: path.to_str().unwrap().into(),
        dynamic: false,
        pdb: None,
    }
}

/// What the names app prints of one of its methods.
#[derive(Debug)]
struct Place {
    method: MethodToken,
    offset: IlOffset,
    name: String,
    source: SourceLine,
}

/// Runs the names app until it waits.
fn run_names(command: &mut Command) -> (Running, Vec<Place>) {
    let mut running = Running::spawn(command);
    let lines = std::iter::repeat_with(|| running.read_line()).take_while(|line| line != "ready");
    let places = lines.map(|line| {
        let fields: Vec<_> = line.split('\t').collect();
        Place {
            method: MethodToken(fields[0].parse().unwrap()),
            offset: IlOffset(fields[1].parse().unwrap()),
            name: fields[2].into(),
            source: SourceLine {
                file: fields[3].into(),
                line: fields[4].parse().unwrap(),
            },
        }
    });
    let places: Vec<_> = places.collect();
    assert!(places.len() > 20);
    (running, places)
}

/// The runtime's own list of the code that has run.
#[tokio::main(flavor = "current_thread")]
async fn rundown(process: &Running) -> CodeMap {
    let provider = Provider::new(code::PROVIDER, code::KEYWORDS, code::LEVEL);
    let client = Client::attach(process.id()).await.unwrap();
    let mut session = client
        .trace(Tracing::new([provider]).rundown(Rundown::USUAL))
        .await
        .unwrap();
    let mut nettrace = Vec::new();
    session.stop();
    session.read_to_end(&mut nettrace).await.unwrap();
    let mut map = CodeMap::default();
    let apply = |item: Item<'_>| {
        if let Item::Event(event) = item {
            map.apply(&event);
        }
    };
    Reader::default().push(&nettrace, apply).unwrap();
    map
}

/// The executable mappings of files.
struct Mappings(Vec<(Range<u64>, u64, PathBuf)>);

impl Mappings {
    fn of(process: &Running) -> Self {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", process.id())).unwrap();
        let hex = |text| u64::from_str_radix(text, 16).unwrap();
        let mappings = maps.lines().filter_map(|line| {
            let fields: Vec<_> = line.split(' ').collect();
            let (start, end) = fields[0].split_once('-')?;
            let path = &line[line.find('/')?..];
            fields[1]
                .contains('x')
                .then(|| (hex(start)..hex(end), hex(fields[2]), path.into()))
        });
        Self(mappings.collect())
    }

    fn file_offset(&self, address: u64) -> Option<(&Path, u64)> {
        let (range, offset, path) = self.0.iter().find(|mapping| mapping.0.contains(&address))?;
        Some((path, address - range.start + offset))
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|mapping| &*mapping.2)
    }
}
