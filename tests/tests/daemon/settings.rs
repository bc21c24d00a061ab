//! The file, flags and variables, and reloads.

use std::os::unix::net::UnixDatagram;

use super::*;

/// The exit code, and what it said.
fn check(setup: &DaemonSetup) -> (i32, String) {
    let run = setup.command().arg("--check").output().unwrap();
    (
        run.status.code().unwrap(),
        String::from_utf8(run.stderr).unwrap(),
    )
}

#[test]
fn each_mistake_is_named_with_its_line_and_its_remedy() {
    for (text, wanted) in [
        (
            "frequncy = 19",
            "daemon.toml:1: there is no setting frequncy; did you mean frequency?",
        ),
        (
            "[history]\n\nmax_sise = '1GB'",
            ":3: there is no setting history.max_sise; did you mean history.max_size?",
        ),
        ("[histroy]\nmax_age = '1d'", "did you mean history.max_age?"),
        ("listen = '127.0.0.1:1'", "did you mean http.listen?"),
        ("[lables]\nregion = 'north'", "did you mean labels?"),
        (
            "frequency = 0",
            ":1: frequency: give a whole number from 1 to 100000",
        ),
        ("frequency = [1, 2]", "give one value"),
        ("mode = 'heap'", "give one of cpu, wait, wall"),
        (
            "[history]\nmax_age = 'long'",
            ":2: history.max_age: give a time",
        ),
        ("[history]\nmax_size = -1", "give a size"),
        (
            "[history]\ndirectory = 'daemon.toml/below'",
            "set history.directory",
        ),
        ("[labels]\n'a b' = 'c'", "will not do"),
        ("[targets]\npids = ['shop']", "give a whole number"),
        ("[http]\ntoken_file = 'missing'", "cannot read missing"),
        ("[http]\ntls_key = 'daemon.toml'", "go together"),
        ("debug_dirs = ['missing']", "missing"),
        ("\nmode = “cpu”", "daemon.toml:2: "),
        ("mode = 'cpu'\nmode = 'wall'", "daemon.toml:2: "),
    ] {
        let (code, said) = check(&DaemonSetup::new(text));
        assert!(code == 2 && said.contains(wanted), "{text}: {said}");
    }
    let (_, said) = check(&DaemonSetup::new("frequency = 0\nmode = 'heap'"));
    assert_eq!(said.lines().count(), 2, "{said}");
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let text = "# Ours\n[targets]\nunits = [\n  \"shop\",\n]\nexecutables = \"café\"\n";
    let plain = check(&DaemonSetup::new(text));
    assert_eq!(
        plain,
        (
            0,
            "The settings are valid, and choose executable café, unit shop.\n".into()
        )
    );
    let crlf = text.replace('\n', "\r\n");
    for text in [format!("\u{feff}{text}"), format!("\u{feff}{crlf}"), crlf] {
        assert_eq!(check(&DaemonSetup::new(&text)), plain);
    }
    let setup = DaemonSetup::new("");
    setup.write(
        "daemon.toml",
        Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    assert!(check(&setup).1.contains("not in UTF-8"));
}

#[test]
fn a_flag_goes_before_a_variable_and_that_before_the_file() {
    let file = || DaemonSetup::new("[targets]\nunits = ['of-file']");
    let variable = || file().env("AWAITSCOPE_TARGETS_UNITS", "one, two");
    for (setup, wanted) in [
        (file(), "choose unit of-file."),
        (variable(), "choose unit one, unit two."),
        (
            variable().args(["--unit", "of-flag"]),
            "choose unit of-flag.",
        ),
        (
            variable().args(["--set", "targets.units=set"]),
            "choose unit set.",
        ),
        (
            file().env("AWAITSCOPE_FREQUENCEY", "9"),
            "did you mean AWAITSCOPE_FREQUENCY?",
        ),
        (
            file().env("AWAITSCOPE_FREQUENCY", "often"),
            "AWAITSCOPE_FREQUENCY: give a whole number",
        ),
        (
            file().args(["--set", "history.maxage=1d"]),
            "did you mean history.max_age?",
        ),
    ] {
        let (_, said) = check(&setup);
        assert!(said.contains(wanted), "{wanted}: {said}");
    }
}

#[test]
fn the_manuals_file_is_valid() {
    let manual = include_str!("../../../docs/daemon.md");
    let file = manual
        .split("```toml\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let (code, said) = check(&DaemonSetup::new(file));
    assert_eq!(code, 0, "{said}");
}

#[test]
fn a_reload_changes_targets_labels_and_rate_and_a_bad_file_changes_nothing() {
    let _turn = turn();
    let apps = [0; 2].map(|_| Target::scene(&["generations"]));
    let [first, second] = apps.each_ref().map(Target::id);
    let settings = |rate, pid, stage| {
        format!("frequency = {rate}\n[labels]\nstage = '{stage}'\n[targets]\npids = [{pid}]")
    };
    let setup = DaemonSetup::new(&settings(499, first, "one"));
    let mut daemon = setup.start();
    let address = daemon.address();
    daemon.wait_for_samples("label=stage=one", &FAMILY, 5);

    for bad in [
        "frequncy = 9".into(),
        "[[".into(),
        settings(499, i32::MAX as u32, "none"),
    ] {
        setup.write("daemon.toml", bad);
        assert!(!daemon.reload());
    }
    assert_eq!(
        daemon.metric("awaitscope_config_last_reload_successful"),
        0.0
    );
    daemon.wait_for_samples(&format!("from={}&label=stage=one", now()), &FAMILY, 5);

    setup.write("daemon.toml", settings(499, second, "two"));
    assert!(daemon.reload());
    let since = format!("from={}", now());
    daemon.wait_for_samples(&format!("{since}&label=stage=two&pid={second}"), &FAMILY, 5);
    assert_eq!(daemon.count(&format!("{since}&pid={first}"), &[]), 0);
    assert!(daemon.target(first).is_none());

    let before = daemon.metric("awaitscope_samples_total");
    setup.write("daemon.toml", settings(299, first, "three"));
    assert!(daemon.reload() && daemon.said().contains("at 299 Hz"));
    daemon.wait_for_samples(&format!("label=stage=three&pid={first}"), &FAMILY, 5);
    assert!(daemon.count("label=stage=one&label=stage=two", &FAMILY) >= 5);
    assert!(daemon.metric("awaitscope_samples_total") > before);
    assert_eq!(
        daemon.metric("awaitscope_config_last_reload_successful"),
        1.0
    );
    assert!(daemon.address() == address && daemon.stop().success());
}

#[test]
fn a_supervisor_hears_of_each_step() {
    let (app, folder) = (idle(), tempfile::tempdir().unwrap());
    let path = folder.path().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket
        .set_read_timeout(Some(std::time::Duration::from_secs(120)))
        .unwrap();
    let hear = |text: &str| {
        let mut bytes = [0; 4096];
        while !socket
            .recv(&mut bytes)
            .map(|length| String::from_utf8_lossy(&bytes[..length]))
            .unwrap()
            .contains(text)
        {}
    };
    let own_pid = ["sh", "-c", "WATCHDOG_PID=$$ exec \"$@\"", "sh"];
    let setup = DaemonSetup::of(app.id())
        .under(own_pid)
        .env("WATCHDOG_USEC", "400000");
    let setup = setup.env("NOTIFY_SOCKET", path.to_str().unwrap());
    let mut daemon = setup.start();
    hear("READY=1\nSTATUS=Profiling process");
    hear("WATCHDOG=1");
    daemon.signal(rustix::process::Signal::HUP);
    hear("RELOADING=1\nMONOTONIC_USEC=");
    hear("READY=1");
    // It waits for no request.
    let _request = daemon.ask("/debug/pprof/profile?seconds=300", &[]);
    assert!(daemon.stop().success());
    hear("STOPPING=1");
}
