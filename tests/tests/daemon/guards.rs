//! Who may ask, and how much.

use super::*;

const TOKEN: &str = "0123456789abcdef0123";

#[test]
fn other_hosts_and_web_pages_are_refused() {
    let app = idle();
    let setup = DaemonSetup::of(app.id()).args(["--set", "http.hosts=Profiler.Example"]);
    let daemon = setup.start();
    let own = format!("Origin: {}", daemon.url());
    for (path, header, status) in [
        ("/metrics", "Host: localhost:8080", 200),
        ("/metrics", "Host: [::1]:7469", 200),
        ("/metrics", "Host: profiler.example", 200),
        ("/metrics", &own, 200),
        ("/metrics", "Sec-Fetch-Site: none", 200),
        ("/", "Sec-Fetch-Site: cross-site", 200),
        ("/", "Host: rebound.example:7469", 403),
        ("/metrics", "Host: localhost.rebound.example", 403),
        ("/metrics", "Host: 192.0.2.1", 403),
        ("/api/v1/targets", "Origin: https://page.example", 403),
        ("/api/v1/targets", "Origin: null", 403),
        ("/api/v1/targets", "Origin: http://127.0.0.1:1", 403),
        ("/api/v1/targets", "Referer: https://page.example/", 403),
        ("/api/v1/targets", "Sec-Fetch-Site: cross-site", 403),
        ("/api/v1/targets", "Sec-Fetch-Site: same-site", 403),
    ] {
        let answer = Answer::read(daemon.ask(path, &[header]));
        assert_eq!(answer.status, status, "{path} with {header}");
        assert!(!answer.head.contains("access-control-") && answer.head.contains("no-store"));
    }
    let post = daemon.send("POST /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n");
    assert_fails(Answer::read(post), 405, "use GET");
    let refused = |reason| {
        daemon.metric(&format!(
            "awaitscope_http_refused_total{{reason=\"{reason}\""
        ))
    };
    assert_eq!(
        [refused("foreign_host"), refused("foreign_page")],
        [3.0, 6.0]
    );
}

#[test]
fn an_address_for_other_machines_needs_a_token() {
    let app = idle();
    // Nothing but the test can reach a network namespace of its own.
    let public = || {
        let up = [
            "unshare",
            "--net",
            "sh",
            "-c",
            "ip link set lo up && exec \"$@\"",
            "sh",
        ];
        DaemonSetup::of(app.id())
            .under(up)
            .args(["--listen", "0.0.0.0:7469"])
    };
    let run = public().command().output().unwrap();
    let said = String::from_utf8(run.stderr).unwrap();
    assert!(
        run.status.code() == Some(2) && said.contains("set http.token_file"),
        "{said}"
    );

    let setup = public().args(["--token-file", "token"]);
    setup.write("token", TOKEN);
    let daemon = setup.start();
    let status = |words: &[&str]| {
        let mut curl = Command::new("nsenter");
        curl.args(["--net", "--target", &daemon.id().to_string()]);
        curl.args(
            "curl -s --noproxy * -o /dev/null -w %{http_code} 127.0.0.1:7469/metrics".split(' '),
        );
        output(curl.args(words))
    };
    assert_eq!(status(&[]), "401");
    assert_eq!(
        status(&["--oauth2-bearer", TOKEN, "-H", "Host: 192.0.2.1:7469"]),
        "200"
    );
    assert_eq!(
        status(&["--oauth2-bearer", TOKEN, "-H", "Host: rebound.example"]),
        "403"
    );
}

