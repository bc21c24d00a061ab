//! `awaitscope report` on files of .NET 8 to 10, whose callers and waits come from task events.

mod sessions;
#[path = "../../../dotnet/tests/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use awaitscope_dotnet::ipc::{Provider, Tracing};
use awaitscope_dotnet::nettrace::{Item, Reader};
use awaitscope_dotnet::sample_profiler;
use awaitscope_dotnet::task_events::Session;
use awaitscope_dotnet_sdk::{Running, Sdk};
use awaitscope_tests::truth::{Truth, sum, table};
use awaitscope_tests::{PerfRecord, Recording, Stack, is_rare, report_in, wait_for_cpu_time};
use tempfile::TempDir;

use crate::sessions::with_code;
use crate::support::writer::Writer;

const ALL: &str = "perf.data code awaits runs";
const LOST: &str = "[async context lost]";
/// The constructs in which no event tells of some caller. The random graphs are made of them too.
const WITHOUT_EVENTS: [&str; 5] = [
    "hole: ",
    "Parallel.",
    "ValueTask, plain and pooled",
    "WhenEach",
    "random graphs",
];

/// Each app keeps two cores busy.
fn turn() -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}

fn setting(name: &str) -> Option<u32> {
    std::env::var(name).ok().map(|it| it.parse().expect(name))
}

fn start(major: u32, app: &str, arguments: &[&str]) -> Running {
    let project = Sdk::version(8).project(format!("tests/dotnet-apps/{app}"));
    let app = match app {
        "load" | "waits" => project.build(),
        _ => project.input("tests/dotnet-apps/Common.cs").build(),
    };
    Running::spawn(Sdk::version(major).command(&app).args(arguments))
}

/// The shop, and its load.
fn start_shop(major: u32, work: &str) -> [Running; 2] {
    let mut shop = start(major, "shop", &["--work", work]);
    let mut load = start(
        major,
        "load",
        &[&shop.read_line(), "4", "/checkout", "/search"],
    );
    assert_eq!(load.read_line(), "ready");
    [shop, load]
}

/// Makes the files of [`ALL`].
fn record(pid: u32, perf_options: &str, work: impl FnOnce()) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let sessions = [
        ("code", with_code([])),
        ("awaits", Session::Awaits.tracing()),
        ("runs", Session::Runs.tracing()),
    ];
    sessions::record(pid, folder.path(), sessions, || {
        let perf = PerfRecord::start(folder.path(), pid, perf_options);
        work();
        perf.stop();
    });
    folder
}

/// Asserts that no sample is under the other route. Returns how many have all callers, and how many there are.
fn judge_routes(recording: &Recording) -> (u64, u64) {
    let (mut right, mut all) = (0, 0);
    for route in ["Checkout", "Search"] {
        let truth = [
            &format!("Shop.{route}"),
            "Cart.Total",
            "Cart.Price",
            &format!("Leaves.{route}"),
        ];
        for stack in recording.stacks.iter().filter(|it| it.has(truth[3])) {
            let is_own = |it: &&String| {
                ["Shop.", "Cart.", "Leaves."]
                    .iter()
                    .any(|own| it.starts_with(own))
            };
            let shown: Vec<_> = stack
                .frames
                .iter()
                .filter(is_own)
                .map(String::as_str)
                .collect();
            assert!(stack.has(LOST) || truth.ends_with(&shown), "{stack:?}");
            right += stack.count * u64::from(shown == truth && !stack.admits_loss());
            all += stack.count;
        }
    }
    println!("{right} of {all} right");
    (right, all)
}

/// Copies the stream `runs` without a third of its busiest thread's events, as a runtime does that
/// has no room. A drop is dated only by the same thread's other events, so a quiet thread's could
/// put the whole recording in doubt.
fn drop_events(folder: &Path, pid: u32) {
    let bytes = std::fs::read(folder.join("runs")).unwrap();
    let perf = BufReader::new(File::open(folder.join("perf.data")).unwrap());
    let samples = support::perf_data::samples(perf, None).unwrap();
    let sampled = samples.iter().map(|it| it.time);
    let sampled = sampled.clone().min().unwrap()..sampled.max().unwrap();
    let mut by_thread = BTreeMap::<_, Vec<_>>::new();
    let note = |item: Item<'_>| match item {
        Item::Event(event) if sampled.contains(&event.time) => {
            by_thread.entry(event.thread).or_default().push(event.time)
        }
        _ => {}
    };
    Reader::default().push(&bytes, note).unwrap();
    let (busiest, mut times) = by_thread.into_iter().max_by_key(|it| it.1.len()).unwrap();
    times.sort_unstable();
    let gap = times[times.len() / 3]..times[2 * times.len() / 3];
    let mut writer = Writer::new(pid);
    let copy = |item: Item<'_>| match item {
        Item::Event(event) if event.thread == busiest && gap.contains(&event.time) => {
            _ = writer.skip(event.thread, 1)
        }
        Item::Event(event) => writer.event(&event),
        Item::Dropped(_) => {}
    };
    Reader::default().push(&bytes, copy).unwrap();
    writer.sequence_point(sampled.end);
    std::fs::write(folder.join("holed"), writer.end()).unwrap();
}

