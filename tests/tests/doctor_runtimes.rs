//! `awaitscope doctor` on runtimes that only the host has.

use std::process::Command;

use awaitscope_dotnet_sdk::{Running, Sdk};
use awaitscope_tests::{Diagnosis, Target};

#[test]
fn dotnet_with_and_without_its_socket() {
    for sdk in Sdk::all() {
        let app = sdk.project("tests/dotnet-apps/stand-in").build();
        let diagnose = |diagnostics| {
            let mut command = sdk.command(&app);
            let mut running = Running::spawn(command.env("DOTNET_EnableDiagnostics", diagnostics));
            assert_eq!(running.read_line(), "ready");
            let diagnosis = Diagnosis::of(running.id());
            let version = format!(".NET {}.0.", sdk.major());
            diagnosis.assert("runtime", "ok", &[&version, "framework-dependent"]);
            diagnosis
        };
        let healthy = diagnose("1");
        healthy.assert("diagnostics socket", "ok", &[]);
        healthy.assert("async callers", "ok", &["from the heap"]);
        healthy.assert("only exported names", "ok", &["lib"]);
        let closed = diagnose("0");
        let remedy = ["DOTNET_EnableDiagnostics=0", "restart it without"];
        closed.assert("diagnostics socket", "warning", &remedy);
        closed.assert("async callers", "warning", &[]);
    }
}

#[test]
fn node_is_told_the_flags_that_name_its_code() {
    let tmp = tempfile::tempdir().unwrap();
    let diagnose = |flags: &str| {
        let wait = "console.log(); process.stdin.resume()";
        let script =
            format!("mount --bind \"$0\" /tmp && cd /tmp && exec node {flags} -e '{wait}'");
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "sh", "-c", &script]);
        let mut node = Target::start(unshare.arg(tmp.path()));
        node.read_line();
        Diagnosis::of(node.id())
    };
    let plain = diagnose("");
    plain.assert("runtime", "ok", &["Node.js"]);
    plain.assert("JIT names", "warning", &["there is no /tmp/perf-"]);
    let line = plain.line("JIT names");
    let flags = line.split_once("start node with ").unwrap().1;
    diagnose(flags).assert("JIT names", "ok", &["from /tmp/perf-"]);
    diagnose("--perf-prof").assert("JIT names", "ok", &["from /tmp/jit-"]);
}