#[test]
fn a_token_guards_all_data_and_changes_at_a_reload() {
    let app = idle();
    let setup = DaemonSetup::of(app.id()).args(["--token-file", "token"]);
    setup.write("token", format!("\u{feff}{TOKEN}\r\n"));
    let mut daemon = setup.start();
    let guarded = [
        "/metrics",
        "/debug/pprof/profile",
        "/api/v1/targets",
        "/api/v1/history",
        "/api/v1/profile",
        "/api/v1/tasks",
    ];
    for token in [None, Some(&TOKEN[1..]), Some(&TOKEN.to_uppercase())] {
        daemon.token = token.map(Into::into);
        for path in guarded {
            assert_fails(daemon.get(path), 401, "http.token_file");
        }
        assert_eq!(["/", "/healthz"].map(|it| daemon.get(it).status), [200; 2]);
    }
    daemon.token = Some(TOKEN.into());
    assert!(daemon.target(app.id()).is_some());

    setup.write("token", "short");
    assert!(!daemon.reload() && daemon.target(app.id()).is_some());
    setup.write("token", TOKEN.repeat(2));
    assert!(daemon.reload());
    assert_eq!(daemon.get("/metrics").status, 401);
    daemon.token = Some(TOKEN.repeat(2));
    assert_eq!(
        daemon.metric("awaitscope_http_refused_total{reason=\"token\""),
        19.0
    );
    assert!(!daemon.said().contains(TOKEN));
}

#[test]
fn tls_is_served_and_its_certificate_renewed() {
    let app = idle();
    let files = [
        "--set",
        "http.tls_certificate=cert.pem",
        "--set",
        "http.tls_key=key.pem",
    ];
    let setup = DaemonSetup::of(app.id()).args(files);
    let renew = || {
        let words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                     -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
        output(
            Command::new("openssl")
                .args(words.split(' '))
                .current_dir(setup.path("")),
        )
    };
    renew();
    let daemon = setup.start();
    let is_trusted = || {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "--cacert"])
            .arg(setup.path("cert.pem"));
        curl.arg(daemon.url() + "/healthz").output().unwrap().stdout == b"ok\n"
    };
    assert!(daemon.url().starts_with("https://") && is_trusted());
    assert_eq!(daemon.get("/healthz").status, 0);
    renew();
    assert!(!is_trusted());
    assert!(daemon.reload() && is_trusted());
}

#[test]
fn requests_are_bounded_in_number_and_size() {
    let app = Target::scene(&["generations"]);
    let limits = [
        "--set",
        "http.max_requests=2",
        "--set",
        "http.max_response_size=2kB",
    ];
    let setup = DaemonSetup::of(app.id()).args(limits);
    let daemon = setup.start();
    let cheap = "/api/v1/profile?from=0&to=1&format=folded";
    let becomes = |status| {
        eventually("another answer", || {
            (daemon.get(cheap).status == status).then_some(())
        })
    };

    // Each has its place by the time that a later request is answered.
    let waiting = [0; 2].map(|_| {
        (
            daemon.ask("/debug/pprof/profile?seconds=300", &[]),
            daemon.get("/healthz"),
        )
    });
    becomes(429);
    assert!(daemon.get(cheap).head.contains("retry-after: 1"));
    assert_eq!(daemon.get("/metrics").status, 200);
    // A client that leaves gives up its place.
    drop(waiting);
    becomes(200);

    assert_fails(
        daemon.get("/api/v1/profile?format=html"),
        422,
        "ask for a shorter time",
    );
    let long = format!("X-Filler: {}", "x".repeat(20_000));
    assert_eq!(Answer::read(daemon.ask("/healthz", &[&long])).status, 431);
    assert_eq!(
        Answer::read(daemon.send("\x16\x03\x01 no request\r\n\r\n")).status,
        400
    );

    // Clients that never finish their request are sent away.
    let silent = Vec::from_iter((0..300).map(|_| daemon.send("GET / HT")));
    assert!(silent.into_iter().all(|it| Answer::read(it).status != 200));
    becomes(200);
    for reason in [
        "too_many_requests",
        "too_large",
        "malformed",
        "too_many_connections",
        "too_slow",
    ] {
        let name = format!("awaitscope_http_refused_total{{reason=\"{reason}\"");
        assert!(daemon.metric(&name) > 0.0, "{reason}");
    }
}
