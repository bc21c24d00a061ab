//! The manifests in `deploy`, each on a node that is made of the test's own namespaces.

mod apps;
mod capabilities;
mod container;
mod manifest;
mod node;
mod profiler;

use std::fs;
use std::sync::{Mutex, MutexGuard, PoisonError};

use awaitscope_tests::{eventually, output};
use serde_json::json;

use self::apps::Shop;
use self::manifest::Image;
use self::node::{NAMESPACE, NODE_NAME, Node};
use self::profiler::Profiler;

/// Their agents would race each other for the CPUs.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn the_manifests_fit_the_schemas_of_kubernetes() {
    let check = || {
        let mut python = manifest::python();
        python.args(["-m", "kubernetes_validate", "--strict"]);
        python
    };
    let manifests =
        ["sidecar", "daemonset"].map(|it| manifest::path(&format!("kubernetes/{it}.yaml")));
    let said = output(check().args(&manifests));
    assert_eq!(said.matches("passed for").count(), 3, "{said}");

    let folder = tempfile::tempdir().unwrap();
    let misspelt = folder.path().join("misspelt.yaml");
    let text = fs::read_to_string(&manifests[0]).unwrap();
    fs::write(&misspelt, text.replace("shareProcess", "sharedProcess")).unwrap();
    assert!(!check().arg(misspelt).output().unwrap().status.success());
}

#[test]
fn a_sidecar_profiles_its_own_pod_and_nothing_of_the_next() {
    let _turn = turn();
    let node = Node::start();
    let pods = Shop::BOTH.map(|it| node.pod(&it.pod_name(), manifest::pod_spec("sidecar.yaml")));
    // The containers of a pod start in any order.
    let first = Profiler::start(&pods[0]);
    let services = [0, 1].map(|at| Shop::BOTH[at].start(&pods[at]));
    let mut sidecars = [first, Profiler::start(&pods[1])];
    for (at, shop) in Shop::BOTH.into_iter().enumerate() {
        let _load = services[at].load();
        sidecars[at].wait_for_samples(shop, "");
    }

    for (at, sidecar) in sidecars.iter_mut().enumerate() {
        let (own, other) = (Shop::BOTH[at], Shop::BOTH[1 - at]);
        let stacks = sidecar.stacks("");
        assert!(own.appears_in(&stacks) && !other.appears_in(&stacks));
        assert!(!stacks.iter().any(|stack| stack.has("[kernel]")));
        let labels = json!({
            "container": services[at].container.id,
            "namespace": NAMESPACE,
            "pod": pods[at].name,
            "pod_uid": pods[at].uid,
        });
        assert_eq!(sidecar.labels_of(own.process_name()), labels);

        // The first stands for the pod's `pause`.
        let known = ["sleep", own.process_name(), "shop-load"];
        for (path, list) in [("targets", "targets"), ("profile", "processes")] {
            let names = sidecar.names(path, list);
            assert!(names.iter().all(|it| known.contains(&&**it)), "{names:?}");
            assert_eq!(
                names.iter().filter(|it| *it == own.process_name()).count(),
                1
            );
        }
        sidecar.stop();
    }
}

#[test]
fn a_second_sidecar_without_ipc_lock_names_that_as_the_remedy() {
    let _turn = turn();
    let node = Node::start();
    let mut spec = manifest::pod_spec("sidecar.yaml");
    let first = node.pod("first", spec.clone());
    let _holder = Profiler::start(&first);
    let added = &mut spec["containers"][1]["securityContext"]["capabilities"]["add"];
    added.as_array_mut().unwrap().retain(|it| it != "IPC_LOCK");
    let second = node.pod("second", spec);
    let mut refused = second.start("awaitscope", &Image::of_agent());
    eventually("its end", || (!refused.process.is_running()).then_some(()));
    assert!(refused.log().contains("grant CAP_IPC_LOCK"));
}

#[test]
fn the_daemon_set_profiles_each_pod_under_its_names_and_keeps_the_history() {
    let _turn = turn();
    let node = Node::start();
    let own_pod = || node.pod("awaitscope", manifest::pod_spec("daemonset.yaml"));
    let (first, second) = (own_pod(), own_pod());
    let mut profiler = Profiler::start(&first);
    let pods = Shop::BOTH.map(|it| node.pod(&it.pod_name(), manifest::pod_spec("sidecar.yaml")));
    let services = [0, 1].map(|at| Shop::BOTH[at].start(&pods[at]));
    let of_pod = |shop: Shop| format!("label=pod={}", shop.pod_name());

    for (at, shop) in Shop::BOTH.into_iter().enumerate() {
        let _load = services[at].load();
        profiler.wait_for_samples(shop, &of_pod(shop));
        let labels = json!({
            "container": services[at].container.id,
            "container_name": "shop",
            "namespace": NAMESPACE,
            "node": NODE_NAME,
            "pod": pods[at].name,
            "pod_uid": pods[at].uid,
        });
        assert_eq!(profiler.labels_of(shop.process_name()), labels);
    }
    assert!(!Shop::Tokio.appears_in(&profiler.stacks(&of_pod(Shop::Dotnet))));
    assert!(!Shop::Dotnet.appears_in(&profiler.stacks(&of_pod(Shop::Tokio))));
    profiler.stop();
    drop(services);

    let mut successor = Profiler::start(&second);
    for shop in Shop::BOTH {
        assert!(shop.logical_samples(&successor.stacks(&of_pod(shop))) >= profiler::ENOUGH);
    }
    successor.stop();
}
