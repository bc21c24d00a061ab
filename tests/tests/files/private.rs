//! What the agent writes is its owner's alone, and goes where its owner has said.

use std::net::TcpListener;

use awaitscope_tests::{DaemonSetup, agent, eventually};

use crate::tripwire::Tripwire;
use crate::workshop::{AS_USER, USER, Workshop};

/// It has the capture `a.awaitscope`, and a folder like `/tmp`.
fn workshop(script: &str) -> Workshop {
    Workshop::new(&format!(
        "ln -s '{}' awaitscope; build app; mkdir -m 1777 shared
         ./awaitscope record -o a.awaitscope -- ./app; {script}",
        agent().display()
    ))
}

#[test]
fn outputs_are_private_whatever_the_umask_and_go_to_whoever_typed_sudo() {
    let workshop = workshop("");
    for umask in ["000", "777"] {
        let listing = workshop.run(&format!(
            "rm -rf out; mkdir out; cd out; echo old >old.folded; chmod 666 old.folded
             echo old >users.folded; chown {USER} users.folded
             umask {umask}; export SUDO_UID={USER} SUDO_GID={USER}
             ../awaitscope record -o old.folded -o users.folded -o a.svg -o a.pb.gz -o a.html \\
                 -o a.awaitscope --stats a.json -- ../app
             ../awaitscope record --events-only -o events.awaitscope -- true
             stat -c '%a %u:%g' * | uniq -c; {AS_USER} grep -l app_outer *.folded"
        ));
        let expected = format!("8 600 {USER}:{USER}\nold.folded\nusers.folded");
        assert_eq!(listing.trim_start(), expected);
    }
}

#[test]
fn descriptors_pipes_and_ones_own_links_take_an_output() {
    let workshop = workshop(&format!(
        "mkfifo pipe; touch to theirs; ln -s to link; chown {USER} theirs"
    ));
    workshop.run(
        "report() { ./awaitscope report a.awaitscope -o a.folded --stats $1; }
         report /dev/stdout | grep samples
         report /dev/fd/3 3>theirs; grep samples theirs; test $(stat -c %a theirs) = 644
         report pipe & grep -c samples pipe; wait $!
         report link; grep samples to
         report /dev/null",
    );
}

#[test]
fn what_another_user_has_planted_takes_no_output() {
    let workshop = workshop(&format!(
        "mkdir vault; echo precious >vault/file; ln vault/file shared/hard.folded; cd shared
         {AS_USER} sh -ec 'ln -s ../vault/file link.folded; ln -s ../vault/new dangling.folded
             ln -s ../vault folder; touch file.folded; mkfifo pipe.folded'
         ln -s link.folded own.folded"
    ));
    let guarded = [
        "vault",
        "vault/file",
        "shared/file.folded",
        "shared/pipe.folded",
    ];
    let guarded = Tripwire::on(guarded.map(|it| workshop.path(it)));
    let theirs = format!("belongs to user {USER}; remove that");
    for (name, why) in [
        ("link", &*theirs),
        ("own", &theirs),
        ("folder/new", &theirs),
        ("file", &theirs),
        ("pipe", &theirs),
        ("hard", "hard link"),
        ("dangling", "no such file"),
    ] {
        let said = workshop.run(&format!(
            "unset SUDO_UID; ! ./awaitscope report a.awaitscope -o shared/{name}.folded 2>&1"
        ));
        assert!(said.contains(why), "{name}: {said}");
    }
    guarded.assert_untouched();
}

#[test]
fn history_spools_and_caches_are_private_and_not_where_another_user_says() {
    let workshop = Workshop::new(&format!(
        "seq 4000 | sed 's/.*/int a_variable_that_takes_up_room_&;/' >large.c; build app large.c -gz
         mkdir vault state; mkdir -m 777 state/history; mkdir -m 1777 shared; cd shared
         {AS_USER} sh -ec 'ln -s ../vault link; mkdir -m 777 folder'"
    ));
    let vault = Tripwire::on(["vault", "shared/folder"].map(|it| workshop.path(it)));
    let mut target = workshop.start("exec sh -c 'echo ready; read _; exec ./app wait'");
    target.nudge();
    target.read_line();
    // It never answers, so each window stays in the spool.
    let store = TcpListener::bind("127.0.0.1:0").unwrap();
    let path = |inside| workshop.path(inside).display().to_string();
    let setup = |history| {
        let settings = format!(
            "frequency = 499\nhistory.directory = '{}'\npush.interval = '1s'\n\
             otlp.url = 'http://{}'\notlp.timeout = '1s'\n",
            path(history),
            store.local_addr().unwrap()
        );
        let setup = DaemonSetup::new(&settings).args(["--pid", &target.id().to_string()]);
        let setup = setup.under(["sh", "-c", r#"umask 0; unset SUDO_UID; exec "$@""#, "sh"]);
        setup.env("AWAITSCOPE_CACHE_DIR", &path("state/cache"))
    };
    for planted in ["shared/link", "shared/link/below", "shared/folder"] {
        let run = setup(planted).command().output().unwrap();
        let said = String::from_utf8_lossy(&run.stderr);
        assert!(
            !run.status.success() && said.contains(&format!("belongs to user {USER}")),
            "{said}"
        );
    }
    let setup = setup("state/history");
    let mut daemon = setup.start();
    target.nudge();
    eventually("the end", || (!target.is_running()).then_some(()));
    daemon.stop();
    let files = workshop.run("find state -type f");
    for kind in ["history/2", "spool/otlp/", "cache/sections/"] {
        assert!(files.contains(kind), "{files}");
    }
    assert_eq!(workshop.run("find state/* ! -perm 600 ! -perm 700"), "");

    for cache in ["shared/link", "shared/folder"] {
        workshop.run(&format!(
            "unset SUDO_UID; AWAITSCOPE_CACHE_DIR={cache} DEBUGINFOD_CACHE_PATH={cache} \\
             DEBUGINFOD_TIMEOUT=1 DEBUGINFOD_URLS=http://{} '{}' record -o a.folded -- ./app 2>&1 |
                 grep 'downloads are not kept'",
            store.local_addr().unwrap(),
            agent().display()
        ));
    }
    vault.assert_untouched();
}
