//! Threads that come and go, the main one among them, and children that share their parent's memory.

use awaitscope_tests::Footprint;

use super::*;

fn wait_for_end_of_main_thread(pid: u32) {
    let status = || std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    eventually("a zombie", || status().find("State:\tZ"));
}

#[test]
fn the_main_thread_may_end_before_or_after_the_attach() {
    let stage = Stage::default();
    for record in [Record::new(), unprivileged()] {
        // Only the process can still tell where these files are.
        stage.start("@actor-red copy @paint-red @paint-1 copy @paint-blue @paint-2 wait");
        let mut targets = [
            "@actor-blue load @paint-1 remove @paint-1 relay 1 { wait call 100 }",
            "@actor-red relay 1 { wait load @paint-blue call 100 }",
            "@actor-red load @paint-2 remove @paint-2 wait relay 1 { call 100 }",
            "@actor-blue wait relay 1 { load @paint-red call 100 }",
        ]
        .map(|line| stage.start(line));
        wait_for_end_of_main_thread(targets[0].id());
        wait_for_end_of_main_thread(targets[1].id());
        attend(record, &mut targets).assert_good(60, 60);
    }
}

#[test]
fn a_process_is_read_though_none_of_its_threads_lasts() {
    let stage = Stage::default();
    let line = "@actor-red load @paint-blue wait relay 1000000 { call 1 }";
    let mut target = stage.start(line);
    target.nudge();
    wait_for_end_of_main_thread(target.id());
    let recorder = Record::new().pid(target.id()).start();
    // The time of threads that have ended is added to that of the main one.
    let time = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", target.id())).unwrap();
        stat.split(' ').nth(13).unwrap().parse::<u64>().unwrap()
    };
    let goal = time() + rustix::param::clock_ticks_per_second() / 4;
    eventually("CPU time", || (time() >= goal).then_some(()));
    Verdict::of(&recorder.interrupt()).assert_good(0, 50);
}

#[test]
fn a_ring_is_found_without_the_main_thread() {
    let mut scene = Target::scene(&["threads-without-main"]);
    wait_for_end_of_main_thread(scene.id());
    attend_scene(unprivileged().pid(scene.id()), &mut scene);
}

#[test]
fn any_thread_may_exec() {
    let stage = Stage::default();
    let mut targets = [
        "@actor-red wait thread { paint 100 exec @actor-blue paint 100 }",
        "@actor-blue wait relay 1 { paint 100 exec @actor-red paint 100 }",
    ]
    .map(|line| stage.start(line));
    attend(Record::new(), &mut targets).assert_good(60, 60);
}

#[test]
fn children_of_vfork_and_posix_spawn_are_followed() {
    let line = "@actor-red repeat 10 { vfork 10 spawn @actor-blue paint 10 } repeat 200 { spawn @actor-blue }";
    perform(&Stage::default(), line).assert_good(30, 30);
}

#[test]
fn thousands_of_threads_come_and_go() {
    let line = "@actor-red repeat 2000 { thread { paint 0 } }";
    perform(&Stage::default(), line).assert_good(30, 0);
}

#[test]
fn and_hand_on_their_lanes() {
    let mut scene = Target::scene(&["threads"]);
    let recorder = Record::new().pid(scene.id()).start();
    scene.nudge();
    let mut after = |threads| {
        (0..threads / 500).for_each(|_| drop(scene.read_line()));
        Footprint::of(recorder.id())
    };
    // A ring has at most 2,048 lanes.
    let (early, late) = (after(1000), after(2000));
    let recording = recorder.interrupt();
    assert_sides(&recording);
    assert_eq!(recording.stat("threads_refused"), 0);
    // The agent is at work, and may have a file or two open for a moment.
    assert!(late.descriptors <= early.descriptors + 4);
    assert!(late.pool_bytes <= early.pool_bytes + 65536);
}
