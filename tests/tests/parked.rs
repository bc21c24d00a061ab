//! `awaitscope tasks`, on programs whose tasks were all suspended before it started.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Output};

use awaitscope_dotnet_sdk::{App, Running, Sdk};
use awaitscope_tests::{Target, agent, fixture};
use serde_json::Value;

const SCENES: &str = include_str!("../dotnet-apps/parked/Scenes.cs");

/// By `stack cause`.
type Counts = BTreeMap<String, u64>;

fn run(wrapper: &[&str], pid: u32, options: &[&str]) -> Output {
    let mut command = Command::new("env");
    command.args(wrapper).arg(agent());
    command.args(["tasks", "-p", &pid.to_string()]);
    command.args(options).output().unwrap()
}

/// What `--json` printed.
struct Listing(Value);

impl Listing {
    fn of(pid: u32) -> Self {
        let output = run(&[], pid, &["--json"]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{said}");
        let listing = Self(serde_json::from_slice(&output.stdout).unwrap());
        assert_eq!(said.is_empty(), listing.losses().is_empty(), "{said}");
        let counts = Vec::from_iter(listing.groups().map(count));
        assert!(counts.is_sorted_by(|a, b| a >= b));
        assert_eq!(listing.0["tasks"], counts.iter().sum::<u64>());
        assert_eq!(listing.0["pid"], pid);
        listing
    }

    fn groups(&self) -> impl Iterator<Item = &Value> {
        self.0["groups"].as_array().unwrap().iter()
    }

    fn losses(&self) -> Vec<&str> {
        let all = self.0["lost"].as_object().unwrap().iter();
        let real = all.filter(|(_, value)| **value != 0 && **value != false);
        real.map(|(name, _)| name.as_str()).collect()
    }

    /// The groups by those of their functions that start with `prefix`.
    fn within(&self, prefix: &str) -> Counts {
        let mut counts = Counts::new();
        for group in self.groups() {
            let own = frames(group).filter_map(|it| text(it, "function").strip_prefix(prefix));
            // A function's closures have its name, and only the first spawns show what called `park`.
            let mut stack = Vec::from_iter(own.filter(|&name| name != "play"));
            stack.dedup_by(|inner, outer| inner == outer && prefix.contains("::"));
            let stack = stack.join(";");
            if !stack.is_empty() {
                let key = format!("{stack} {}", text(group, "waits_on"));
                *counts.entry(key).or_default() += count(group);
            }
        }
        counts
    }

    /// The line of `source` at which each frame is whose function starts with `prefix`.
    fn lines<'a>(&self, prefix: &str, file: &str, source: &'a str) -> Vec<(&str, &'a str)> {
        let all = self.groups().flat_map(frames);
        let with_line = all.filter_map(|frame| {
            let function = text(frame, "function").strip_prefix(prefix)?;
            assert!(text(frame, "file").ends_with(file), "{frame}");
            let number = frame["line"].as_u64().unwrap() as usize;
            Some((function, source.lines().nth(number - 1).unwrap()))
        });
        with_line.collect()
    }
}

fn frames(group: &Value) -> impl Iterator<Item = &Value> {
    group["stack"].as_array().unwrap().iter()
}

fn count(group: &Value) -> u64 {
    group["count"].as_u64().unwrap()
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}

/// What the comments that start with one of `tags` promise.
fn promised(tags: &[&str]) -> Counts {
    let comments = SCENES.lines().filter_map(|line| {
        let (tag, rest) = line.trim().strip_prefix("// ")?.split_once(": ")?;
        let (count, key) = tags.contains(&tag).then(|| rest.split_once(' ').unwrap())?;
        Some((key.to_owned(), count.parse().unwrap()))
    });
    comments.collect()
}

fn build(major: u32, runtime_async: bool) -> App {
    let project = Sdk::version(major).project("tests/dotnet-apps/parked");
    let project = project.input("tests/dotnet-apps/Common.cs");
    (project.property("RuntimeAsync", &runtime_async.to_string())).build()
}

