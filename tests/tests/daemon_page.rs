//! The daemon's live page, in a real browser. `tests/web/page/live.js` looks, clicks and judges.

use std::process::Command;

use awaitscope_tests::{DaemonSetup, Shop, Target, program, workspace};

const TOKEN: &str = "a-token-for-this-test";

#[test]
fn the_page_follows_the_daemon_and_each_control_shows_what_the_api_has() {
    let (shop, parked) = (
        Shop::start(&program("shop")),
        Target::scene(&["waits-parked"]),
    );
    let pids = [shop.service.id(), parked.id()];
    let setup = DaemonSetup::new(&format!(
        "frequency = 199\nlabels.team = 'blue'\ntargets.pids = {pids:?}\nhttp.token_file = 'token'\n"
    ));
    setup.write("token", TOKEN);
    let mut daemon = setup.start();
    daemon.token = Some(TOKEN.into());
    daemon.wait_for_samples("", &[], 50);

    let mut node = Command::new("node");
    node.arg(workspace().join("tests/web/page/live.js"));
    node.args([&daemon.url(), TOKEN]);
    node.args([daemon.id(), pids[0], pids[1]].map(|it| it.to_string()));
    let done = node.current_dir(setup.path("")).output().unwrap();
    let [said, complained] = [&done.stdout, &done.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(done.status.success(), "{said}{complained}");
}
