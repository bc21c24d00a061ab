//! .NET apps, whose callers come from the task library's events or the async profiler's records.

use std::process::Command;

use awaitscope_dotnet_sdk::{Running, Sdk};
use awaitscope_tests::{Stack, child_of, wait_for_cpu_time};

use crate::harness::{FRAME_POINTERS, Files, turn};

#[test]
fn each_endpoint_stands_above_the_helpers_that_they_share() {
    let sdk = Sdk::version(8);
    let shop = sdk.project("tests/dotnet-apps/shop");
    let shop = shop.input("tests/dotnet-apps/Common.cs").build();
    let load = sdk.project("tests/dotnet-apps/load").build();
    let _turn = turn();
    let mut shop = Running::spawn(sdk.command(&shop).args(["--work", "1000000"]));
    let port = shop.read_line();
    let mut load = Running::spawn(
        sdk.command(&load)
            .args([&port, "4", "/checkout", "/search"]),
    );
    assert_eq!(load.read_line(), "ready");

    let (files, pid) = (Files::new(), shop.id());
    let saver = files.save_events(pid);
    files.sample(pid, FRAME_POINTERS, || wait_for_cpu_time(pid, 1.5));
    assert!(saver.interrupt().contains("task events took about"));
    drop((load, shop));

    let recordings = [files.through_plugin(), files.through_report()];
    for route in ["Checkout", "Search"] {
        let (leaf, caller) = (format!("Leaves.{route}"), format!("Shop.{route}"));
        let is_true = |stack: &Stack| {
            stack.within("Shop.") == [route]
                && stack.has_in_order(&[&caller, "Cart.Total", "Cart.Price", &leaf])
        };
        let [plugin, report] = recordings.each_ref().map(|it| it.score(&leaf, is_true));
        plugin.assert_good(route, 100);
        assert_eq!(
            (plugin.right, plugin.unknown),
            (report.right, report.unknown)
        );
    }
}

/// .NET 10 stands in for 11, with a source that holds its records back until the flush at the end.
#[test]
fn the_async_profilers_records_are_saved_across_namespaces() {
    let sdk = Sdk::newest();
    let dotnet = sdk.command(&sdk.project("tests/dotnet-apps/stand-in").build());
    let _turn = turn();
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--pid",
        "--time",
        "--monotonic=5000",
        "--fork",
        "--kill-child",
    ]);
    unshare
        .arg("--mount-proc")
        .arg(dotnet.get_program())
        .args(dotnet.get_args());
    unshare.envs(
        dotnet
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let mut app = Running::spawn(unshare.arg("mimic"));
    assert_eq!(app.read_line(), "ready");

    let (files, pid) = (Files::new(), child_of(app.id()));
    let saver = files.save_events(pid);
    // Before .NET 11 only a first buffer tells that there are records.
    wait_for_cpu_time(pid, 0.02);
    app.write_line("flush");
    app.read_line();
    files.sample(pid, FRAME_POINTERS, || wait_for_cpu_time(pid, 0.5));
    saver.interrupt();
    drop(app);

    let recording = files.through_plugin();
    assert!(recording.stat("async_records") > 0);
    for (route, other) in [("Left", "Right"), ("Right", "Left")] {
        let is_true = |stack: &Stack| {
            let callers = stack.within("Mimic.");
            callers.contains(&route) && !callers.contains(&other)
        };
        (recording.score(&format!("Work.For{route}"), is_true)).assert_good(route, 50);
    }
}
