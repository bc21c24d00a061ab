//! The container `awaitscope` of a manifest, as a kubelet and a scraper see it.

use std::fs;

use awaitscope_tests::{Answer, Stack, eventually};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::apps::Shop;
use crate::manifest::{Image, items, named, text};
use crate::node::{POD_ADDRESS, Pod, Running, TOKEN};

/// Samples of one route.
pub const ENOUGH: u64 = 30;

pub struct Profiler<'a> {
    pod: &'a Pod<'a>,
    container: Running,
    address: String,
}

impl<'a> Profiler<'a> {
    /// Returns once its probe passes.
    pub fn start(pod: &'a Pod<'a>) -> Self {
        let mut image = Image::of_agent();
        // The one change to the manifest, which saves time.
        (image.variables).push(("AWAITSCOPE_FREQUENCY".into(), "499".into()));
        let spec = named(&pod.spec["containers"], "awaitscope");
        let probe = &spec["livenessProbe"]["httpGet"];
        let port = &named(&spec["ports"], text(&probe["port"]))["containerPort"];
        let mut profiler = Self {
            pod,
            container: pod.start("awaitscope", &image),
            address: format!("{POD_ADDRESS}:{port}"),
        };
        profiler.wait_until("its start", |it| {
            it.container.log().contains("Listening on")
        });
        assert_eq!(profiler.get(text(&probe["path"]), None).status, 200);
        assert_eq!(profiler.get("/api/v1/targets", None).status, 401);
        let root = format!("/proc/{}/root", profiler.container.process.id());
        let refusal = fs::write(root + "/file", "").unwrap_err();
        assert_eq!(refusal.kind(), std::io::ErrorKind::ReadOnlyFilesystem);
        profiler
    }

    fn wait_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        eventually(what, || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            assert!(
                self.container.process.is_running(),
                "it ended before {what}"
            );
            holds(self).then_some(())
        });
    }

    fn get(&self, path: &str, token: Option<&str>) -> Answer {
        self.pod.enter(|| Answer::of(&self.address, path, token))
    }

    fn api(&self, path: &str) -> String {
        let answer = self.get(&format!("/api/v1/{path}"), Some(TOKEN));
        assert_eq!(answer.status, 200, "{}", answer.text());
        answer.text()
    }

    fn list(&self, path: &str, key: &str) -> Vec<Value> {
        let answer: Value = serde_json::from_str(&self.api(path)).unwrap();
        items(&answer[key]).to_vec()
    }

    /// Of the processes in the list `key` of an answer.
    pub fn names(&self, path: &str, key: &str) -> Vec<String> {
        let processes = self.list(path, key);
        Vec::from_iter(processes.iter().map(|it| text(&it["name"]).into()))
    }

    /// Those that the samples of the busiest process of this name have.
    pub fn labels_of(&self, name: &str) -> Value {
        let processes = Value::Array(self.list("profile", "processes"));
        named(&processes, name)["labels"].clone()
    }

    pub fn stacks(&self, query: &str) -> Vec<Stack> {
        Stack::parse_all(&self.api(&format!("profile?format=folded&from=-1h&{query}")))
    }

    pub fn wait_for_samples(&mut self, shop: Shop, query: &str) {
        let what = format!("the logical stacks of {shop:?}");
        self.wait_until(&what, |it| {
            shop.logical_samples(&it.stacks(query)) >= ENOUGH
        });
    }

    /// As a kubelet does. Nothing may have been amiss.
    pub fn stop(&mut self) {
        let process = &mut self.container.process;
        let pid = Pid::from_raw(process.id().cast_signed()).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
        eventually("its end", || (!process.is_running()).then_some(()));
        let log = self.container.log();
        assert!(log.contains("Stopped: ") && !log.contains("error:"));
        assert!(!log.contains("not profiled") && !log.contains("memory alone"));
    }
}
