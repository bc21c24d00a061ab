//! Writes that fail. The suites `outputs`, `captures`, `daemon` and `daemon_push` have each fault alone.

use std::net::TcpListener;

use awaitscope_tests::actor::Stage;

use super::*;

#[test]
fn a_full_disk_and_a_store_that_hangs_together_lose_nothing_uncounted() {
    let _turn = turn();
    let (app, store) = (
        Target::scene(&["generations"]),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let url = format!("otlp.url=http://{}", store.local_addr().unwrap());
    let full = "mkdir disk && mount -t tmpfs -o size=1m none disk \
                && head -c 1048576 /dev/zero > disk/filler && exec \"$@\"";
    let settings = [
        &url,
        "otlp.timeout=1s",
        "push.interval=1s",
        "history.directory=disk/history",
    ];
    let setup = DaemonSetup::of(app.id()).under(["unshare", "--mount", "sh", "-c", full, "sh"]);
    let setup = setup.args(settings.iter().flat_map(|it| ["--set", it]));
    let daemon = setup.env("AWAITSCOPE_CACHE_DIR", "disk/cache");
    let mut daemon = daemon.start();
    daemon.wait_for_samples("", &FAMILY, 20);
    for reason in ["spool_write", "no_answer"] {
        let name = format!("awaitscope_push_failures_total{{store=\"otlp\",reason=\"{reason}\"");
        eventually(reason, || (daemon.metric(&name) >= 1.0).then_some(()));
    }
    assert!(daemon.metric("awaitscope_history_write_failures_total") >= 1.0);
    assert_eq!(daemon.bytes("/healthz"), b"ok\n");

    drop(app);
    let waiting = eventually("the last window", || {
        let waiting = daemon.metric("awaitscope_push_samples_waiting");
        (waiting == daemon.metric("awaitscope_samples_total")).then_some(waiting as u64)
    });
    assert_eq!(daemon.count("from=-1h", &[]), waiting);
    assert_eq!(stop_and_count(&mut daemon, ()), waiting);
    for loss in ["samples of the history are lost", "unsent samples are lost"] {
        assert!(daemon.said().contains(&format!(" {waiting} {loss}")));
    }
}

#[test]
fn a_limit_on_the_size_of_files_is_an_error_and_no_death() {
    let _turn = turn();
    let stage = Stage::default();
    let record = Record::new().under(["prlimit", "--fsize=20000"]);
    let record = record.args(["-o"]).args([stage.path("a.html")]);
    let recording = record.command(stage.words("@actor-red paint 50"));
    assert_eq!(recording.status.code(), Some(1));
    assert!(
        recording
            .stderr
            .contains("a.html: file too large; make room")
    );
    assert!(recording.stat("samples") > 20);
}
