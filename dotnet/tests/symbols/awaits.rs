//! From a state to the line of its await.

use awaitscope_dotnet::assembly::MethodToken;
use awaitscope_dotnet::symbols::{Beside, Position, Symbols};
use awaitscope_dotnet_sdk::{App, Running, Sdk};

use crate::{assembly, module, project};

/// The method, state and line of each suspension of the app, in the order of time.
fn history(sdk: &Sdk, app: &App) -> Vec<(MethodToken, i32, u32)> {
    let mut running = Running::spawn(&mut sdk.command(app));
    let lines = std::iter::repeat_with(|| running.read_line()).take_while(|line| line != "done");
    let numbers = |line: String| {
        line.split('\t')
            .map(|field| field.parse().unwrap())
            .collect::<Vec<u32>>()
    };
    lines
        .map(numbers)
        .map(|row| (MethodToken(row[0]), row[1] as i32, row[2]))
        .collect()
}

/// The same for each await that the app reaches, once.
fn suspensions(sdk: &Sdk, app: &App) -> Vec<(MethodToken, i32, u32)> {
    let mut all = history(sdk, app);
    all.sort();
    all.dedup();
    all
}

fn line(symbols: &mut Symbols<Beside>, app: &App, method: MethodToken, state: i32) -> Option<u32> {
    let frame = symbols.method(&module(&app.dll()), method, Position::Await(state));
    Some(frame.unwrap().source?.line)
}

#[test]
fn each_state_is_on_the_line_where_the_machine_really_waits() {
    let builds = Sdk::all().into_iter().map(|sdk| (sdk, "Release"));
    for (sdk, configuration) in builds.chain([(Sdk::newest(), "Debug")]) {
        let app = project(&sdk, "awaits")
            .property("Configuration", configuration)
            .build();
        let mut symbols = Symbols::new(Beside::default());
        let suspensions = suspensions(&sdk, &app);
        assert_eq!(suspensions.len(), 41);
        for (method, state, expected) in suspensions {
            let found = line(&mut symbols, &app, method, state);
            assert_eq!(found, Some(expected), "{} {configuration}", sdk.runtime());
            for idle in [-1, -2, -4, 99] {
                assert_eq!(line(&mut symbols, &app, method, idle), None);
            }
        }
    }
}

#[test]
fn the_awaits_after_one_include_where_the_machine_really_waits_next() {
    let sdk = Sdk::newest();
    for configuration in ["Release", "Debug"] {
        let app = project(&sdk, "awaits")
            .property("Configuration", configuration)
            .build();
        let assembly = assembly(&app.dll());
        let after = |method, state| {
            let awaits = assembly.awaits(method);
            let resumed = awaits.iter().find(|it| it.state == state).unwrap();
            let reached = assembly.awaits_after(method, resumed)?;
            Some(Vec::from_iter(reached.iter().map(|it| it.state)))
        };
        let mut checked = 0;
        for pair in history(&sdk, &app).windows(2) {
            let [(method, state, _), (next_method, next, _)] = [pair[0], pair[1]];
            if let Some(reached) = after(method, state).filter(|_| method == next_method) {
                assert!(reached.contains(&next), "{configuration}: {pair:?}");
                checked += 1;
            }
        }
        assert!(checked >= 30, "{configuration}: {checked}");

        let metadata = assembly.metadata();
        let machine = |name: &str| {
            let is_named = |it: &_| metadata.full_type_name(*it).unwrap().contains(name);
            let mut methods = metadata.methods(metadata.types().find(is_named).unwrap());
            methods
                .find(|it| metadata.method_name(*it) == Some("MoveNext"))
                .unwrap()
        };
        assert_eq!(after(machine("<Many>"), 8), Some(vec![9, 10]));
        assert_eq!(after(machine("<Many>"), 10), Some(vec![]));
        assert_eq!(after(machine("<Forgetful>"), 0), None);
        assert_eq!(after(machine("<Iterator>"), 0), None);
    }
}

#[test]
fn runtime_async_has_its_awaits_on_the_same_lines() {
    let sdk = Sdk::newest();
    let machines = project(&sdk, "awaits").build();
    let app = project(&sdk, "awaits")
        .property("Features", "runtime-async=on")
        .property("EnablePreviewFeatures", "true")
        .property("NoWarn", "SYSLIB5007")
        .build();
    let mut symbols = Symbols::new(Beside::default());
    let truth = suspensions(&sdk, &machines);
    let assembly = assembly(&app.dll());
    let metadata = assembly.metadata();
    let shapes = metadata.find_type("", "Shapes").unwrap();
    for name in ["Branches", "Handlers", "Disposals", "Many"] {
        let mut expected: Vec<_> = truth
            .iter()
            .filter_map(|&(method, _, line)| {
                let frame = symbols.method(&module(&machines.dll()), method, Position::Anywhere)?;
                (frame.name == format!("Shapes.{name}")).then_some(Some(line))
            })
            .collect();
        let method = metadata.find_method(shapes, name).unwrap();
        assert!(metadata.is_runtime_async(method));
        let awaits = assembly.awaits(method).into_iter();
        let mut found: Vec<_> = awaits
            .map(|each| line(&mut symbols, &app, method, each.state))
            .collect();
        expected.sort();
        found.sort();
        assert_eq!(found, expected, "{name}");
    }
}
