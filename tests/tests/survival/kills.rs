//! Agents that are killed or stopped.

use std::collections::BTreeSet;
use std::thread::{scope, sleep};

use awaitscope_tests::{PerfRecord, report_in};
use rustix::process::Signal;

use super::agent::BpfObject;
use super::app::{command, is_wrong};
use super::*;

const KILLS: usize = 240;

/// Chooses how and when agents end. `AWAITSCOPE_TEST_SEED` gives other moments.
struct Reaper {
    random: fastrand::Rng,
    objects: BTreeSet<BpfObject>,
}

impl Reaper {
    fn new() -> Self {
        let seed = std::env::var("AWAITSCOPE_TEST_SEED").map_or(1, |it| it.parse().unwrap());
        Self {
            random: fastrand::Rng::with_seed(seed),
            objects: BTreeSet::new(),
        }
    }

    /// From 0.2 ms on, as likely in each octave.
    fn pause(&mut self, most_milliseconds: f64) {
        let milliseconds = 0.2 * (most_milliseconds / 0.2).powf(self.random.f64());
        sleep(Duration::from_secs_f64(milliseconds / 1e3));
    }

    /// Most moments are in its start. Some are in its steady state, and some in its end.
    fn wait_for_moment(&mut self, agent: &mut Agent, odds_against_late: u32) {
        if self.random.u32(..odds_against_late) > 0 {
            return self.pause(200.0);
        }
        agent.wait_until_at_work();
        self.pause(200.0);
        if self.random.u32(..3) == 0 {
            self.objects.extend(agent.bpf_objects());
            agent.signal(Signal::TERM);
            self.pause(100.0);
        }
    }

    fn kill(&mut self, agent: &mut Agent) {
        self.objects.extend(agent.bpf_objects());
        agent.kill();
        assert_eq!(
            agent.litter(),
            [""; 0].map(std::path::PathBuf::from),
            "{:?}",
            agent.kind
        );
    }

    /// The kernel frees some of them a moment later.
    fn assert_no_bpf_is_left(mut self) {
        let kinds = BTreeSet::from_iter(self.objects.iter().map(|it| it.0));
        assert!(kinds.len() >= 2, "no agent has had programs and maps");
        println!("{} BPF objects", self.objects.len());
        eventually("the end of the agents' BPF objects", || {
            self.objects.retain(|it| it.exists());
            self.objects.is_empty().then_some(())
        });
    }
}

#[test]
fn hundreds_of_kills_and_stops_leave_the_app_right_and_nothing_behind() {
    let (mut app, mut reaper) = (App::start(), Reaper::new());
    for kind in Kind::ALL.into_iter().cycle().take(KILLS) {
        let mut agent = Agent::start(kind, Some(app.pid));
        reaper.wait_for_moment(&mut agent, 10);
        if reaper.random.bool() {
            agent.stop();
            app.work(2);
        }
        reaper.kill(&mut agent);
    }
    // At once, while the last lease may still stand.
    for mode in ["wall", "cpu"] {
        let recording = record(&mut app, mode);
        assert_right(&recording);
        assert!(!recording.stderr.contains("another awaitscope"));
    }
    assert_back_to_normal(&mut app, Instant::now());
    reaper.assert_no_bpf_is_left();
}

#[test]
fn a_command_outlives_its_agent_and_holds_nothing_of_it() {
    let (mut reaper, mut orphans) = (Reaper::new(), Vec::new());
    for (round, kind) in [Kind::Cpu, Kind::Wall, Kind::Events]
        .repeat(8)
        .into_iter()
        .enumerate()
    {
        let mut agent = Agent::start(kind, None);
        if round % 2 == 0 {
            agent.wait_until_at_work();
        }
        reaper.pause(200.0);
        agent.stop();
        let children = format!("/proc/{0}/task/{0}/children", agent.child.id());
        let has_command = !std::fs::read_to_string(children).unwrap().is_empty();
        let mut app = has_command.then(|| App::behind(&mut agent.child).unwrap());
        app.iter_mut().for_each(|app| _ = app.work(2));
        reaper.kill(&mut agent);
        app.iter_mut().for_each(|app| _ = app.work(2));
        if round % 8 == 0 {
            orphans.push((app.unwrap(), Instant::now()));
        }
    }
    reaper.assert_no_bpf_is_left();
    for (app, since) in &mut orphans {
        assert_back_to_normal(app, *since);
    }
}

