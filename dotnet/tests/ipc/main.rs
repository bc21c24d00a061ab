//! The diagnostics client against real runtimes, and against sockets that misbehave.

mod attach;
mod mock;
mod reverse;
mod sessions;

use std::process::Command;

use awaitscope_dotnet::ipc::{Provider, Session, Tracing};
use awaitscope_dotnet_sdk::{App, Running, Runtime};
use tokio::io::AsyncReadExt;

fn echo(runtime: &Runtime) -> App {
    runtime.sdk().project("dotnet/tests/apps/echo").build()
}

fn command(runtime: &Runtime) -> Command {
    runtime.command(&echo(runtime))
}

fn start(command: &mut Command) -> Running {
    let mut running = Running::spawn(command);
    assert_eq!(running.read_line(), "ready");
    running
}

fn ask(running: &mut Running, line: &str) -> String {
    running.write_line(line);
    running.read_line()
}

fn echo_events() -> Tracing {
    Tracing::new([Provider::new("Echo", u64::MAX, 5)])
}

async fn finish(mut session: Session) -> Vec<u8> {
    let mut nettrace = Vec::new();
    session.stop();
    session.read_to_end(&mut nettrace).await.unwrap();
    assert!(nettrace.starts_with(b"Nettrace") && !session.ended_early());
    nettrace
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn mentions(nettrace: &[u8], text: &str) -> bool {
    let text = utf16(text);
    nettrace.windows(text.len()).any(|window| window == text)
}