fn start(command: &mut Command) -> Running {
    println!("--- {command:?}");
    let mut running = Running::spawn(command);
    assert_eq!(running.read_line(), "ready");
    running
}

#[track_caller]
fn assert_scenes(listing: &Listing, promised: &Counts) {
    assert_eq!(
        &listing.within("Scenes."),
        promised,
        "{}",
        listing.0["lost"]
    );
    for (method, line) in listing.lines("Scenes.", "Scenes.cs", SCENES) {
        let head = format!(" {method}(");
        let is_head = |line: &str| {
            line.contains("static async") && line.split("=>").next().unwrap().contains(&head)
        };
        let mut body = SCENES.lines().skip_while(|line| !is_head(line));
        assert_eq!(body.find(|it| it.ends_with("// waits")), Some(line));
    }
}

#[test]
fn each_dotnet_task_is_listed_once_with_its_line_and_cause() {
    let app = build(8, false);
    for sdk in Sdk::all() {
        for server_gc in ["0", "1"] {
            let mut command = sdk.command(&app);
            let running = start(command.env("DOTNET_gcServer", server_gc).arg("--starve"));
            let listing = Listing::of(running.id());
            assert_scenes(&listing, &promised(&["parks", "starves"]));
            assert_eq!(listing.losses(), [""; 0]);
        }
    }
}

#[test]
fn a_heap_that_moves_gives_no_wrong_parent_and_loses_no_parked_task() {
    let app = build(8, false);
    for (sdk, server_gc) in Sdk::all().into_iter().zip(["1", "0", "1"]) {
        let mut command = sdk.command(&app);
        command.env("DOTNET_gcServer", server_gc);
        // A small nursery is collected many times a second.
        command.env("DOTNET_GCgen0size", "400000");
        let running = start(command.args(["--churn", "--compact", "500"]));
        let truths = ["Left;Pass;LeftLeaf", "Right;Pass;RightLeaf", "Request"];
        let mut whole = BTreeSet::<&str>::new();
        // A busy task can be over before it is read, so not every listing has each of them whole.
        for round in 0.. {
            let listing = Listing::of(running.id());
            assert_scenes(&listing, &promised(&["parks"]));
            for key in listing.within("Churn.").keys() {
                let stack = key.split(' ').next().unwrap();
                assert!(truths.iter().any(|truth| truth.contains(stack)), "{key}");
                whole.extend(truths.iter().find(|&&truth| truth == stack));
            }
            if round >= 2 && whole.len() == truths.len() {
                break;
            }
            assert!(round < 20, "of the busy tasks only {whole:?} are listed");
        }
    }
}

/// Its only chain lives for some two milliseconds, so one reading in fifteen misses it.
#[test]
fn a_chain_that_keeps_starting_anew_is_not_taken_for_no_task() {
    let sdk = Sdk::newest();
    let project = sdk.project("tests/dotnet-apps/scenes");
    let app = project.input("tests/dotnet-apps/Common.cs").build();
    let running = start(sdk.command(&app).arg("Tasks"));
    let is_empty = |_: &u32| {
        let output = run(&[], running.id(), &[]);
        let is_empty = String::from_utf8_lossy(&output.stdout).contains(" 0 suspended");
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && is_empty == said.contains("are not listed"));
        is_empty
    };
    assert!((0..40).filter(is_empty).count() <= 1);
}

#[test]
fn runtime_async_methods_are_listed() {
    let mut command = Sdk::version(10).command(&build(10, true));
    let running = start(command.env("DOTNET_RuntimeAsync", "1"));
    let mut promised = promised(&["parks"]);
    // Nothing leads from such a task to an awaited thing that is no task, or shows that it runs.
    for (known, seen) in [
        ("Consume channel", "Consume unknown"),
        ("ReadPipe I/O", "ReadPipe unknown"),
        ("Receive I/O", "Receive unknown"),
        ("Patient task", "Patient;Hog unknown"),
    ] {
        let count = promised.remove(known).unwrap();
        promised.insert(seen.into(), count);
    }
    let listing = Listing::of(running.id());
    assert_scenes(&listing, &promised);
    assert_eq!(listing.losses(), [""; 0]);
}

