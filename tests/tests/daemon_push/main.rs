//! The daemon pushes to stores on loopback. What they get is held against its own history.

mod decode;
mod receiver;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use awaitscope_tests::{Daemon, DaemonSetup, Stack, Target, agent, eventually, output};

use self::decode::{Profile, Stacks, profiles};
use self::receiver::{Answer, Receiver, Request};

const STORES: [&str; 2] = ["pyroscope", "otlp"];
const SECRET: &str = "open-sesame-0123";
const CPU: &str = "samples/count";

/// A busy app, and the settings of a daemon that profiles it.
struct Stage {
    target: Target,
    setup: DaemonSetup,
}

impl Stage {
    fn new(settings: &str) -> Self {
        let target = Target::scene(&["generations"]);
        let setup = DaemonSetup::of(target.id());
        let stage = Self { target, setup };
        stage.set(settings);
        stage
    }

    /// A window ends only where the test says so, unless `settings` have an interval.
    fn set(&self, settings: &str) {
        let interval = if settings.contains("push.interval") {
            ""
        } else {
            "push.interval = '60s'\n"
        };
        (self.setup).write(
            "daemon.toml",
            format!("frequency = 499\n{interval}{settings}"),
        );
    }

    /// What the history has, once the daemon has stopped.
    fn history(&self, mode: &str) -> Stacks {
        let (captures, folded) = (
            files(&self.setup.path("history")),
            self.setup.path("all.folded"),
        );
        let mut report = Command::new(agent());
        output(
            report
                .args(["report", "--mode", mode, "-o"])
                .arg(&folded)
                .args(captures),
        );
        let stacks = Stack::parse_all(&fs::read_to_string(folded).unwrap());
        assert!(!stacks.is_empty());
        stacks
            .iter()
            .map(|it| (it.frames.join(";"), it.count))
            .collect()
    }

    fn spool(&self, store: &str) -> Vec<PathBuf> {
        files(&self.setup.path("history/spool").join(store))
    }
}

fn wait_for_samples(daemon: &Daemon) {
    daemon.wait_for_samples("from=-1h", &[], daemon.count("from=-1h", &[]) + 20);
}

/// A reload ends the window, and any back-off.
fn end_window(daemon: &Daemon) {
    wait_for_samples(daemon);
    assert!(daemon.reload());
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let mut files = Vec::from_iter(all.filter(|it| it.is_file()));
    files.sort();
    files
}

fn urls([pyroscope, otlp]: &[Receiver; 2]) -> String {
    format!(
        "pyroscope.url = '{}'\notlp.url = '{}'\n",
        pyroscope.url, otlp.url
    )
}

fn sum(profiles: &[Profile], kind: &str) -> Stacks {
    let mut sum = Stacks::new();
    for (stack, weight) in profiles
        .iter()
        .filter(|it| it.kind == kind)
        .flat_map(|it| &it.stacks)
    {
        *sum.entry(stack.clone()).or_default() += weight;
    }
    sum
}

fn total(requests: &[Request]) -> u64 {
    profiles(requests).iter().map(Profile::total).sum()
}

fn metric(daemon: &Daemon, name: &str, store: &str, reason: &str) -> u64 {
    let reason = if reason.is_empty() {
        String::new()
    } else {
        format!(",reason=\"{reason}\"")
    };
    daemon.metric(&format!(
        "awaitscope_push_{name}{{store=\"{store}\"{reason}"
    )) as u64
}

fn dropped(daemon: &Daemon, store: &str, reason: &str) -> u64 {
    metric(daemon, "samples_dropped_total", store, reason)
}

#[track_caller]
fn wait_until_sent(daemon: &Daemon, store: &str) {
    eventually("an empty spool", || {
        let has_sent = metric(daemon, "samples_sent_total", store, "") > 0;
        (has_sent && metric(daemon, "spool_bytes", store, "") == 0).then_some(())
    });
}

