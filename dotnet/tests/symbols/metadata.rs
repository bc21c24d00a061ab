//! Types, fields and PDBs of real assemblies.

use awaitscope_dotnet::assembly::{
    FieldToken, IlOffset, MethodToken, Pdb, StateMachineKind, TypeName, TypeToken,
};
use awaitscope_dotnet_sdk::{Runtime, Sdk};
use symbolic_ppdb::{PortablePdb, PortablePdbCache, PortablePdbCacheConverter};

use crate::{assembly, bytes, core_library, names_app};

#[test]
fn the_core_library_has_the_fields_of_a_task() {
    for runtime in Runtime::all() {
        let assembly = assembly(&core_library(&runtime));
        let metadata = assembly.metadata();
        assert_eq!(metadata.assembly_name(), Some("System.Private.CoreLib"));
        let (namespace, name) = ("System.Threading.Tasks", "Task");
        let task = metadata.find_type(namespace, name).unwrap();
        assert_eq!(metadata.type_name(task), Some(TypeName { namespace, name }));
        let field = metadata.find_field(task, "m_continuationObject").unwrap();
        assert_eq!(metadata.field_name(field), Some("m_continuationObject"));
        assert_eq!(metadata.find_field(task, "m_result"), None);

        let builder = metadata.find_type(
            "System.Runtime.CompilerServices",
            "AsyncTaskMethodBuilder`1",
        );
        let the_box = metadata
            .nested_type(builder.unwrap(), "AsyncStateMachineBox`1")
            .unwrap();
        assert_eq!(metadata.enclosing_type(the_box), builder);
        assert!(
            metadata
                .type_parameters(the_box)
                .eq(["TResult", "TStateMachine"])
        );
        assert!(metadata.find_field(the_box, "StateMachine").is_some());

        assert_eq!(metadata.field_name(FieldToken(task.0)), None);
        assert_eq!(metadata.type_name(TypeToken::of_row(0)), None);
        assert_eq!(metadata.method_type(MethodToken::of_row(1 << 20)), None);
    }
}

#[test]
fn every_async_method_of_the_core_library_has_its_states_once() {
    let assembly = assembly(&core_library(Sdk::version(9).runtime()));
    let metadata = assembly.metadata();
    let mut awaits = 0;
    for method in metadata.types().flat_map(|each| metadata.methods(each)) {
        if metadata
            .state_machine_kind(method)
            .is_some_and(|kind| kind != StateMachineKind::Iterator)
        {
            let machine = metadata.state_machine(method).unwrap();
            let found = assembly.awaits(metadata.find_method(machine, "MoveNext").unwrap());
            let mut states: Vec<_> = found.iter().map(|each| each.state).collect();
            states.sort();
            assert!(
                states.iter().copied().eq(0..states.len() as i32),
                "{:?}",
                metadata.full_type_name(machine)
            );
            awaits += states.len();
        }
    }
    assert!(awaits > 100);
}

#[test]
fn methods_know_their_state_machines_and_generic_parameters() {
    let assembly = assembly(&names_app(&Sdk::newest()).dll());
    let metadata = assembly.metadata();
    let cart = metadata.find_type("Shop", "Cart`1").unwrap();
    for (name, kind) in [
        ("Total", Some(StateMachineKind::Async)),
        ("Items", Some(StateMachineKind::Iterator)),
        ("Stream", Some(StateMachineKind::AsyncIterator)),
        ("get_Price", None),
    ] {
        let method = metadata.find_method(cart, name).unwrap();
        assert_eq!(metadata.method_type(method), Some(cart));
        assert_eq!(metadata.state_machine_kind(method), kind);
        let machine = metadata
            .state_machine(method)
            .and_then(|each| metadata.full_type_name(each));
        let prefix = format!("Shop.Cart`1+<{name}>d__");
        assert_eq!(
            machine.is_some_and(|name| name.starts_with(&prefix)),
            kind.is_some()
        );
    }
    let deep = metadata.nested_type(metadata.nested_type(cart, "Line").unwrap(), "Deep");
    let convert = metadata.find_method(deep.unwrap(), "Convert").unwrap();
    assert!(metadata.method_parameters(convert).eq(["TFrom", "TTo"]));
}

#[test]
fn another_pdb_reader_gives_the_same_lines() {
    let path = awaitscope_dotnet_sdk::powershell().with_file_name(
        "Modules/Microsoft.PowerShell.PSResourceGet/Microsoft.PowerShell.PSResourceGet.dll",
    );
    let (assembly, file) = (assembly(&path), bytes(&path.with_extension("pdb")));
    let pdb = assembly.check_pdb(Pdb::parse(&file).unwrap()).unwrap();
    let (mut converter, mut cache) = (PortablePdbCacheConverter::new(), Vec::new());
    converter
        .process_portable_pdb(&PortablePdb::parse(&file).unwrap())
        .unwrap();
    converter.serialize(&mut cache).unwrap();
    let theirs = PortablePdbCache::parse(&cache).unwrap();

    let mut compared = 0;
    let metadata = assembly.metadata();
    for method in metadata.types().flat_map(|each| metadata.methods(each)) {
        for offset in (0..400).step_by(13) {
            if let Some(ours) = pdb.line(&assembly, method, IlOffset(offset)) {
                let theirs = theirs.lookup(method.row(), offset).unwrap();
                assert_eq!((&*ours.file, ours.line), (theirs.file_name, theirs.line));
                compared += 1;
            }
        }
    }
    assert!(compared > 1000);
}