#[test]
fn tokio_tasks_are_listed_as_json_and_as_text() {
    let target = Target::scene(&["waits-parked"]);
    let (listing, own) = (Listing::of(target.id()), "scenes::waits::");
    let expected = [
        ("park;wants_permit semaphore", 10_000),
        ("park;wants_answer completion source", 3),
        ("park;wants_item channel", 1),
        ("park;wants_client I/O", 1),
        ("park;hangs_on_task task", 1),
        ("park;hangs_on_set task", 1),
        ("park;hangs_on_task;never delay", 1),
        ("park;hangs_on_set;never delay", 2),
        ("park;hangs_on_both;never delay", 1),
        ("park;hangs_on_both;wants_answer completion source", 1),
    ];
    let expected = expected.map(|(key, count)| (key.to_owned(), count));
    assert_eq!(listing.within(own), expected.into());
    assert_eq!(listing.losses(), [""; 0]);
    let lines = listing.lines(own, "waits.rs", include_str!("../scenes/src/waits.rs"));
    assert!(
        lines
            .iter()
            .any(|it| it.0 == "wants_permit" && it.1.ends_with("// permit"))
    );

    let printed = String::from_utf8(run(&[], target.id(), &[]).stdout).unwrap();
    let paragraphs = Vec::from_iter(printed.split("\n\n"));
    let total = format!(
        "scenes ({}): {} suspended tasks",
        target.id(),
        listing.0["tasks"]
    );
    assert!(paragraphs[0].starts_with(&total), "{printed}");
    assert_eq!(paragraphs.len(), 1 + listing.groups().count());
    let largest = count(listing.groups().next().unwrap());
    let head = format!("{largest} tasks: [semaphore] tokio::sync::semaphore::Semaphore::acquire\n");
    assert!(paragraphs[1].starts_with(&head), "{printed}");
    let innermost = paragraphs[1].lines().last().unwrap();
    assert!(innermost.contains("wants_permit (") && innermost.contains("waits.rs:"));
}

#[test]
fn coroutines_of_the_c_abi_are_listed() {
    let mut target = Target::start(&mut Command::new(fixture("waits")));
    assert_eq!(target.read_line(), "ready");
    let listing = Listing::of(target.id());
    let expected = [("hangs;query completion source".to_owned(), 1)];
    assert_eq!(listing.within("scene::"), expected.into());
    let lines = listing.lines("scene::query", "waits.cpp", include_str!("../c/waits.cpp"));
    assert!(lines[0].1.ends_with("// query"), "{lines:?}");
}

#[track_caller]
fn assert_refused(wrapper: &[&str], pid: u32, cause: &str, remedy: &str) {
    let output = run(wrapper, pid, &["--json"]);
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), said.lines().count()),
        (Some(1), 1),
        "{said}"
    );
    let (first, second) = said.split_once("; ").unwrap();
    assert!(first.contains(cause) && second.contains(remedy), "{said}");
    assert!(output.stdout.is_empty());
}

#[test]
fn what_cannot_be_listed_is_refused_with_a_remedy() {
    // Above the largest that Linux gives.
    assert_refused(&[], 4_194_305, "there is no process", "pgrep");

    let mut plain = Target::start(Command::new("sh").args(["-c", "echo ready; read line"]));
    assert_eq!(plain.read_line(), "ready");
    assert_refused(
        &[],
        plain.id(),
        "no .NET runtime and no ring",
        "awaitscope_sdk::spawn",
    );

    let mut command = Sdk::version(8).command(&build(8, false));
    let closed = start(command.env("DOTNET_EnableDiagnostics", "0"));
    assert_refused(&[], closed.id(), "DOTNET_EnableDiagnostics=0", "restart");
    let powerless = ["setpriv", "--inh-caps=-all", "--bounding-set=-all"];
    assert_refused(&powerless, closed.id(), "not permitted", "sudo");
}