#[test]
fn each_store_gets_every_sample_once_with_its_stack_labels_and_credentials() {
    let stores = [Receiver::start(), Receiver::start()];
    let stage = Stage::new(&format!(
        "{}mode = 'wall'\npush.interval = '1s'\nlabels = {{ service_name = 'cart', region = 'north' }}
         pyroscope.tenant = 'shop'\npyroscope.username = 'ann'\npyroscope.password_file = 'secret'
         otlp.token_file = 'token'\notlp.headers.X-Team = 'blue'\notlp.header_files.Api-Key = 'secret'\n",
        urls(&stores)
    ));
    stage.setup.write("secret", format!("\u{feff}{SECRET}\r\n"));
    stage.setup.write("token", "first-token\n");
    let mut daemon = stage.setup.start();
    stores.iter().for_each(|it| it.wait_until_taken(1));
    stage.setup.write("new", "second-token\n");
    fs::rename(stage.setup.path("new"), stage.setup.path("token")).unwrap();
    wait_for_samples(&daemon);
    assert!(metric(&daemon, "last_success_timestamp_seconds", "otlp", "") > 0);
    assert!(daemon.stop().success());

    let (cpu, waits) = (stage.history("cpu"), stage.history("wait"));
    assert!(
        cpu.keys()
            .any(|it| it.contains("through_a_helper") && it.contains("in_grandchild"))
    );
    let [pyroscope, otlp] = stores.each_ref().map(|it| profiles(&it.taken()));
    for (profiles, store) in [&pyroscope, &otlp].into_iter().zip(STORES) {
        assert_eq!(sum(profiles, CPU), cpu, "{store}");
        let pushed = sum(profiles, "wait/nanoseconds");
        for (stack, microseconds) in &waits {
            assert!(
                pushed[stack].abs_diff(1000 * microseconds) <= 1000,
                "{store}: {stack}"
            );
        }
        assert!(stage.spool(store).is_empty());
    }

    let has = |profile: &Profile, labels: &[(&str, &str)]| {
        (labels.iter()).for_each(|(name, value)| assert_eq!(profile.labels[*name], *value));
    };
    let pid = stage.target.id().to_string();
    for profile in &pyroscope {
        let name = if profile.kind == CPU {
            "process_cpu"
        } else {
            "wait"
        };
        has(
            profile,
            &[
                ("__name__", name),
                ("service_name", "cart"),
                ("region", "north"),
            ],
        );
        assert!(profile.labels.contains_key("host") && !profile.labels.contains_key("pid"));
    }
    for profile in &otlp {
        has(
            profile,
            &[
                ("service.name", "cart"),
                ("region", "north"),
                ("process.pid", &pid),
            ],
        );
        assert!(profile.labels.contains_key("host.name"));
    }

    let [pyroscope, otlp] = stores.each_ref().map(Receiver::taken);
    let (first, last) = (&otlp[0].headers, &otlp.last().unwrap().headers);
    assert_eq!(
        pyroscope[0].headers["authorization"],
        "Basic YW5uOm9wZW4tc2VzYW1lLTAxMjM="
    );
    assert_eq!(pyroscope[0].headers["x-scope-orgid"], "shop");
    assert_eq!([&first["x-team"], &first["api-key"]], ["blue", SECRET]);
    assert_eq!(first["authorization"], "Bearer first-token");
    assert_eq!(last["authorization"], "Bearer second-token");
    assert!(!daemon.said().contains("warning"));
}

#[test]
fn an_outage_a_store_that_hangs_and_a_restart_lose_nothing() {
    let stores = [Receiver::start(), Receiver::start()];
    let stage = Stage::new(&(urls(&stores) + "otlp.timeout = '5m'\n"));
    let mut failures = [503, 0, 500, 401].into_iter().cycle();
    stores[0].answer(move |_| match failures.next().unwrap() {
        0 => Answer::HangUp,
        status => Answer::status(status),
    });
    stores[1].answer(|_| Answer::Silence);
    let mut daemon = stage.setup.start();
    eventually("failures", || {
        end_window(&daemon);
        (stores[0].requests().len() > 4 && stage.spool("otlp").len() >= 3).then_some(())
    });
    wait_for_samples(&daemon);
    assert_eq!(daemon.get("/healthz").status, 200);
    for reason in ["unavailable", "no_answer", "refused"] {
        assert!(
            metric(&daemon, "failures_total", "pyroscope", reason) > 0,
            "{reason}"
        );
    }
    assert!(
        STORES
            .iter()
            .all(|it| metric(&daemon, "samples_waiting", it, "") > 0)
    );
    // A daemon that is past its time to stop ends with a failure.
    assert!(daemon.stop().success());
    assert_eq!(
        daemon
            .said()
            .matches("unsent samples stay in the spool")
            .count(),
        2
    );
    assert_eq!(daemon.said().matches("answered 503").count(), 1);
    assert_eq!(stores[1].requests().len(), 1);

    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let file = &stage.spool("otlp")[0];
    assert_eq!((mode(file), mode(file.parent().unwrap())), (0o600, 0o700));
    // As a loss of power leaves one.
    fs::write(file.with_file_name("0000000000-77.awaitscope"), "").unwrap();

    stores.iter().for_each(|it| it.answer_first(Vec::new()));
    let mut daemon = stage.setup.start();
    STORES.iter().for_each(|it| wait_until_sent(&daemon, it));
    assert_eq!(STORES.map(|it| dropped(&daemon, it, "")), [0, 77]);
    assert_eq!(dropped(&daemon, "otlp", "damaged"), 77);
    assert!(daemon.stop().success());
    for store in &stores {
        let profiles = profiles(&store.taken());
        assert_eq!(sum(&profiles, CPU), stage.history("cpu"));
        assert!(profiles.is_sorted_by(|one, next| one.time < next.time));
    }
}

