//! The programs that users point at the daemon.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::*;

#[test]
fn go_tool_pprof_fetches_a_profile() {
    let (app, setup, daemon) = busy();
    let pprof = |words: &[&str], query: &str| {
        let mut go = Command::new("go");
        go.args(["tool", "pprof"])
            .args(words)
            .env("PPROF_TMPDIR", setup.path(""));
        go.arg(format!("{}/debug/pprof/profile{query}", daemon.url()));
        go
    };
    let traces = output(&mut pprof(&["-traces", "-seconds=1"], ""));
    assert!(
        traces.contains("Type: cpu") && traces.contains("Duration: 1s"),
        "{traces}"
    );
    let has_family = |trace: &str| FAMILY.iter().all(|name| trace.contains(name));
    assert!(traces.split("-----------+").any(has_family), "{traces}");

    let tags = output(&mut pprof(
        &["-tags"],
        &format!("?seconds=1&pid={}", app.id()),
    ));
    assert!(
        tags.contains(&app.id().to_string()) && tags.contains("scenes"),
        "{tags}"
    );
    let refused = pprof(&["-top"], "?seconds=1&pid=1").output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("process 1 is not profiled"));
}

#[test]
fn prometheus_scrapes_the_metrics_with_a_token() {
    let app = Target::scene(&["generations"]);
    let setup = DaemonSetup::of(app.id()).args(["--token-file", "token"]);
    let token = "a-token-that-prometheus-has";
    setup.write("token", token);
    let mut daemon = setup.start();
    daemon.token = Some(token.into());
    daemon.wait_for_samples("", &FAMILY, 20);

    let job = format!(
        "job_name: awaitscope, scrape_interval: 1s, authorization: {{credentials_file: token}}, static_configs: [{{targets: ['{}']}}]",
        daemon.address()
    );
    setup.write("prometheus.yml", format!("scrape_configs: [{{{job}}}]\n"));
    let words = "prometheus --config.file=prometheus.yml --storage.tsdb.path=tsdb --web.listen-address=127.0.0.1:0";
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec {words} 2>prometheus.log")]);
    let _prometheus = Target::start(shell.current_dir(setup.path("")));
    let address = eventually("prometheus to listen", || {
        let log = std::fs::File::open(setup.path("prometheus.log")).ok()?;
        let mut lines = BufReader::new(log).lines().map(Result::unwrap);
        let line = lines.find(|it| it.contains("msg=\"Listening on\""))?;
        Some(line.split_once("address=")?.1.split(' ').next()?.to_owned())
    });
    let value = |query: &str| {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "--data-urlencode",
            &format!("query={query}"),
        ]);
        let answer = output(curl.arg(format!("{address}/api/v1/query")));
        let answer: Value = serde_json::from_str(&answer).ok()?;
        answer["data"]["result"][0]["value"][1]
            .as_str()?
            .parse::<f64>()
            .ok()
    };
    eventually("a scrape", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        value("up == 1")
    });
    for query in [
        "awaitscope_samples_joined_total >= 20",
        "awaitscope_samples_taken_total >= awaitscope_samples_total",
        "awaitscope_samples_lost_total{reason='buffer_full'} >= 0",
        "awaitscope_targets{runtime='sdk'} == 1",
        "histogram_quantile(0.5, awaitscope_join_latency_seconds_bucket) > 0",
        "process_cpu_seconds_total > 0",
        "process_resident_memory_bytes > 1e6",
        "awaitscope_bpf_memory_bytes > 1e5",
        "awaitscope_history_bytes > 0",
    ] {
        assert!(value(query).is_some(), "{query}");
    }
}

#[test]
fn a_reader_of_the_older_text_format_gets_that() {
    let app = idle();
    let setup = DaemonSetup::of(app.id());
    let daemon = setup.start();
    let metrics = daemon.get("/metrics");
    assert!(metrics.head.contains("text/plain; version=0.0.4"));
    let mut promtool = Command::new("promtool");
    let mut promtool = (promtool
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .spawn())
    .unwrap();
    promtool
        .stdin
        .take()
        .unwrap()
        .write_all(&metrics.body)
        .unwrap();
    assert!(promtool.wait().unwrap().success());

    let manual = include_str!("../../../docs/http.md");
    for line in metrics
        .text()
        .lines()
        .filter_map(|it| it.strip_prefix("# TYPE "))
    {
        let name = line
            .split(' ')
            .next()
            .unwrap()
            .trim_start_matches("awaitscope_");
        assert!(
            manual.contains(&format!("`{name}`")),
            "docs/http.md lacks {name}"
        );
    }
}
