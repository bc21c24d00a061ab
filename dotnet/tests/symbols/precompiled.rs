//! ReadyToRun code, named from its file alone.

use std::path::Path;
use std::process::Command;

use awaitscope_dotnet::assembly::{Deployment, NativeCode, Owner, Rva};
use awaitscope_dotnet::code::Tier;
use awaitscope_dotnet::symbols::{Beside, Symbols, written_name};
use awaitscope_dotnet_sdk::{Running, Runtime, Sdk, powershell};

use crate::{Mappings, assembly, core_library, image, names_app, project, run_names, rundown};

/// Returns how many methods were compared with the runtime's own list.
pub fn compare_with_rundown(process: &Running, symbols: &mut Symbols<Beside>) -> usize {
    let (map, mappings) = (rundown(process), Mappings::of(process));
    map.modules().for_each(|module| symbols.expect(module));
    let mut compared = 0;
    for code in map
        .bodies()
        .filter(|code| code.tier == Tier::ReadyToRun && code.size > 0)
    {
        let expected = written_name(&code.type_name, &code.name);
        for address in [code.start, code.start + u64::from(code.size) - 1] {
            let (path, offset) = mappings.file_offset(address).unwrap();
            let frame = symbols.mapped(path, offset);
            assert_eq!(
                frame.map(|frame| frame.name).as_ref(),
                Some(&expected),
                "{code:?}"
            );
        }
        assert_eq!(symbols.code(code, code.start).name, expected);
        compared += 1;
    }
    assert!(symbols.problems().is_empty(), "{:?}", symbols.problems());
    compared
}

fn deployment(process: &Running) -> Option<Deployment> {
    Mappings::of(process)
        .paths()
        .find_map(Deployment::of_library)
}

#[test]
fn the_framework_is_named_as_the_runtime_names_it() {
    for runtime in Runtime::all() {
        let (running, _) = run_names(&mut runtime.command(&names_app(&runtime.sdk())));
        assert!(compare_with_rundown(&running, &mut Symbols::new(Beside::default())) > 500);
        assert_eq!(deployment(&running), Some(Deployment::FrameworkDependent));
    }
}

#[test]
fn a_framework_of_another_version_is_passed_over() {
    let (sdk, other) = (Sdk::newest(), Sdk::version(9).runtime().framework().into());
    let (running, _) = run_names(&mut sdk.command(&names_app(&sdk)));
    assert!(compare_with_rundown(&running, &mut Symbols::new(Beside(vec![other]))) > 500);
}

#[test]
fn powershell_is_named_as_its_runtime_names_it() {
    let home = tempfile::tempdir().unwrap();
    let script = "1..9 | Sort-Object | ConvertTo-Json | Out-Null; 'ready'; [Console]::ReadLine()";
    let mut running = Running::spawn(
        Command::new(powershell())
            .args(["-NoProfile", "-NonInteractive", "-Command", script])
            .env("HOME", home.path())
            .env("POWERSHELL_TELEMETRY_OPTOUT", "1")
            .env("POWERSHELL_UPDATECHECK", "Off")
            .env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"),
    );
    assert!(running.read_line().ends_with("ready"));
    let compared = compare_with_rundown(&running, &mut Symbols::new(Beside::default()));

    assert!(compared > 5000);
    assert_eq!(deployment(&running), Some(Deployment::SelfContained));
}

#[test]
fn every_function_has_a_clean_name() {
    let mut paths: Vec<_> = Runtime::all().iter().map(core_library).collect();
    paths.push(powershell().with_file_name("System.Management.Automation.dll"));
    for path in paths {
        let (image, assembly) = (image(&path), assembly(&path));
        let metadata = assembly.metadata();
        let mut end = Rva(0);
        for function in image.functions() {
            let Some(NativeCode::Method(method)) = image.find(function.start) else {
                panic!("{path:?} {function:?}");
            };
            let Owner::Method(token) = method.owner else {
                panic!("{path:?} {method:?}");
            };
            let type_name = metadata.full_type_name(metadata.method_type(token).unwrap());
            let name = written_name(&type_name.unwrap(), metadata.method_name(token).unwrap());
            assert!(
                !name.contains(['<', '>', '`', '+', '|', '$']) && !name.contains(".."),
                "{name}"
            );
            assert!(end <= function.start);
            end = function.end;
        }
        let mut elsewhere = (end.0..end.0 + (1 << 20)).step_by(16).map(Rva);
        assert!(elsewhere.any(|address| image.find(address) == Some(NativeCode::ImportThunk)));
    }
}

#[test]
fn il_offsets_are_those_of_the_runtime() {
    for sdk in Sdk::all() {
        let app = project(&sdk, "frames").build();
        let mut running = Running::spawn(sdk.command(&app).arg("offsets"));
        let lines =
            std::iter::repeat_with(|| running.read_line()).take_while(|line| line != "done");
        let mut compared = 0;
        for line in lines {
            let fields: Vec<_> = line.split('\t').collect();
            let [token, native, il] = [1, 2, 3].map(|index| fields[index].parse::<u32>().unwrap());
            if il == 0 {
                // The runtime says so for code with no mapping too.
                continue;
            }
            // An instantiation cannot be told from its siblings, so one of them has to agree.
            let image = image(Path::new(fields[0]));
            let offsets: Vec<_> = image
                .functions()
                .filter_map(|function| {
                    let method = |address| match image.find(address)? {
                        NativeCode::Method(method) => Some(method),
                        NativeCode::ImportThunk => None,
                    };
                    let start = method(function.start)?;
                    let wanted = matches!(start.owner, Owner::Method(found) if found.0 == token);
                    method(Rva(start.entry.0 + native - 1))
                        .filter(|_| wanted)?
                        .il_offset
                })
                .collect();
            assert!(
                offsets.iter().any(|offset| offset.0 == il),
                "{line}: {offsets:?}"
            );
            compared += 1;
        }
        assert!(compared >= 5, "{compared}");
    }
}