#[test]
fn a_full_spool_drops_the_oldest_and_counts_each_sample() {
    let store = Receiver::start();
    let stage = Stage::new(&format!(
        "otlp.url = '{}'\npush.spool_size = '16KiB'\n",
        store.url
    ));
    store.answer(|_| Answer::status(503));
    let mut daemon = stage.setup.start();
    for _ in 0..8 {
        end_window(&daemon);
        assert!(metric(&daemon, "spool_bytes", "otlp", "") <= 16 << 10);
    }
    store.answer_first(Vec::new());
    end_window(&daemon);
    wait_until_sent(&daemon, "otlp");
    let lost = dropped(&daemon, "otlp", "spool_full");
    assert!(lost > 0 && lost == dropped(&daemon, "otlp", ""));
    assert!(daemon.stop().success());
    assert_eq!(
        total(&store.taken()) + lost,
        stage.history("cpu").values().sum::<u64>()
    );
    assert!(profiles(&store.taken())[0].time > profiles(&store.requests()[..1])[0].time);
}

#[test]
fn each_answer_is_heeded_and_no_secret_is_repeated() {
    let (store, elsewhere) = (Receiver::start(), Receiver::start());
    let stage = Stage::new(&format!(
        "otlp.url = '{}/?key=key-in-query'\notlp.token_file = 'token'\n",
        store.url
    ));
    stage.setup.write("token", SECRET);
    let echo = format!("{SECRET} and key-in-query are\nunknown");
    // A partial success with one profile refused, and the message "odd".
    let partial = b"\x0a\x07\x08\x01\x12\x03odd";
    store.answer_first(vec![
        Answer::Full(429, "Retry-After: 2\r\n".into(), Vec::new()),
        Answer::Full(401, String::new(), echo.into()),
        Answer::Full(307, format!("Location: {}/\r\n", elsewhere.url), Vec::new()),
        Answer::status(413),
        Answer::Full(200, String::new(), partial.into()),
    ]);
    let mut daemon = stage.setup.start();
    for line in [
        "answered 401",
        "answered 307",
        "answered 413",
        "answered 200 (odd)",
        "takes profiles again",
    ] {
        end_window(&daemon);
        daemon.wait_for(line, 1);
    }
    let requests = store.requests();
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(2));
    assert_eq!(requests[0].body, requests[1].body);
    assert_eq!(requests[0].query, "key=key-in-query");
    let samples = Vec::from_iter(profiles(&requests).iter().map(Profile::total));
    assert_eq!(
        ["unauthorized", "too_large", "refused"].map(|it| dropped(&daemon, "otlp", it)),
        [samples[1], samples[3], samples[2] + samples[4]]
    );
    assert_eq!(metric(&daemon, "failures_total", "otlp", "throttled"), 1);
    assert!(daemon.stop().success());
    assert!(elsewhere.requests().is_empty());
    let said = daemon.said();
    assert!(
        said.contains("(… and … are unknown); the profiles are dropped; check the credentials")
    );
    assert!(!said.contains(SECRET) && !said.contains("key-in-query"));
}

#[test]
fn of_a_request_that_pyroscope_took_in_part_only_the_rest_is_sent_again() {
    let store = Receiver::start();
    let stage = Stage::new(&format!(
        "mode = 'wall'\npush.interval = '1s'\npyroscope.url = '{}'\n",
        store.url
    ));
    let mut has_failed = false;
    store.answer(
        move |request| match &profiles(std::slice::from_ref(request))[..] {
            [_, waits] if !std::mem::replace(&mut has_failed, true) => {
                let message = format!(
                    "push series with index 1 and id {} failed: too fast",
                    waits.id
                );
                let error = serde_json::json!({ "code": "resource_exhausted", "message": message });
                Answer::Full(429, String::new(), error.to_string().into())
            }
            _ => Answer::status(200),
        },
    );
    let daemon = stage.setup.start();
    daemon.wait_for("takes profiles again", 1);
    let requests = store.requests();
    let failed = requests.iter().position(|it| it.status == 429).unwrap();
    let ids = Vec::from_iter(
        profiles(&requests[failed..failed + 2])
            .into_iter()
            .map(|it| it.id),
    );
    assert!(
        ids.len() == 3 && ids[0] != ids[1] && ids[1] == ids[2],
        "{ids:?}"
    );
    assert_eq!(dropped(&daemon, "pyroscope", ""), 0);
}

