//! Two agents on one app.

use super::*;

const TOLD: &str = "another awaitscope reads the ring";

fn finish(agent: &mut Agent) -> Option<Recording> {
    agent.finish();
    let (folded, stats) = (agent.path("a.folded"), agent.path("stats.json"));
    (agent.kind != Kind::Events)
        .then(|| Recording::read(&folded, &stats, Default::default(), agent.said()))
}

fn events(agent: &Agent) -> u64 {
    let stats = std::fs::read(agent.path("stats.json")).unwrap();
    let stats: serde_json::Value = serde_json::from_slice(&stats).unwrap();
    stats["records"].as_u64().unwrap()
}

/// The first ends first. Whatever the second was refused, it then gets.
fn pair(first: Kind, second: Kind) {
    let mut app = App::start();
    let mut agents = [first, second].map(|kind| Agent::at_work(kind, app.pid));
    app.work(ROUNDS);
    Agent::at_work(Kind::Tasks, app.pid).finish();
    assert!(!agents[0].said().contains(TOLD));
    let is_refused = first.needs_lanes() && second.needs_lanes();
    assert_eq!(
        agents[1].said().contains(TOLD),
        is_refused,
        "{first:?} {second:?}"
    );
    for agent in &mut agents {
        eventually("a lease", || app.work(2).control.filter(|&it| it != 0));
        app.work(ROUNDS);
        match finish(agent) {
            Some(recording) => assert_right(&recording),
            None => assert!(events(agent) > ROUNDS),
        }
    }
    assert_back_to_normal(&mut app, Instant::now());
}

#[test]
fn each_pair_of_modes_gets_right_stacks_or_the_second_is_told_why_not() {
    const KINDS: [Kind; 3] = [Kind::Cpu, Kind::Wall, Kind::Events];
    std::thread::scope(|threads| {
        for first in KINDS {
            threads.spawn(move || KINDS.map(|second| pair(first, second)));
        }
    });
}

#[test]
fn the_end_of_one_of_two_that_share_a_lease_leaves_it_to_the_other() {
    let mut app = App::start();
    let [mut stays, mut leaves] = [Kind::Cpu; 2].map(|kind| Agent::at_work(kind, app.pid));
    let shared = app.work(ROUNDS).control;
    leaves.finish();
    assert_eq!(app.work(ROUNDS).control, shared);
    assert_right(&finish(&mut stays).unwrap());
}

#[test]
fn a_stopped_agent_does_not_keep_whole_spawn_stacks_from_another() {
    let mut app = App::start();
    let mut stopped = Agent::at_work(Kind::Wall, app.pid);
    stopped.stop();
    assert_back_to_normal(&mut app, Instant::now());
    app.work(ROUNDS);
    let recording = record(&mut app, "cpu");
    assert_right(&recording);
    assert!(recording.stat("joined_in_part") * 4 < recording.stat("joined"));
}
