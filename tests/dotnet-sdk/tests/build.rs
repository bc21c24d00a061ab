//! Builds and runs a program with each SDK.

use awaitscope_dotnet_sdk::{Running, Runtime, Sdk};

const HELLO: &str = "tests/dotnet-sdk/tests/hello";

#[test]
fn an_app_runs_on_the_runtime_that_was_asked_for() {
    for runtime in Runtime::all() {
        let app = runtime.sdk().project(HELLO).build();
        let mut running = Running::spawn(&mut runtime.command(&app));
        assert_eq!(running.read_line(), runtime.major().to_string());
        assert!(running.wait().success());
    }
}

#[test]
fn an_older_app_rolls_forward() {
    let app = Sdk::version(8).project(HELLO).build();
    let mut running = Running::spawn(&mut Sdk::version(10).command(&app));
    assert_eq!(running.read_line(), "10");
}