#[test]
fn samples_of_the_shop_stand_under_their_route() {
    for (major, perf_options) in [
        (8, "-g"),
        (10, "-g"),
        (10, "--call-graph dwarf,32768 -m 8M"),
    ] {
        let _turn = turn();
        println!("--- .NET {major}, {perf_options}");
        let [shop, load] = start_shop(major, "300000");
        let pid = shop.id();
        let folder = record(pid, perf_options, || wait_for_cpu_time(pid, 1.0));
        drop((load, shop));

        let recording = report_in(folder.path(), ALL);
        assert_eq!(recording.stat("events_dropped"), 0);
        let (right, all) = judge_routes(&recording);
        assert!(all >= 200 && is_rare(all - right, all));
        if major != 8 {
            continue;
        }

        let source = include_str!("../../dotnet-apps/shop/Program.cs");
        let line = 1 + source
            .lines()
            .position(|it| it.contains("await Price("))
            .unwrap();
        let with_lines = report_in(folder.path(), &format!("{ALL} --lines"));
        let at_await = |stack: &Stack| {
            (stack.within("Cart.Total (").iter()).any(|it| it.ends_with(&format!(":{line})")))
        };
        assert!(10 * with_lines.count(at_await) >= 9 * right);

        drop_events(folder.path(), pid);
        let holed = report_in(folder.path(), "perf.data code awaits holed");
        let (right, all) = judge_routes(&holed);
        let lost = holed.stats["context_lost_by"]["events_dropped"].as_u64();
        assert!(right > 0 && lost > Some(all / 10));

        let partial = report_in(folder.path(), "perf.data code awaits");
        assert!(partial.stderr.contains("only some of the task events"));
        assert_eq!(partial.stat("joined"), 0);
    }
}

/// One session with all that the manual tells dotnet-trace.
fn with_task_events(more: impl IntoIterator<Item = Provider>) -> Tracing {
    let tasks = [
        Provider::new("System.Threading.Tasks.TplEventSource", 0x39, 4),
        Provider::new("System.Diagnostics.Eventing.FrameworkEventSource", 0x10, 5),
    ];
    with_code(more.into_iter().chain(tasks)).stack_walks(true)
}

#[test]
fn the_runtimes_own_samples_stand_under_their_route() {
    assert_own_samples(8);
}

/// .NET 9 marks no sample as being in managed code.
#[test]
fn so_they_do_where_names_must_tell_which_threads_ran() {
    assert!(assert_own_samples(9).stderr.contains("names have decided"));
}

fn assert_own_samples(major: u32) -> Recording {
    let _turn = turn();
    let [shop, load] = start_shop(major, "300000");
    let folder = tempfile::tempdir().unwrap();
    let sampler = Provider::new(sample_profiler::PROVIDER, 0, 4);
    let sessions = [("trace", with_task_events([sampler]))];
    sessions::record(shop.id(), folder.path(), sessions, || {
        wait_for_cpu_time(shop.id(), 1.0)
    });
    drop((load, shop));

    let recording = report_in(folder.path(), "trace");
    let (right, all) = judge_routes(&recording);
    // The sampler runs at once, and the task library takes a moment to begin.
    let early = recording.stats["context_lost_by"]["not_recorded"]
        .as_u64()
        .unwrap_or(0);
    assert!(right >= 30 && is_rare((all - right).saturating_sub(early), all));
    // Its main thread sleeps in a read.
    assert_eq!(recording.count(|it| it.has("Program.Main")), 0);
    assert!((1..=1000).contains(&recording.stat("frequency")));
    let sleeps = |it: &Stack| {
        let leaf = it.frames.last().unwrap();
        leaf.ends_with("WaitForSignal") || leaf.ends_with("WorkerThreadStart")
    };
    assert!(is_rare(recording.count(sleeps), all));
    recording
}

#[test]
fn a_nettrace_alone_times_the_waits() {
    let _turn = turn();
    let mut app = start(10, "waits", &[]);
    assert_eq!(app.read_line(), "ready");
    let (folder, mut stated) = (tempfile::tempdir().unwrap(), String::new());
    let sessions = [("trace", with_task_events([]))];
    sessions::record(app.id(), folder.path(), sessions, || {
        stated = app.ask("play")
    });

    let verdict = Truth::parse(&stated).judge(&report_in(folder.path(), "trace --mode wait"));
    println!("{}", table(&[(".NET 10", &verdict.waits)]));
    verdict.assert_none_wrong();
    assert!(verdict.waits.len() >= 10);
    for (leaf, tally) in &verdict.waits {
        assert!(
            (tally.right as f64 / tally.stated as f64 - 1.0).abs() < 0.05,
            "{leaf}: {tally:?}"
        );
    }
}

#[test]
fn no_construct_gets_a_false_caller() {
    let major = setting("AWAITSCOPE_TEST_DOTNET").unwrap_or(10);
    let times = setting("AWAITSCOPE_TEST_TIMES").unwrap_or(1);
    let _turn = turn();
    let seed = setting("AWAITSCOPE_TEST_SEED").unwrap_or(major).to_string();
    let mut app = start(major, "truth", &["--work", "200000", "--seed", &seed]);
    assert_eq!(app.read_line(), "ready");
    let folder = record(app.id(), "-g", || drop(app.ask(&(20 * times).to_string())));
    let truth = Truth::parse(&app.ask("stacks"));
    drop(app);

    let verdict = truth.judge(&report_in(folder.path(), ALL));
    println!("{}", table(&[(&format!(".NET {major}"), &verdict.samples)]));
    verdict.assert_none_wrong();
    let mut tallies = verdict.samples;
    tallies.retain(|construct, _| !WITHOUT_EVENTS.iter().any(|it| construct.starts_with(it)));
    let all = sum(&tallies);
    assert!(all.right >= 300 && all.share_right() >= 0.95, "{all:?}");
}
