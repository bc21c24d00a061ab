//! Systems that refuse the SDK its ring, or a part of it.

use std::process::Command;

use awaitscope_tests::{fixture, output};

use super::app::command;
use super::*;

fn assert_c_works(wrapper: &[&str]) {
    let mut coroutines = Command::new("env");
    output(
        coroutines
            .args(wrapper)
            .arg(fixture("coroutines"))
            .arg("self-check"),
    );
}

#[track_caller]
fn assert_both_work(wrapper: &[&str], has_ring: bool) -> App {
    assert_c_works(wrapper);
    let mut app = App::of(&mut command(wrapper, "checked"));
    assert_eq!(app.work(20).control.is_some(), has_ring, "{wrapper:?}");
    app
}

#[test]
fn tasks_run_as_usual_where_a_step_of_making_the_ring_is_refused() {
    let refuse = fixture("refuse");
    for step in ["memfd", "size", "seals", "mmap", "header"] {
        assert_both_work(&[refuse.to_str().unwrap(), step], false);
        output(Command::new(&refuse).arg(step));
    }
}

#[test]
fn a_ring_whose_lanes_or_slots_are_refused_still_gives_callers() {
    let refuse = fixture("refuse");
    for step in ["slots", "lanes", "advice"] {
        output(Command::new(&refuse).arg(step));
        let mut app = assert_both_work(&[refuse.to_str().unwrap(), step], true);
        let recording = record(&mut app, "wall");
        assert!(app::weight(&recording.stacks, "serve_left", "in_left") > 0);
        assert!(step != "lanes" || recording.stats["waits_lost_by"]["lane_full"].is_u64());
    }
}

#[test]
fn tight_limits_make_the_ring_small_or_leave_it_out() {
    for limit in [
        "--fsize=0",
        "--fsize=1000000",
        "--nofile=32",
        "--as=300000000",
    ] {
        assert_both_work(&["MALLOC_ARENA_MAX=1", "prlimit", limit], false);
    }
    for limit in ["--fsize=20000000", "--as=500000000"] {
        let mut app = assert_both_work(&["MALLOC_ARENA_MAX=1", "prlimit", limit], true);
        assert_right(&record(&mut app, "wall"));
    }
}

#[test]
fn the_ring_never_takes_the_place_of_a_standard_stream() {
    let script = r#"exec "$0" veteran <&- 2>&-"#;
    let mut shell = Command::new("sh");
    let mut app =
        awaitscope_tests::Target::start(shell.args(["-c", script]).arg(fixture("c_user")));
    assert_eq!(app.read_line(), "ready");
    let link = |number| std::fs::read_link(format!("/proc/{}/fd/{number}", app.id())).ok();
    assert_eq!([link(0), link(2)], [None, None]);
    assert!(
        (3..16)
            .filter_map(link)
            .any(|it| it.to_str().unwrap().starts_with("/memfd:awaitscope"))
    );
}
