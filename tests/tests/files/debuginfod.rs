//! Debug info from a server.

use std::net::{Shutdown, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use awaitscope_tests::{Record, Recorder, Recording, Target, agent};
use rustix::process::{Pid, Signal, kill_process};

use crate::server::{Mock, leave_the_network, never_end, respond};
use crate::workshop::{PERF_RECORD, Workshop, assert_named, assert_unnamed, only_line};

/// With the stripped program `app`, whose debug file is in `served`.
fn workshop() -> Workshop {
    leave_the_network();
    Workshop::new("build app; detach app served/app.debug")
}

fn honest_server(workshop: &Workshop) -> Mock {
    let file = std::fs::read(workshop.path("served/app.debug")).unwrap();
    Mock::with_file(workshop.run("id_of app"), file)
}

/// The cache is the workshop's, unless `variables` say otherwise.
fn start(workshop: &Workshop, script: &str, urls: &str, variables: &[(&str, &str)]) -> Recorder {
    let record = Record::new().args(["--"]).args(workshop.command(script));
    record.start_with(|agent| {
        agent
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .current_dir(workshop.path(""));
        agent.envs([
            ("DEBUGINFOD_URLS", urls),
            ("DEBUGINFOD_CACHE_PATH", "cache"),
        ]);
        agent.envs(variables.iter().copied());
    })
}

fn record(workshop: &Workshop, urls: &str, variables: &[(&str, &str)]) -> Recording {
    start(workshop, "exec ./app", urls, variables).finish()
}

#[test]
fn the_real_server_gives_debug_files_and_their_supplement() {
    let workshop = workshop();
    workshop.run(
        "build shared; cp shared twin; dwz -m served/common -M /nowhere/common shared twin
         detach shared served/shared.debug; build local; mkdir -m 700 home; chown 1234:1234 home",
    );
    let mut command = Command::new("debuginfod");
    command.args([
        "-F", "-p", "8002", "-d", ":memory:", "-c", "1", "-C", "2", "served",
    ]);
    command.env_remove("DEBUGINFOD_URLS").stderr(Stdio::null());
    let mut server = Target::start(command.current_dir(workshop.path("")));
    let url = "http://127.0.0.1:8002";
    let find = |cache: &str, file: &str| {
        format!(
            "DEBUGINFOD_URLS={url} DEBUGINFOD_CACHE_PATH={cache} debuginfod-find debuginfo $(id_of {file})"
        )
    };
    // It scans its folder while it already answers.
    for file in ["app", "shared", "served/common"] {
        let probe = find("probe", file);
        workshop.run(&format!(
            "for _ in $(seq 600); do rm -rf probe; {probe} && exit; sleep 0.1; done; false"
        ));
        assert!(server.is_running());
    }

    let home = workshop.path("home");
    let variables = [
        ("DEBUGINFOD_CACHE_PATH", ""),
        ("HOME", home.to_str().unwrap()),
    ];
    let run = || start(&workshop, "./app; ./shared; ./local", url, &variables).finish();
    let fetched = run();
    only_line(
        &fetched,
        &format!(
            "Fetching debug info for {} from {url}",
            workshop.path("app").display()
        ),
    );
    assert!(!fetched.stderr.contains("/local") && !fetched.stderr.contains("warning"));
    assert_eq!(workshop.run("find home -perm /077 -o ! -user 1234"), "");

    drop(server);
    let cached = run();
    assert!(!cached.stderr.contains("/app from"));
    for case in ["app", "shared", "local"] {
        assert_named(&fetched, case);
        assert_named(&cached, case);
    }
    let by_elfutils = find("home/.cache/debuginfod_client", "app");
    workshop.run(&format!("cmp served/app.debug $({by_elfutils})"));
}

#[test]
fn a_miss_is_remembered_and_nobody_is_asked_without_the_variable() {
    let workshop = workshop();
    let (server, id) = (
        Mock::with_file("00".into(), Vec::new()),
        workshop.run("id_of app"),
    );
    let times_asked = |urls: &str| {
        let recording = record(&workshop, urls, &[]);
        assert_unnamed(&recording, "app");
        assert!(!recording.stderr.contains("warning"));
        server
            .take_requests()
            .iter()
            .filter(|it| it.contains(&id))
            .count()
    };
    assert_eq!(times_asked(" "), 0);
    assert!(!workshop.path("cache").exists());
    assert_eq!([times_asked(&server.url), times_asked(&server.url)], [1, 0]);
    workshop.run("echo 0 > cache/cache_miss_s");
    assert_eq!(times_asked(&server.url), 1);
}

#[test]
fn each_bad_server_costs_one_request_and_one_message() {
    let workshop = workshop();
    workshop.run("build other; detach other other.debug");
    let read = |name| std::fs::read(workshop.path(name)).unwrap();
    let (other, right) = (read("other.debug"), read("served/app.debug"));
    let half = right[..right.len() / 2].to_vec();
    let bad = [
        Mock::start(|_, _| {}),
        Mock::start(|_, stream| never_end(stream, 1)),
        Mock::start(|_, stream: &TcpStream| stream.shutdown(Shutdown::Both).unwrap()),
        Mock::start(|_, stream| respond(stream, "503 Busy", b"")),
        Mock::start(|_, stream| respond(stream, "200 OK", b"<html>Please sign in</html>")),
        Mock::start(move |_, stream| respond(stream, "200 OK", &other)),
        Mock::start(move |_, stream| respond(stream, "200 OK", &half)),
    ];
    // Nothing listens there in this namespace.
    let mut urls = vec!["http://127.0.0.1:9"];
    urls.extend(bad.iter().map(|server| &*server.url));
    let failed = record(&workshop, &urls.join(" "), &[("DEBUGINFOD_TIMEOUT", "2")]);
    assert_unnamed(&failed, "app");
    for url in &urls {
        only_line(&failed, &format!("at {url} is not asked again"));
    }
    assert!(bad.iter().all(|server| server.take_requests().len() == 1));
    assert_eq!(workshop.run("find cache -type f"), "");

    // Neither they nor a damaged file in the cache stand in the way of a good one.
    workshop.run("install -D other.debug cache/$(id_of app)/debuginfo");
    let urls = format!(
        "{} {} {}",
        urls[0],
        bad[5].url,
        honest_server(&workshop).url
    );
    assert_named(&record(&workshop, &urls, &[]), "app");
}

#[test]
fn a_file_over_the_limits_is_given_up() {
    let workshop = workshop();
    let id = workshop.run("id_of app");
    let endless = Mock::start(move |request, stream| match request.contains(&id) {
        true => never_end(stream, 200 << 10),
        false => respond(stream, "404 Not Found", b""),
    });
    for (server, variable, limit) in [
        (&honest_server(&workshop), "DEBUGINFOD_MAXSIZE", "1000"),
        (&endless, "DEBUGINFOD_MAXSIZE", "500000"),
        (&endless, "DEBUGINFOD_MAXTIME", "2"),
    ] {
        let recording = record(&workshop, &server.url, &[(variable, limit)]);
        assert_unnamed(&recording, "app");
        only_line(&recording, &format!("raise {variable}"));
        assert_eq!(workshop.run("find cache -type f -size +0"), "");
    }
}

#[test]
fn ctrl_c_during_a_download_writes_the_profile() {
    let workshop = workshop();
    let silent = Mock::start(|_, _| {});
    let endless = Mock::start(|_, stream| never_end(stream, 100 << 10));
    // One is enough for a server that sends nothing.
    for (server, presses) in [(silent, 1), (endless, 2)] {
        let unlimited = [("DEBUGINFOD_TIMEOUT", "0")];
        let mut recorder = start(&workshop, "./app; touch done", &server.url, &unlimited);
        recorder.wait_for("Fetching");
        while std::fs::remove_file(workshop.path("done")).is_err() {
            std::thread::sleep(Duration::from_millis(20));
        }
        recorder.signal(Signal::INT);
        recorder.wait_for("Ctrl-C again");
        let recording = if presses == 2 {
            recorder.interrupt()
        } else {
            recorder.finish()
        };
        assert_unnamed(&recording, "app");
        only_line(&recording, "no more debug info is fetched");
        assert_eq!(workshop.run("find cache -type f"), "");
    }
}

#[test]
fn report_fetches_too_and_survives_ctrl_c_meanwhile() {
    let workshop = workshop();
    workshop.run(&format!("{PERF_RECORD} -o perf.data ./app"));
    let report = |server: &Mock| {
        let mut command = Command::new(agent());
        command.args(["report", "perf.data", "-o", "a.folded"]);
        command.env_clear().env("DEBUGINFOD_URLS", &server.url);
        command.current_dir(workshop.path("")).spawn().unwrap()
    };
    let silent = Mock::start(|_, _| {});
    let mut interrupted = report(&silent);
    while silent.take_requests().is_empty() {
        assert_eq!(interrupted.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(20));
    }
    kill_process(Pid::from_child(&interrupted), Signal::INT).unwrap();
    assert!(interrupted.wait().unwrap().success());
    workshop.run("grep app+0x a.folded");
    assert!(report(&honest_server(&workshop)).wait().unwrap().success());
    workshop.run("grep burn a.folded");
}

#[test]
fn headers_are_sent_redirects_followed_and_passwords_not_shown() {
    let workshop = workshop();
    workshop.run("printf 'X-Team: shop\\n\\n' > headers");
    let store = honest_server(&workshop).url;
    let front = Mock::start(move |request, stream| {
        let path = request.split(' ').nth(1).unwrap();
        respond(
            stream,
            &format!("302 Found\r\nLocation: {store}{path}"),
            b"",
        );
    });
    let url = front.url.replace("//", "//me:secret@") + "/";
    // Without a home, downloads last for the run.
    let variables = [
        ("DEBUGINFOD_HEADERS_FILE", "headers"),
        ("DEBUGINFOD_CACHE_PATH", ""),
    ];
    let recording = record(&workshop, &url, &variables);
    assert_named(&recording, "app");
    assert!(!recording.stderr.contains("secret"));
    let request = &front.take_requests()[0];
    assert!(
        request.contains("x-team: shop") && request.contains("Basic bWU6c2VjcmV0"),
        "{request}"
    );
}

const HTTPS_SERVER: &str = "
import http.server, ssl
server = http.server.HTTPServer(('127.0.0.1', 8443), http.server.SimpleHTTPRequestHandler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('server.pem', 'server.key')
server.socket = context.wrap_socket(server.socket, server_side=True)
print('ready', flush=True)
server.serve_forever()";

#[test]
fn https_needs_a_certificate_that_the_system_trusts() {
    let workshop = workshop();
    workshop.run(
        "install -D served/app.debug buildid/$(id_of app)/debuginfo
         new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
         $new -subj /CN=root -keyout root.key -out root.pem
         $new -subj /CN=server -keyout server.key -out server.pem -CA root.pem -CAkey root.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let mut python = Command::new("/usr/bin/python3");
    python.args(["-c", HTTPS_SERVER]).stderr(Stdio::null());
    let mut server = Target::start(python.current_dir(workshop.path("")));
    server.read_line();
    let url = "https://127.0.0.1:8443";
    let refused = record(&workshop, url, &[]);
    assert_unnamed(&refused, "app");
    assert!(only_line(&refused, "not asked again").contains("certificate"));
    assert_named(
        &record(&workshop, url, &[("SSL_CERT_FILE", "root.pem")]),
        "app",
    );
}
