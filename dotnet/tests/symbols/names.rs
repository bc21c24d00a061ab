//! The names and lines of compiled C#.

use std::fs;

use awaitscope_dotnet::assembly::AssemblyError;
use awaitscope_dotnet::code::PdbReference;
use awaitscope_dotnet::symbols::{Beside, Position, Symbols, written_name};
use awaitscope_dotnet_sdk::{App, Runtime, Sdk};

use crate::{Place, module, names_app, project, run_names, rundown};

fn check(symbols: &mut Symbols<Beside>, path: &std::path::Path, places: &[Place]) {
    for place in places {
        let frame = symbols
            .method(&module(path), place.method, Position::Il(place.offset))
            .unwrap();
        assert_eq!(
            (&frame.name, frame.source.as_ref()),
            (&place.name, Some(&place.source))
        );
    }
    assert!(symbols.problems().is_empty());
}

#[test]
fn metadata_and_events_give_the_written_names_and_lines() {
    for runtime in Runtime::all() {
        let app = names_app(&runtime.sdk());
        let (running, places) = run_names(&mut runtime.command(&app));
        let mut symbols = Symbols::new(Beside::default());
        check(&mut symbols, &app.dll(), &places);

        let map = rundown(&running);
        for place in &places {
            let mut bodies = map.bodies().filter(|code| code.token == place.method.0);
            let code = bodies
                .find(|code| code.module().unwrap().path.ends_with("Names.dll"))
                .unwrap();
            assert_eq!(written_name(&code.type_name, &code.name), place.name);
            let mut addresses = code.start..code.start + u64::from(code.size);
            let has_line =
                |address| symbols.code(code, address).source.as_ref() == Some(&place.source);
            assert!(addresses.any(has_line), "{place:?}");
        }
    }
}

pub fn embedded() -> App {
    project(&Sdk::newest(), "names")
        .property("DebugType", "embedded")
        .build()
}

#[test]
fn an_embedded_pdb_gives_lines() {
    let app = embedded();
    assert!(!app.dll().with_extension("pdb").exists());
    let (_, places) = run_names(&mut Sdk::newest().command(&app));
    check(&mut Symbols::new(Beside::default()), &app.dll(), &places);
}

#[test]
fn a_recording_finds_its_files_beside_it_and_passes_over_other_builds() {
    let (app, other) = (names_app(&Sdk::newest()), names_app(&Sdk::version(8)));
    let (running, places) = run_names(&mut Sdk::newest().command(&app));
    check(
        &mut Symbols::new(Beside(vec![app.directory().into()])),
        "/app/Names.dll".as_ref(),
        &places,
    );

    let map = rundown(&running);
    let loaded = map
        .modules()
        .find(|module| module.path.ends_with("Names.dll"))
        .unwrap();
    let mut symbols = Symbols::new(Beside(vec![other.directory().into()]));
    let frame = symbols.method(loaded, places[0].method, Position::Il(places[0].offset));
    assert_eq!(frame.unwrap().source.as_ref(), Some(&places[0].source));
}

#[test]
fn files_of_another_build_give_no_line_and_a_reason() {
    let (app, other) = (names_app(&Sdk::newest()), names_app(&Sdk::version(8)));
    let (_, places) = run_names(&mut Sdk::newest().command(&app));
    let (method, position) = (places[0].method, Position::Il(places[0].offset));
    let folder = tempfile::tempdir().unwrap();
    let (dll, pdb) = (
        folder.path().join("Names.dll"),
        folder.path().join("Names.pdb"),
    );
    fs::copy(app.dll(), &dll).unwrap();
    fs::copy(other.dll().with_extension("pdb"), &pdb).unwrap();

    let mut symbols = Symbols::new(Beside::default());
    let frame = symbols.method(&module(&dll), method, position).unwrap();
    assert_eq!((&*frame.name, frame.source), ("Program.Main", None));
    let mut replaced = module(&dll);
    replaced.pdb = Some(PdbReference {
        guid: [1; 16],
        age: 1,
        path: String::new(),
    });
    assert_eq!(symbols.method(&replaced, method, position), None);
    let missing = folder.path().join("Missing.dll");
    assert_eq!(symbols.method(&module(&missing), method, position), None);

    let problems = symbols.problems();
    assert!(
        problems
            .iter()
            .map(|problem| &problem.path)
            .eq([&pdb, &dll, &missing])
    );
    assert!(
        problems[..2]
            .iter()
            .all(|problem| matches!(problem.error, Some(AssemblyError::OtherBuild)))
    );
    assert!(
        problems[2]
            .to_string()
            .ends_with("Missing.dll: it was not found")
    );
}

#[test]
fn stubs_and_rarer_generated_names_are_readable() {
    for (type_name, method, written) in [
        ("dynamicClass", "IL_STUB_PInvoke", "IL_STUB_PInvoke"),
        (
            "dynamicClass",
            "InvokeStub_Cart.Total",
            "InvokeStub_Cart.Total",
        ),
        ("dynamicClass", "one;two\n", "one_two_"),
        ("Program", "<Main>", "Program.Main"),
        ("Shop.Cart", "<Clone>$", "Shop.Cart.Clone"),
        ("Shop.Cart", "<>n__0", "Shop.Cart.base"),
        (
            "Shop.Cart+<>c__DisplayClass3_0",
            ".ctor",
            "Shop.Cart.closure",
        ),
        ("Shop.Cart+<Items>d__3", ".ctor", "Shop.Cart.Items.new"),
        (
            "Shop.Cart+<Items>d__3",
            "System.IDisposable.Dispose",
            "Shop.Cart.Items.Dispose",
        ),
        (
            "<>f__AnonymousType0`1[System.Int32]",
            "Equals",
            "AnonymousType.Equals",
        ),
        (
            "<PrivateImplementationDetails>",
            "Hash",
            "PrivateImplementationDetails.Hash",
        ),
    ] {
        assert_eq!(written_name(type_name, method), written);
    }
}
