//! Physical stacks of .NET programs: whole, named, and with no caller skipped or invented.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use awaitscope_dotnet_sdk::{App, Running, Runtime, Sdk, powershell};
use awaitscope_tests::{Record, Recording, Stack, is_rare, workspace};

const SCENES: [&str; 9] = [
    "Tiny_A_B_C",
    "Replaced_A",
    "Virtual",
    "Large_A",
    "Sized_A",
    "Finally_A",
    "Catch_A",
    "Sort_Compare",
    "Dynamic_A_B",
];

fn turn() -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}

fn physical() -> Record {
    Record::new().args(["--stacks", "physical"])
}

/// Newer runtimes run it too.
fn calls() -> App {
    Sdk::version(8).project("tests/dotnet-apps/calls").build()
}

fn attach(command: &mut Command, record: Record, seconds: f64) -> Recording {
    let _turn = turn();
    println!("--- {command:?}");
    let mut running = Running::spawn(command.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"));
    assert_eq!(running.read_line(), "ready");
    let recording = record.for_cpu_time(running.id(), seconds);
    assert!(recording.status.success() && !recording.stderr.contains("warning"));
    recording
}

/// Whether each of the program's methods is under the one that its name says.
fn is_true(stack: &Stack) -> bool {
    let mut own = stack.within("Calls.");
    own.retain(|name| !name.contains(['.', ' ']) && !matches!(*name, "Make" | "Catch_Throw"));
    // A handler is a second frame of its method.
    own.dedup_by(|inner, outer| inner == outer && matches!(*inner, "Finally" | "Catch"));
    if let Some(at) = stack.frames.iter().position(|frame| frame == "Dynamic_A") {
        if stack.frames[at - 1] != "Calls.Dynamic" {
            return false;
        }
        own.insert(own.len().min(2), "Dynamic_A");
    }
    let callers = own.iter().map(|name| match name.rsplit_once('_') {
        Some((caller, _)) => Some(caller),
        None => (*name != "Main").then_some("Main"),
    });
    callers.eq([None]
        .into_iter()
        .chain(own.iter().copied().map(Some))
        .take(own.len()))
}

fn assert_true_calls(recording: &Recording) {
    assert_whole_and_named(recording);
    let whole = recording.stacks.iter().filter(|stack| !stack.admits_loss());
    let wrong: Vec<_> = whole.filter(|stack| !is_true(stack)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    for scene in SCENES {
        let name = format!("Calls.{scene}");
        assert!(recording.count(|stack| stack.has(&name)) > 0, "{scene}");
    }
    // `Main` does next to nothing itself, so what ends there has lost a caller.
    let is_orphan = |stack: &Stack| match &stack.frames[..] {
        [.., caller, leaf] => caller == "Calls.Main" && !leaf.starts_with("Calls."),
        _ => false,
    };
    assert!(recording.count(is_orphan) <= 2);
    // One of the framework's methods that has a single caller.
    for stack in &recording.stacks {
        if let Some(at) = stack
            .frames
            .iter()
            .position(|frame| frame.ends_with(".PickPivotAndPartition"))
        {
            assert!(
                stack.admits_loss() || stack.frames[at - 1].ends_with(".IntroSort"),
                "{stack:?}"
            );
        }
    }
    assert!(100 * recording.stat("frame_pointer_walks") <= recording.stat("samples"));
}

fn assert_whole_and_named(recording: &Recording) {
    let is_unnamed = |frame: &str| {
        frame.starts_with("anon+") || frame.contains(".dll+") || frame == "[unknown method]"
    };
    let is_managed = |frame: &str| {
        frame.contains('.') && !frame.contains("+0x") && frame.starts_with(char::is_uppercase)
    };
    let frames = |wanted: &dyn Fn(&str) -> bool| -> u64 {
        let in_stack =
            |stack: &Stack| stack.frames.iter().filter(|frame| wanted(frame)).count() as u64;
        recording
            .stacks
            .iter()
            .map(|stack| stack.count * in_stack(stack))
            .sum()
    };
    let (named, unnamed) = (frames(&is_managed), frames(&is_unnamed));
    let (samples, cut) = (recording.stat("samples"), recording.stat("truncated"));
    println!(
        "{cut} of {samples} stacks are cut; {named} managed frames have names, {unnamed} have none"
    );
    assert!(samples > 200 && is_rare(cut, samples));
    assert!(named > samples && named >= 99 * unnamed);
}

#[test]
fn each_kind_of_frame_is_under_its_caller() {
    let app = calls();
    for runtime in Runtime::all() {
        // Calls are not counted for an hour, so loops are replaced on the stack each time, and the
        // framework stays precompiled.
        let mut command = runtime.command(&app);
        command.env("DOTNET_TC_CallCountingDelayMs", "36EE80");
        assert_true_calls(&attach(&mut command, physical(), 1.5));
    }
}

#[test]
fn code_in_anonymous_memory_unwinds_too() {
    let mut command = Sdk::newest().command(&calls());
    command.env("DOTNET_EnableWriteXorExecute", "0");
    assert_true_calls(&attach(&mut command, physical(), 1.5));
}

fn bundle(sdk: &Sdk, folder: &Path) -> PathBuf {
    let packs = sdk
        .runtime()
        .root()
        .join("packs/Microsoft.NETCore.App.Host.linux-x64");
    let pack = packs.read_dir().unwrap().next().unwrap().unwrap().path();
    let mut command = sdk.command(&sdk.project("dotnet/tests/apps/bundler").build());
    command.arg(pack.join("runtimes/linux-x64/native/singlefilehost"));
    let mut bundler = Running::spawn(command.arg(calls().dll()).arg(folder).arg("plain"));
    let path = bundler.read_line().into();
    assert!(bundler.wait().success());
    path
}

#[test]
fn a_single_file_app_unwinds_and_has_lines() {
    for sdk in [Sdk::version(8), Sdk::newest()] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(bundle(&sdk, folder.path()));
        command.env("DOTNET_TieredCompilation", "0");
        let mut recording = attach(&mut command, physical().args(["--lines"]), 1.5);
        let source = workspace().join("tests/dotnet-apps/calls/Program.cs");
        let text = std::fs::read_to_string(&source).unwrap();
        let line = 1 + text
            .lines()
            .position(|line| line.trim() == "Tiny();")
            .unwrap();
        let caller = format!("Calls.Main ({}:{line})", source.display());
        let is_tiny = |stack: &Stack| !stack.within("Calls.Tiny_A").is_empty();
        let score = recording.score_where(is_tiny, |stack| stack.has(&caller));
        assert!(score.wrong.is_empty(), "{:?}", score.wrong);

        for frame in recording
            .stacks
            .iter_mut()
            .flat_map(|stack| &mut stack.frames)
        {
            frame.truncate(frame.find(" (").unwrap_or(frame.len()));
        }
        assert_true_calls(&recording);
    }
}

#[test]
fn the_profile_says_which_runtime_and_collector_ran() {
    let (app, folder) = (calls(), tempfile::tempdir().unwrap());
    let graph = folder.path().join("a.svg");
    for (server, concurrent, cpus, mode) in [
        ("0", "1", "2", "workstation, concurrent<"),
        ("1", "0", "2", "server<"),
        ("1", "0", "1", "workstation<"),
    ] {
        let mut command = Sdk::version(9).command(&app);
        command.envs([
            ("DOTNET_gcServer", server),
            ("DOTNET_gcConcurrent", concurrent),
            ("DOTNET_PROCESSOR_COUNT", cpus),
        ]);
        attach(
            &mut command,
            physical().args([Path::new("-o"), &graph]),
            0.1,
        );
        let text = std::fs::read_to_string(&graph).unwrap();
        assert!(text.contains(": .NET 9.0.") && text.contains(&format!(", GC {mode}")));
    }
}

#[test]
fn a_pdb_of_another_build_gives_a_warning_and_no_lines() {
    let (sdk, folder) = (Sdk::version(8), tempfile::tempdir().unwrap());
    let (app, other) = (calls(), sdk.project("dotnet/tests/apps/bundler").build());
    for name in ["Calls.dll", "Calls.runtimeconfig.json"] {
        std::fs::copy(app.directory().join(name), folder.path().join(name)).unwrap();
    }
    std::fs::copy(
        other.dll().with_extension("pdb"),
        folder.path().join("Calls.pdb"),
    )
    .unwrap();
    let _turn = turn();
    let mut running = Running::spawn(sdk.runtime().dotnet().arg(folder.path().join("Calls.dll")));
    assert_eq!(running.read_line(), "ready");
    let recording = physical().args(["--lines"]).for_cpu_time(running.id(), 0.1);
    assert!(
        recording
            .stderr
            .contains("Calls.pdb: it is of another build")
    );
    assert!(recording.count(|stack| stack.has("Calls.Main")) > 0);
}

/// It is self-contained.
#[test]
fn powershell_is_whole_and_named() {
    let script = "'ready'; while ($true) {
        1..300 | ForEach-Object { [pscustomobject]@{ n = $_; text = \"item $_\" -replace '\\d', 'x' } } |
            Sort-Object text, n | ConvertTo-Json | ConvertFrom-Json | Out-String | Out-Null
        try { throw 'no' } catch { }
    }";
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(powershell());
    command.args(["-NoProfile", "-NonInteractive", "-Command", script]);
    command.env("HOME", home.path()).envs([
        ("POWERSHELL_TELEMETRY_OPTOUT", "1"),
        ("POWERSHELL_UPDATECHECK", "Off"),
    ]);
    assert_whole_and_named(&attach(&mut command, physical(), 4.0));
}

/// It waits for its arguments, which come through a pipe, until it is recorded.
#[test]
fn the_compiler_is_whole_and_named() {
    let (sdk, folder) = (Sdk::newest(), tempfile::tempdir().unwrap());
    let class = |n| {
        format!(
            "class C{n} {{ public async Task<int> F(int[] a) {{ await Task.Yield(); return a.Where(x => x > {n}).Sum(x => $\"{{x}}\".Length); }} }}\n"
        )
    };
    let source = folder.path().join("a.cs");
    let classes: String = (0..1000).map(class).collect();
    std::fs::write(
        &source,
        format!("using System.Linq; using System.Threading.Tasks;\n{classes}"),
    )
    .unwrap();
    let runtime = sdk.runtime();
    let references = ["System.Private.CoreLib", "System.Runtime", "System.Linq"]
        .map(|name| format!("-r:{}/{name}.dll", runtime.framework().display()));

    let pipe = folder.path().join("arguments");
    assert!(
        Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );

    let _turn = turn();
    let mut compiler = Running::spawn(
        runtime
            .dotnet()
            .current_dir(&folder)
            .arg(sdk.csc())
            .arg("@arguments"),
    );
    let mut arguments = File::options().write(true).open(&pipe).unwrap();
    let recorder = physical().args(["-F", "99"]).pid(compiler.id()).start();
    writeln!(
        arguments,
        "a.cs -target:library -optimize {}",
        references.join(" ")
    )
    .unwrap();
    drop(arguments);
    assert!(compiler.wait().success());
    assert_whole_and_named(&recorder.finish());
}
