//! Async callers on .NET 8 to 10, which the sampler reads from the heap: the lines of their awaits,
//! and other builds, collectors and deployments. `dotnet_truth` has the constructs.

mod truth;

use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use awaitscope_dotnet_sdk::{App, Running, Sdk};
use awaitscope_tests::{Record, Recording, Stack, wait_for_cpu_time};
use truth::Truth;

const SCENES: &str = "tests/dotnet-apps/scenes";
const TWINS: &str = "tests/dotnet-apps/scenes/twins";
const RUNTIME_ASYNC: (&str, &str) = ("RuntimeAsync", "true");

/// Each program keeps two cores busy.
fn turn() -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}

fn build(sdk: &Sdk, properties: &[(&str, &str)]) -> App {
    let project = sdk.project(SCENES).input("tests/dotnet-apps/Common.cs");
    properties
        .iter()
        .fold(project, |project, (name, value)| {
            project.property(name, value)
        })
        .build()
}

/// `AWAITSCOPE_TEST_SECONDS` makes each recording longer, for figures.
fn record(running: &Running, seconds: f64, options: &[&str]) -> Recording {
    let seconds =
        std::env::var("AWAITSCOPE_TEST_SECONDS").map_or(seconds, |given| given.parse().unwrap());
    let recording = Record::new()
        .args(options)
        .for_cpu_time(running.id(), seconds);
    assert!(recording.status.success() && !recording.stderr.contains("warning"));
    recording
}

fn play(command: &mut Command, options: &[&str]) -> Recording {
    let _turn = turn();
    println!("--- {command:?}");
    let mut running = Running::spawn(command);
    assert_eq!(running.read_line(), "ready");
    // The agent learns one pooled type of a chain in each tick, which must be a small part of this.
    record(&running, 3.0, options)
}

/// The recordings are short, so the first samples of each new type weigh much.
fn assert_mostly_whole(folder: &str, recording: &Recording) {
    let (mut whole, mut total) = (0, 0);
    for (leaf, tally) in Truth::of(folder).judge(recording) {
        assert!(2 * tally.whole > tally.total(), "{leaf}: {tally:?}");
        (whole, total) = (whole + tally.whole, total + tally.total());
    }
    assert!(10 * whole >= 9 * total, "{whole} of {total}");
}

#[test]
fn each_way_of_awaiting_has_its_callers() {
    for sdk in Sdk::all() {
        let recording = play(&mut sdk.command(&build(&sdk, &[])), &["--lines"]);
        assert_mostly_whole(SCENES, &recording);

        let starts =
            |stack: &Stack, prefix| stack.frames.iter().any(|frame| frame.starts_with(prefix));
        let is_pool = |stack: &Stack| starts(stack, "System.Threading.PortableThreadPool");
        assert!(recording.count(|stack| stack.has("[executor]")) > 0);
        assert_eq!(
            recording
                .count(|stack| starts(stack, "Leaves.") && is_pool(stack) && !stack.admits_loss()),
            0
        );
        assert_eq!(
            recording.count(
                |stack| starts(stack, "Leaves.OwnThread") && stack.frames[0].starts_with('[')
            ),
            0
        );
    }
}

#[test]
fn state_machines_of_a_debug_build_have_their_callers() {
    let sdk = Sdk::version(8);
    let app = build(&sdk, &[("Configuration", "Debug")]);
    assert_mostly_whole(
        SCENES,
        &play(sdk.command(&app).args(["--compact", "50"]), &["--lines"]),
    );
}

#[test]
fn runtime_async_methods_have_their_callers() {
    let sdk = Sdk::version(10);
    let app = build(&sdk, &[RUNTIME_ASYNC]);
    let play_with = |setting| {
        play(
            sdk.command(&app)
                .envs([("DOTNET_RuntimeAsync", "1"), (setting, "0")]),
            &["--lines"],
        )
    };
    assert_mostly_whole(SCENES, &play_with("DOTNET_TC_CallCounting"));

    // Optimized code lacks the methods that were inlined, or left by a tail call.
    let truth = Truth::of(SCENES);
    let optimized = truth.judge(&play_with("DOTNET_TieredCompilation"));
    for leaf in ["Leaves.Tasks", "Leaves.Generic", "Leaves.Timeout"] {
        assert!(
            2 * optimized[leaf].whole > optimized[leaf].total(),
            "{leaf}"
        );
    }
}

#[test]
fn stale_words_and_reused_boxes_give_no_wrong_caller() {
    let server_gc = ("DOTNET_gcServer", "1");
    let other_gc = ("DOTNET_GCName", "libclrgc.so");
    let runtime_async = [
        ("DOTNET_RuntimeAsync", "1"),
        ("DOTNET_TC_CallCounting", "0"),
    ];
    for (major, properties, settings) in [
        (
            8,
            &[][..],
            &[server_gc, ("DOTNET_TieredCompilation", "0")][..],
        ),
        (9, &[], &[other_gc, ("DOTNET_EnableWriteXorExecute", "0")]),
        (10, &[], &[server_gc]),
        (10, &[RUNTIME_ASYNC], &runtime_async),
    ] {
        let sdk = Sdk::version(major);
        let mut command = sdk.command(&build(&sdk, properties));
        command.envs(settings.iter().copied());
        command.args(["--compact", "5", "--twins"]);
        assert_mostly_whole(TWINS, &play(&mut command, &["--lines"]));
    }
}

#[test]
fn a_single_file_app_has_its_callers() {
    for sdk in [Sdk::version(8), Sdk::newest()] {
        let packs = sdk
            .runtime()
            .root()
            .join("packs/Microsoft.NETCore.App.Host.linux-x64");
        let pack = packs.read_dir().unwrap().next().unwrap().unwrap().path();
        let folder = tempfile::tempdir().unwrap();
        let mut bundler = sdk.command(&sdk.project("dotnet/tests/apps/bundler").build());
        bundler.arg(pack.join("runtimes/linux-x64/native/singlefilehost"));
        bundler
            .arg(build(&sdk, &[]).dll())
            .arg(folder.path())
            .arg("plain");
        let mut bundler = Running::spawn(&mut bundler);
        let mut command = Command::new(bundler.read_line());
        assert!(bundler.wait().success());
        command.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1");
        command.arg("--twins");
        assert_mostly_whole(TWINS, &play(&mut command, &["--lines"]));
    }
}

#[test]
fn a_command_has_its_callers_too() {
    let sdk = Sdk::newest();
    let app = build(&sdk, &[]);
    let _turn = turn();
    let dotnet = sdk.runtime().root().join("dotnet");
    let recorder = Record::new()
        .args(["--lines", "--"])
        .args([dotnet, app.dll()]);
    let recorder = recorder.start_with(|agent| _ = agent.stdin(Stdio::piped()));
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", recorder.id())).unwrap();
    wait_for_cpu_time(children.trim().parse().unwrap(), 3.0);
    assert_mostly_whole(SCENES, &recorder.interrupt());
}

#[test]
fn physical_stacks_have_managed_names_and_no_callers() {
    let sdk = Sdk::newest();
    let app = build(&sdk, &[]);
    let recording = play(
        sdk.command(&app).args(["Tasks"; 8]),
        &["--stacks", "physical"],
    );
    let is_resumed = |stack: &Stack| {
        stack.has("Leaves.Tasks") && stack.has("Tasks.Inner") && !stack.has("Tasks.Outer")
    };
    assert!(2 * recording.count(is_resumed) > recording.count(|stack| stack.has("Leaves.Tasks")));
    assert_eq!(recording.stat("joined") + recording.stat("context_lost"), 0);
}
