//! The cases of `processes` that take too long for a virtual machine, or need .NET or overlayfs.

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use awaitscope_dotnet_sdk::{Running, Sdk};
use awaitscope_tests::actor::{Stage, Verdict, read_labels};
use awaitscope_tests::{
    Footprint, Record, child_of, eventually, fixture, wait_for_cpu_time, watched_processes,
};

/// Every agent gets the notices of all processes.
fn turn() -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Records `early` and then `late` children that do `work`, and compares the agent after each lot.
fn record_without_growth(
    stage: &Stage,
    record: Record,
    work: &str,
    [early, late]: [u32; 2],
) -> Verdict {
    let _turn = turn();
    let new_programs = u64::from(late) * work.matches("copy ").count() as u64;
    // How many programs are held at once goes by their rate, so the second lot must not be the faster.
    let pause = if new_programs > 0 { "sleep 30" } else { "" };
    let lots = [(early, ""), (late, pause)]
        .map(|(count, pause)| format!("repeat {count} {{ start {{ {work} }} {pause} }} reap wait"));
    let (recorder, mut cues) = stage.launch(record, &format!("@actor-red {}", lots.join(" ")));
    let agent = recorder.id();
    let settled = |is_settled: &dyn Fn(&Footprint) -> bool| {
        // The agent itself, and its command.
        eventually("an empty map", || {
            (watched_processes(agent) == 2).then_some(())
        });
        eventually("a small footprint", || {
            // Files that nobody has mapped go within two more sweeps.
            std::thread::sleep(std::time::Duration::from_millis(2300));
            let footprint = Footprint::of(agent);
            println!("{footprint:?}");
            is_settled(&footprint).then_some(footprint)
        })
    };
    cues.wait_for("ready");
    let early = settled(&|_| true);
    cues.nudge();
    cues.wait_for("ready");
    settled(&|late| late.is_like(&early, new_programs));
    cues.nudge();
    let recording = recorder.finish();
    assert_eq!(recording.stat("children_refused"), 0);
    Verdict::of(&recording)
}

#[test]
fn ten_thousand_short_processes_leave_nothing_behind() {
    let stage = Stage::default();
    let pprof = stage.path("a.pb.gz");
    let record = Record::new().args(["-o"]).args([&pprof]);
    let work = "exec @actor-blue paint 0 sleep 50";
    let verdict = record_without_growth(&stage, record, work, [3000, 7000]);
    verdict.assert_good(0, 300);
    assert!(verdict.all >= 1500);
    let labels = read_labels(&pprof);
    let mut pids: Vec<_> = labels.iter().filter_map(|it| it.pid.as_ref()).collect();
    pids.sort();
    pids.dedup();
    assert!((512..=1024).contains(&pids.len()));
    assert_eq!(labels.iter().map(|it| it.samples).sum::<u64>(), verdict.all);
}

#[test]
fn nor_do_programs_that_are_written_run_and_deleted() {
    let both = ["red", "blue"].map(|colour| {
        format!("copy @actor-{colour} @actor-% fork 0 {{ exec @actor-% paint 1 sleep 200 }} remove @actor-%")
    });
    let verdict = record_without_growth(
        &Stage::default(),
        Record::new(),
        &both.join(" "),
        [400, 300],
    );
    // A file that is deleted before the agent has had a CPU to open it gives no names.
    verdict.assert_mostly_good(200, 200);
}

#[test]
fn a_container_on_an_overlay_is_named_without_map_files() {
    let _turn = turn();
    let stage = Stage::default();
    stage.make_image(&["actor-red", "paint-blue"]);
    let work = "exec @actor-red wait paint 100 load @paint-blue call 100";
    let mut runtime = stage.start(&format!("@actor-red container overlay @image {{ {work} }}"));
    let record = Record::new().under(["setpriv", "--bounding-set=-sys_admin,-checkpoint_restore"]);
    let recorder = record.pid(child_of(runtime.id())).start();
    runtime.nudge();
    Verdict::of(&recorder.finish()).assert_good(30, 30);
}

#[test]
fn code_that_is_copied_onto_huge_pages_keeps_its_names() {
    let _turn = turn();
    let stage = Stage::default();
    std::fs::copy(fixture("paint-huge"), stage.path("paint-huge")).unwrap();
    for acts in ["huge wait", "wait huge"] {
        let mut target = stage.start(&format!(
            "@actor-blue load @paint-huge {acts} paint 20 wait call 200 wait"
        ));
        let recorder = Record::new().pid(target.id()).start();
        target.nudge();
        target.read_line();
        // The sampler is told of new code once the agent has seen a sample of the process.
        recorder.wait_until_idle();
        target.nudge();
        target.read_line();
        Verdict::of(&recorder.interrupt()).assert_good(100, 0);
    }
}

/// The async records go by the app's clock, and two callers take turns every few milliseconds.
#[test]
fn dotnet_events_meet_their_samples_across_time_namespaces() {
    let (stage, sdk) = (Stage::default(), Sdk::newest());
    let plain = sdk.command(&sdk.project("tests/dotnet-apps/stand-in").build());
    let _turn = turn();
    for (own, theirs) in [("ahead", "behind"), ("behind", "ahead")] {
        let mut command = Command::new(stage.path("actor-red"));
        command
            .args(["clock", theirs, "exec"])
            .arg(plain.get_program());
        let variables = plain.get_envs().filter_map(|(name, it)| Some((name, it?)));
        command.args(plain.get_args()).arg("mimic").envs(variables);
        let mut app = Running::spawn(command.env("TMPDIR", stage.path("")));
        assert_eq!(app.read_line(), "ready");
        let record = Record::new().under(stage.words(&format!("@actor-red clock {own} exec")));
        let recorder = record.pid(app.id()).start();
        // On .NET 10 only a first buffer tells the agent that there are records.
        wait_for_cpu_time(app.id(), 0.02);
        app.write_line("flush");
        app.read_line();
        // Samples wait 0.4 s for that buffer. Those that it misses must be a small part.
        wait_for_cpu_time(app.id(), 2.0);
        let recording = recorder.interrupt();
        for (side, other) in [("Left", "Right"), ("Right", "Left")] {
            let leaf = format!("Work.For{side}");
            let under =
                |route| recording.count(|it| it.has(&leaf) && it.has(&format!("Mimic.{route}")));
            let all = recording.count(|it| it.has(&leaf));
            println!("{leaf}: {} of {all}", under(side));
            assert!(all >= 100 && 100 * under(side) >= 95 * all && under(other) == 0);
        }
    }
}