/// Returns once the app works for the agent.
fn attach(kind: Kind, app: &mut App) -> Agent {
    let agent = Agent::at_work(kind, app.pid);
    eventually("a lease", || app.work(2).control.filter(|&it| it != 0));
    agent
}

#[test]
fn the_app_is_back_on_its_no_agent_path_within_5_seconds_of_a_kill() {
    let fate = |kind, scene| {
        let mut app = App::of(&mut command(&[], scene));
        let mut agent = attach(kind, &mut app);
        let is_timed = matches!(kind, Kind::Wall | Kind::WallDaemon) && scene == "checked";
        assert_eq!(app.work(2).is_relayed, is_timed);
        agent.kill();
        assert_back_to_normal(&mut app, Instant::now());
    };
    scope(|threads| {
        for kind in [Kind::Cpu, Kind::WallDaemon, Kind::Events] {
            threads.spawn(move || fate(kind, "checked"));
        }
        threads.spawn(|| fate(Kind::Wall, "checked-slowly"));
    });
}

/// Stops the agent until the app has ended its lease.
fn stall(agent: &mut Agent, app: &mut App) {
    app.work(ROUNDS);
    agent.stop();
    assert_back_to_normal(app, Instant::now());
}

fn go_on(agent: &mut Agent, app: &mut App) {
    agent.signal(Signal::CONT);
    eventually("a new lease", || app.work(2).control.filter(|&it| it != 0));
    app.work(ROUNDS);
}

fn finish(mut agent: Agent) -> Recording {
    agent.finish();
    let (folded, stats) = (agent.path("a.folded"), agent.path("stats.json"));
    Recording::read(&folded, &stats, Default::default(), agent.said())
}

#[test]
fn an_agent_that_goes_on_after_its_lease_has_lapsed_gives_no_wrong_parents() {
    let sampled = |kind, has_promise: bool| {
        let mut app = App::start();
        if !has_promise {
            awaitscope_tests::actor::withdraw_promises(app.pid);
        }
        let mut agent = attach(kind, &mut app);
        stall(&mut agent, &mut app);
        go_on(&mut agent, &mut app);
        let recording = finish(agent);
        let wrong = recording.stacks.iter().find(|it| is_wrong(it));
        assert!(wrong.is_none(), "{wrong:?}");
        assert!(app::weight(&recording.stacks, "serve_left", "in_left") > 0);
        assert!(
            kind == Kind::Cpu || recording.stats["waits_lost_by"]["no_lease"].as_u64() >= Some(1)
        );
    };
    let by_time = || {
        let mut app = App::start();
        let mut agent = attach(Kind::Events, &mut app);
        let folder = agent.path("");
        let perf = PerfRecord::start(&folder, app.pid, "--call-graph dwarf,4096");
        stall(&mut agent, &mut app);
        go_on(&mut agent, &mut app);
        perf.stop();
        agent.finish();
        let recording = report_in(&folder, "perf.data a.awaitscope");
        assert!(!recording.stacks.iter().any(is_wrong));
        assert!(recording.stat("joined") > 0 && recording.stat("context_lost") > 0);
    };
    scope(|threads| {
        threads.spawn(|| sampled(Kind::Cpu, true));
        threads.spawn(|| sampled(Kind::Cpu, false));
        threads.spawn(|| sampled(Kind::Wall, true));
        threads.spawn(by_time);
    });
}

/// The app's tasks have gone on without reading a clock, so nobody knows how long they have waited.
#[test]
fn an_agent_that_ends_after_its_lease_has_lapsed_makes_up_no_open_waits() {
    let mut app = App::start();
    let mut agent = attach(Kind::Wall, &mut app);
    let began = Instant::now();
    app.work(ROUNDS);
    agent.stop();
    assert_back_to_normal(&mut app, Instant::now());
    let recording = finish(agent);
    assert!(recording.stats["waits_lost_by"]["no_lease"].as_u64() >= Some(1));
    assert!(!recording.stacks.iter().any(is_wrong));
    let waited = Duration::from_micros(app::weight(&recording.stacks, "serve_left", "left_nap"));
    assert!(!waited.is_zero() && waited < began.elapsed());
}
