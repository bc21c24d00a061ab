//! Damaged files give errors or no answers, and never a panic.

use std::sync::LazyLock;

use awaitscope_dotnet::assembly::{Assembly, Bundle, Bytes, IlOffset, Pdb, ReadyToRun, Rva};
use awaitscope_dotnet::symbols::{role_of, written_name};
use awaitscope_dotnet_sdk::Sdk;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::{bytes, names_app, project};

type Damage = (Vec<(Index, u8)>, Option<Index>);

/// Bytes to overwrite, and perhaps a place to cut the file off.
fn damage(most: usize) -> impl Strategy<Value = Damage> {
    let byte = prop_oneof![Just(0), Just(0xff), any::<u8>()];
    (
        prop::collection::vec((any::<Index>(), byte), 1..most),
        prop::option::weighted(0.1, any::<Index>()),
    )
}

/// Damages the part from `start` on.
fn damaged(file: &[u8], start: usize, (changes, cut): &Damage) -> Bytes {
    let mut file = file.to_vec();
    let size = file.len() - start;
    for (at, byte) in changes {
        file[start + at.index(size)] = *byte;
    }
    file.truncate(start + cut.map_or(size, |cut| cut.index(size)));
    Bytes::new(file)
}

fn ask_everything(assembly: &Assembly, pdb: &Pdb) {
    let metadata = assembly.metadata();
    for each in metadata.types().take(100) {
        let type_name = metadata.full_type_name(each).unwrap_or_default();
        metadata.find_field(each, "x");
        metadata.type_parameters(each).count();
        for method in metadata.methods(each).take(20) {
            role_of(&type_name, metadata.method_name(method).unwrap_or_default());
            metadata.state_machine(method);
            pdb.line(assembly, method, IlOffset(20));
            pdb.await_line(assembly, method, 0);
            if let Some(resumed) = assembly.awaits(method).first() {
                assembly.awaits_after(method, resumed);
            }
        }
    }
}

static AWAITS: LazyLock<[Bytes; 2]> = LazyLock::new(|| {
    let dll = project(&Sdk::newest(), "awaits").build().dll();
    [bytes(&dll), bytes(&dll.with_extension("pdb"))]
});
static IMAGES: LazyLock<[Bytes; 2]> = LazyLock::new(|| {
    [8, 10].map(|major| {
        bytes(
            &Sdk::version(major)
                .runtime()
                .framework()
                .join("System.Collections.Concurrent.dll"),
        )
    })
});
static EMBEDDED: LazyLock<Bytes> = LazyLock::new(|| bytes(&crate::names::embedded().dll()));
static BUNDLE: LazyLock<Bytes> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    bytes(&crate::bundles::bundle(
        &Sdk::newest(),
        folder.path(),
        "plain",
    ))
});

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn of_an_assembly(damage in damage(60)) {
        if let Ok(assembly) = Assembly::parse(damaged(&AWAITS[0], 0, &damage)) {
            ask_everything(&assembly, &Pdb::parse(&AWAITS[1]).unwrap());
        }
    }

    #[test]
    fn of_a_pdb(damage in damage(200)) {
        if let Ok(pdb) = Pdb::parse(&damaged(&AWAITS[1], 0, &damage)) {
            ask_everything(&Assembly::parse(AWAITS[0].clone()).unwrap(), &pdb);
        }
    }

    #[test]
    fn of_an_embedded_pdb(damage in damage(8)) {
        if let Ok(assembly) = Assembly::parse(damaged(&EMBEDDED, 0, &damage))
            && let Some(Ok(pdb)) = assembly.embedded_pdb()
        {
            ask_everything(&assembly, &pdb);
        }
    }

    #[test]
    fn of_names(type_name in r"([<>+`\[\\.é$|_1-]|>d|>[bg]__|<>c){0,12}", method in r"([<>.|#_9é]|>[bgm]__|\.ctor){0,9}") {
        prop_assert!(written_name(&type_name, &method).len() <= 3 * (type_name.len() + method.len()) + 32);
    }
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn of_precompiled_code(which in 0..2usize, damage in damage(2000)) {
        if let Ok(Some(image)) = ReadyToRun::parse(damaged(&IMAGES[which], 0, &damage)) {
            for function in image.functions() {
                image.find(Rva(function.start.0.midpoint(function.end.0)));
            }
            let ranges: Vec<_> = image.unwind_rules().map(|(range, _)| range).collect();
            prop_assert!(ranges.is_sorted_by(|one, next| one.end <= next.start));
        }
    }

    #[test]
    fn of_a_bundle_manifest(damage in damage(6)) {
        if let Ok(Some(bundle)) = Bundle::parse(&damaged(&BUNDLE, BUNDLE.len() - 900, &damage)) {
            let sizes = bundle.files().iter().filter_map(|file| Some(file.contents().ok()?.len()));
            prop_assert!(sizes.max() <= Some(BUNDLE.len()));
        }
    }
}

#[test]
fn what_a_file_is_not_is_said() {
    let message = |error: awaitscope_dotnet::assembly::AssemblyError| error.to_string();
    let pdb = bytes(&names_app(&Sdk::newest()).dll().with_extension("pdb"));
    assert!(message(Assembly::parse(pdb).unwrap_err()).starts_with("it is not a PE file"));
    let windows = Bytes::new(b"Microsoft C/C++ MSF 7.00\r\n");
    assert!(message(Pdb::parse(&windows).unwrap_err()).contains("DebugType portable"));
    assert!(ReadyToRun::parse(AWAITS[0].clone()).unwrap().is_none());
}
