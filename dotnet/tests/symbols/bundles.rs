//! Self-contained single-file apps.

use std::path::{Path, PathBuf};
use std::process::Command;

use awaitscope_dotnet::assembly::{Bundle, Deployment};
use awaitscope_dotnet::symbols::{Beside, Position, Symbols};
use awaitscope_dotnet_sdk::{Running, Sdk, powershell};

use crate::precompiled::compare_with_rundown;
use crate::{Mappings, bytes, core_library, names_app, project, run_names, rundown};

pub fn bundle(sdk: &Sdk, folder: &Path, kind: &str) -> PathBuf {
    let packs = sdk
        .runtime()
        .root()
        .join("packs/Microsoft.NETCore.App.Host.linux-x64");
    let pack = packs.read_dir().unwrap().next().unwrap().unwrap().path();
    let mut command = sdk.command(&project(sdk, "bundler").build());
    command.arg(pack.join("runtimes/linux-x64/native/singlefilehost"));
    command.arg(names_app(sdk).dll()).arg(folder).arg(kind);
    let mut bundler = Running::spawn(&mut command);
    let path = bundler.read_line().into();
    assert!(bundler.wait().success());
    path
}

/// Also checks the names and lines of the app's own methods.
fn run(executable: &Path) -> (Running, Symbols<Beside>) {
    let mut command = Command::new(executable);
    let (running, places) = run_names(command.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"));
    assert_eq!(
        Mappings::of(&running)
            .paths()
            .find_map(Deployment::of_library),
        None
    );
    assert_eq!(
        Deployment::of_executable(&bytes(executable)),
        Some(Deployment::SingleFile)
    );

    let mut symbols = Symbols::new(Beside::default()).with_executable(executable);
    let map = rundown(&running);
    let module = map
        .modules()
        .find(|module| module.path.contains("Names"))
        .unwrap();
    for place in places {
        let frame = symbols.method(module, place.method, Position::Il(place.offset));
        let frame = frame.unwrap_or_else(|| panic!("{module:?} {:?}", symbols.problems()));
        assert_eq!((frame.name, frame.source), (place.name, Some(place.source)));
    }
    (running, symbols)
}

#[test]
fn code_that_is_mapped_from_a_bundle_is_named() {
    for sdk in [Sdk::version(8), Sdk::newest()] {
        let folder = tempfile::tempdir().unwrap();
        let (running, mut symbols) = run(&bundle(&sdk, folder.path(), "plain"));
        assert!(compare_with_rundown(&running, &mut symbols) > 500);
    }
}

#[test]
fn a_compressed_bundle_gives_its_assemblies() {
    let (sdk, folder) = (Sdk::newest(), tempfile::tempdir().unwrap());
    let executable = bundle(&sdk, folder.path(), "compressed");
    run(&executable);
    let bundle = Bundle::parse(&bytes(&executable)).unwrap().unwrap();
    let file = bundle
        .files()
        .iter()
        .find(|file| file.path.contains("CoreLib"))
        .unwrap();
    assert!(file.compressed && bundle.file_at(file.offset).is_none());
    assert!(*file.contents().unwrap() == *bytes(&core_library(sdk.runtime())));
}

#[test]
fn other_executables_are_no_bundles() {
    for path in [powershell(), std::env::current_exe().unwrap()] {
        assert!(Bundle::parse(&bytes(&path)).unwrap().is_none());
        assert_eq!(Deployment::of_executable(&bytes(&path)), None);
    }
}