#[test]
fn reloads_add_a_store_mend_its_tls_and_take_it_away() {
    let stage = Stage::new("");
    let script = "new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
        for name in root stranger; do $new -subj /CN=$name -keyout $name.key -out $name.pem; done
        for name in server client; do
            $new -subj /CN=$name -keyout $name.key -out $name.pem -CA root.pem -CAkey root.key \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
        done";
    output(
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(stage.setup.path("")),
    );
    let store = Receiver::with_tls(&stage.setup.path(""));
    let set = |root: &str, key: &str| {
        stage.set(&format!(
            "[pyroscope]\nurl = '{}'\nca_file = '{root}.pem'\ntls_certificate = 'client.pem'\ntls_key = '{key}.key'\n",
            store.url
        ));
    };
    let daemon = stage.setup.start();
    set("stranger", "client");
    end_window(&daemon);
    end_window(&daemon);
    daemon.wait_for("check the host's name and ca_file", 1);
    set("root", "server");
    assert!(!daemon.reload());
    daemon.wait_for("server.key does not fit", 1);
    assert!(store.requests().is_empty());

    set("root", "client");
    end_window(&daemon);
    store.wait_until_taken(2);
    wait_until_sent(&daemon, "pyroscope");
    assert_eq!(dropped(&daemon, "pyroscope", ""), 0);
    stage.set("pyroscope.url = 'off'\n");
    end_window(&daemon);
    end_window(&daemon);
    assert_eq!(
        metric(&daemon, "samples_sent_total", "pyroscope", ""),
        total(&store.requests())
    );
    assert_eq!(store.requests().len(), 2);
    assert!(stage.spool("pyroscope").is_empty());
}

#[test]
fn a_mistake_in_the_settings_is_named_without_its_secret() {
    let setup = DaemonSetup::of(std::process::id()).args(["--check"]);
    setup.write("token", SECRET);
    setup.write("lines", format!("{SECRET}\n{SECRET}\n"));
    let url = "url = 'http://127.0.0.1:1'";
    for (table, wanted) in [
        (
            "url = '127.0.0.1:1'".into(),
            "otlp.url: it is not an HTTP address",
        ),
        (
            format!("url = 'http://ann:{SECRET}@127.0.0.1:1'"),
            "give them as username and password_file",
        ),
        (
            "token_file = 'token'".into(),
            "[otlp] has settings, but no url",
        ),
        (
            format!("{url}\ntoken_fiel = 'token'"),
            "did you mean otlp.token_file?",
        ),
        (
            format!("{url}\ntoken_file = 'none'"),
            "cannot read none: no such file",
        ),
        (
            format!("{url}\ntoken_file = 'lines'"),
            "lines is not one line",
        ),
        (format!("{url}\ntoken_file = '.'"), "is not a regular file"),
        (
            format!("{url}\nusername = 'ann'"),
            "both username and password_file",
        ),
        (
            format!("{url}\ntoken_file = 'token'\nheaders.Authorization = '{SECRET}'"),
            "two settings give",
        ),
        (
            format!("{url}\nheaders.Key = \"{SECRET}\\nX: y\""),
            "the header key is not one line",
        ),
        (
            format!("{url}\nheaders.Content-Type = 'text/plain'"),
            "the protocol sets the header",
        ),
        (format!("{url}\nca_file = 'token'"), "make that https://"),
        (
            "url = 'https://127.0.0.1:1'\nca_file = 'token'".into(),
            "token has no certificate",
        ),
        (
            format!("{url}\n[push]\nspool_directory = 'token/spool'"),
            "set push.spool_directory",
        ),
    ] {
        setup.write("daemon.toml", format!("[otlp]\n{table}\n"));
        let checked = setup.command().output().unwrap();
        let said = String::from_utf8(checked.stderr).unwrap();
        assert!(
            said.contains(wanted) && !said.contains(SECRET),
            "{table}: {said}"
        );
        assert_eq!(checked.status.code(), Some(2));
    }
}
