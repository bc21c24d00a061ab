//! The JSON API.

use awaitscope_tests::{Stack, agent};

use super::*;

#[test]
fn a_profile_has_logical_stacks_by_process_in_each_format() {
    let (app, setup, mut daemon) = busy();
    let range = format!("from=-1m&to={}", now());
    // Whatever was sampled before that time has come by now.
    daemon.wait_for_samples(&format!("from={}", now()), &[], 1);

    let profile = daemon.api(&format!("profile?{range}"));
    let [process] = &profile["processes"].as_array().unwrap()[..] else {
        panic!("{profile}");
    };
    assert_eq!(
        (&process["pid"], &process["name"]),
        (&app.id().into(), &"scenes".into())
    );
    assert_eq!(
        (&profile["unit"], &profile["total"]),
        (&"samples".into(), &process["total"])
    );
    let of_json = Vec::from_iter(
        process["stacks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|stack| Stack {
                frames: serde_json::from_value(stack["frames"].clone()).unwrap(),
                count: stack["weight"].as_u64().unwrap(),
            }),
    );
    let family = of_json.iter().filter(|it| it.has_in_order(&FAMILY));
    let family: u64 = family.map(|it| it.count).sum();
    assert!(family >= 20);
    assert_eq!(family, daemon.count(&range, &FAMILY));
    assert_eq!(profile["total"], daemon.count(&range, &[]));

    for (format, start) in [
        ("pprof", &b"\x1f\x8b"[..]),
        ("html", b"<!"),
        ("svg", b"<?xml"),
        ("speedscope", b"{"),
        ("firefox", b"{"),
        ("otlp", b"\x0a"),
    ] {
        let answer = daemon.get(&format!("/api/v1/profile?format={format}"));
        assert!(
            answer.status == 200 && answer.body.starts_with(start),
            "{format}"
        );
        assert!(answer.head.contains("content-disposition: attachment"));
    }

    let capture = daemon.bytes(&format!("/api/v1/profile?format=awaitscope&{range}"));
    setup.write("part.awaitscope", capture);
    let words = ["report", "part.awaitscope", "-o", "part.folded"];
    output(
        Command::new(agent())
            .args(words)
            .current_dir(setup.path("")),
    );
    let stacks = Stack::parse_all(&std::fs::read_to_string(setup.path("part.folded")).unwrap());
    assert_eq!(
        profile["total"],
        stacks.iter().map(|it| it.count).sum::<u64>()
    );
    assert!(daemon.stop().success());
}

#[test]
fn ranges_add_up_and_filters_select() {
    let (app, _setup, daemon) = busy();
    let mut times = vec![now() - 60.0];
    for _ in 0..3 {
        times.push(now());
        daemon.wait_for_samples(&format!("from={}", now()), &FAMILY, 5);
    }
    let between = |from: usize, to: usize| format!("from={}&to={}", times[from], times[to]);
    let parts = [0, 1, 2].map(|it| daemon.count(&between(it, it + 1), &[]));
    let whole = between(0, 3);
    assert!(parts.iter().all(|&it| it >= 5), "{parts:?}");
    assert_eq!(parts.iter().sum::<u64>(), daemon.count(&whole, &[]));

    let count = |filter: &str, frames| daemon.count(&format!("{whole}&{filter}"), frames);
    let (all, leaf) = (count("", &[]), count("", &FAMILY[2..]));
    assert_eq!(count(&format!("pid={}", app.id()), &[]), all);
    assert_eq!(count("process=scenes", &[]), all);
    assert_eq!(count("process=another", &[]), 0);
    assert_eq!(count("frame=in_grandchild", &[]), leaf);
    assert_eq!(count("without_frame=in_grandchild", &[]), all - leaf);
    assert_eq!(count("stacks=physical", &FAMILY), 0);
    assert_eq!(count("stacks=physical", &FAMILY[2..]), leaf);
    let lines = daemon.stacks(&format!("{whole}&lines=true"));
    assert!(
        lines
            .iter()
            .flat_map(|it| &it.frames)
            .any(|it| it.contains("tasks.rs:"))
    );
}

#[test]
fn an_answer_has_the_samples_up_to_its_request() {
    let app = Target::scene(&["long-poll"]);
    let setup = DaemonSetup::of(app.id());
    let daemon = setup.start();
    daemon.wait_for_samples("", &[], 20);
    for _ in 0..5 {
        let from = now();
        awaitscope_tests::wait_for_cpu_time(app.id(), 0.03);
        assert!(daemon.count(&format!("from={from}"), &[]) > 0);
    }
}

#[test]
fn suspended_tasks_are_those_of_the_command() {
    let (app, other) = (idle(), idle());
    let setup = DaemonSetup::of(app.id());
    let daemon = setup.start();
    let pid = app.id().to_string();
    let printed = output(Command::new(agent()).args(["tasks", "--json", "-p", &pid]));
    let listed = daemon.api(&format!("tasks?pid={pid}"));
    assert!(listed["tasks"].as_u64().unwrap() > 0);
    assert_eq!(listed, serde_json::from_str::<Value>(&printed).unwrap());
    assert_fails(
        daemon.get(&format!("/api/v1/tasks?pid={}", other.id())),
        404,
        "is not profiled",
    );
}

#[test]
fn a_wrong_request_is_told_what_to_give() {
    let app = idle();
    let setup = DaemonSetup::of(app.id());
    let daemon = setup.start();
    for (path, status, words) in [
        (
            "/api/v1/profile?form=-5m",
            400,
            "there is no parameter form; use format,",
        ),
        (
            "/api/v1/profile?from=yesterday",
            400,
            "from=yesterday: give now,",
        ),
        (
            "/api/v1/profile?from=now&to=-1m",
            400,
            "from is not before to",
        ),
        (
            "/api/v1/profile?format=png",
            400,
            "give one of json, pprof,",
        ),
        ("/api/v1/profile?label=unit", 400, "give a name, then ="),
        ("/api/v1/profile?pid=-1", 400, "give a whole number"),
        ("/api/v1/profile?mode=wait", 400, "set mode"),
        ("/api/v1/tasks", 400, "give a pid"),
        ("/api/v2/profile", 404, "there is no such path"),
        ("/debug/pprof/heap", 404, "is the one profile here"),
        ("/debug/pprof/profile?seconds=301", 400, "http.max_duration"),
        (
            "/debug/pprof/profile?seconds=1&pid=1",
            404,
            "is not profiled",
        ),
    ] {
        assert_fails(daemon.get(path), status, words);
    }
    for times in ["from=0&to=1", "from=-100y", "to=253402300799", "to=0.001"] {
        assert!(daemon.api(&format!("profile?{times}"))["total"].is_u64());
    }
    assert_eq!(daemon.get("/healthz").text(), "ok\n");
}
