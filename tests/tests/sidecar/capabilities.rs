//! The systemd unit's capabilities on .NET, which the guest of its own suite does not have.

use std::fs;

use awaitscope_tests::{Record, with_capabilities};

use crate::apps::Shop;
use crate::container::is_paranoid;
use crate::manifest;
use crate::node::Node;
use crate::profiler::ENOUGH;

#[test]
fn the_units_capabilities_give_a_user_the_callers_of_another_users_dotnet() {
    let _turn = crate::turn();
    let node = Node::start();
    let pod = node.pod("shop", manifest::pod_spec("sidecar.yaml"));
    let service = Shop::Dotnet.start(&pod);
    let _load = service.load();

    let drop_in = is_paranoid().then_some("paranoid-kernel.conf");
    let files = ["awaitscope.service"].into_iter().chain(drop_in);
    let unit =
        String::from_iter(files.map(|name| fs::read_to_string(manifest::path(name)).unwrap()));
    let lists = unit
        .lines()
        .filter_map(|line| line.strip_prefix("AmbientCapabilities="));
    let record = Record::new().under(with_capabilities(lists.flat_map(|list| list.split(' '))));
    let recording = record.for_cpu_time(service.container.process.id(), 1.5);
    assert!(Shop::Dotnet.logical_samples(&recording.stacks) >= ENOUGH);
}
