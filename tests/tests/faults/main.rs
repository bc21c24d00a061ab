//! What goes wrong around the agent. The clock and version 2 of cgroups are in `machine`.

mod disk;
mod memory;
mod rights;
mod stopped;

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use awaitscope_dotnet_sdk::{Running, Sdk};
use awaitscope_tests::{
    Daemon, DaemonSetup, Record, Recording, Target, agent, eventually, fixture, wait_for_cpu_time,
};

/// Each sample of the scene `generations` that is in this leaf has these callers.
const FAMILY: [&str; 3] = [
    "scenes::tasks::ancestor",
    "scenes::tasks::grandchild",
    "scenes::tasks::in_grandchild",
];
/// The same for [`dotnet_app`].
const CHAIN: [&str; 4] = ["Tasks.Outer", "Tasks.Middle", "Tasks.Inner", "Leaves.Tasks"];

fn dotnet_app() -> Running {
    let sdk = Sdk::newest();
    let project = sdk.project("tests/dotnet-apps/scenes");
    let mut command = sdk.command(&project.input("tests/dotnet-apps/Common.cs").build());
    let mut app = Running::spawn(command.arg("Tasks"));
    assert_eq!(app.read_line(), "ready");
    app
}

/// Each sample of `maze` has a new stack of 1,000 frames. In `scatter` the frames are new too.
fn greedy(name: &str) -> Target {
    let mut app = Target::start(Command::new(fixture(name)).args(["1000", "6", "1"]));
    assert_eq!(app.read_line(), "ready");
    app
}

/// The programs of each test keep both cores busy.
fn turn() -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Enough samples of the last of `chain` have all of it, and none has other callers.
#[track_caller]
fn assert_has_callers(recording: &Recording, chain: &[&str]) {
    let score = recording.score(chain[chain.len() - 1], |it| it.has_in_order(chain));
    assert!(score.right >= 20 && score.wrong.is_empty(), "{score:?}");
}

/// Stops it. Returns the samples that it has kept, once each that it has taken is accounted for.
#[track_caller]
fn stop_and_count(daemon: &mut Daemon, targets: impl Sized) -> u64 {
    drop(targets);
    let counts = || {
        let names = ["samples_taken", "samples", "samples_lost"];
        names.map(|name| daemon.metric(&format!("awaitscope_{name}_total")) as u64)
    };
    let [_, kept, lost] = eventually("the last samples", || {
        Some(counts()).filter(|[taken, kept, lost]| *taken == kept + lost)
    });
    assert!(daemon.stop().success());
    let said = daemon.said();
    assert!(
        said.contains(&format!("Stopped: {kept} samples"))
            && said.contains(&format!(" {lost} lost"))
    );
    kept
}
