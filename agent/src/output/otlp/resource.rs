//! A process in the words of OpenTelemetry's semantic conventions.

use super::messages::{KeyValue, Resource};
use super::{number, text};
use crate::profile::ProcessLabel;

/// What a store groups `process` by: the most deliberate name that it has.
pub fn service_name(process: &ProcessLabel) -> &str {
    let unit = || process.label("unit")?.strip_suffix(".service");
    let named = process.label("service_name");
    let name = named.or(process.label("container_name")).or_else(unit);
    let name = name.unwrap_or(&process.name);
    if name.is_empty() { "unknown" } else { name }
}

pub fn describe(process: &ProcessLabel, host: Option<&str>) -> Resource {
    let own = [
        ("service.name", text(service_name(process))),
        ("process.executable.name", text(&process.name)),
        ("process.pid", number(process.pid)),
    ];
    let labels = process.labels.iter().map(|(name, value)| {
        let key = match &**name {
            "service_name" => "service.name",
            "host" => "host.name",
            "unit" => "systemd.unit.name",
            "container" => "container.id",
            "container_name" if process.label("pod").is_some() => "k8s.container.name",
            "container_name" => "container.name",
            "pod" => "k8s.pod.name",
            "pod_uid" => "k8s.pod.uid",
            "namespace" => "k8s.namespace.name",
            other => other,
        };
        (key, text(value))
    });
    let host = host.map(|host| ("host.name", text(host)));
    let mut attributes = Vec::<KeyValue>::new();
    for (key, value) in own.into_iter().chain(labels).chain(host) {
        if attributes.iter().all(|it| it.key != key) {
            let key = key.into();
            attributes.push(KeyValue { key, value });
        }
    }
    Resource { attributes }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(labels: &[(&str, &str)]) -> String {
        let labels = labels.iter().map(|&(name, it)| (name.into(), it.into()));
        let process = ProcessLabel {
            labels: labels.collect(),
            ..ProcessLabel::new(7, "java".into())
        };
        let attributes = describe(&process, Some("node")).attributes.into_iter();
        let others = attributes.filter(|it| !it.key.starts_with("process."));
        Vec::from_iter(others.map(|it| format!("{}={}", it.key, it.value.text.unwrap()))).join(" ")
    }

    #[test]
    fn labels_get_their_conventional_names_and_none_comes_twice() {
        assert_eq!(
            described(&[("unit", "shop.service")]),
            "service.name=shop systemd.unit.name=shop.service host.name=node"
        );
        assert_eq!(
            described(&[("container_name", "cart"), ("pod", "cart-1")]),
            "service.name=cart k8s.container.name=cart k8s.pod.name=cart-1 host.name=node"
        );
        assert_eq!(
            described(&[
                ("container_name", "c"),
                ("host", "h"),
                ("service_name", "s")
            ]),
            "service.name=s container.name=c host.name=h"
        );
    }
}
