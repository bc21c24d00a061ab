//! A Kestrel app, whose callers come from the task library's events.

use awaitscope_dotnet_sdk::{Running, Sdk};
use awaitscope_tests::{Stack, wait_for_cpu_time};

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
