//! Asks a .NET runtime what it has loaded.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use awaitscope_dotnet::code::{self, CodeMap};
use awaitscope_dotnet::ipc::{Client, IpcError, Provider, Rundown, RundownFallback, Tracing};
use awaitscope_dotnet::nettrace::{Item, Reader};
use awaitscope_ebpf::Pid;
use tokio::io::AsyncReadExt;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A runtime can be silent until it has listed all its code.
const RUNDOWN_TIMEOUT: Duration = Duration::from_secs(20);
const CHUNK_BYTES: usize = 64 << 10;

/// The runtime's major version, and the rundown of `keywords`.
pub fn ask(pid: Pid, keywords: u64) -> Result<(u32, CodeMap)> {
    let mut tokio = tokio::runtime::Builder::new_current_thread();
    let tokio = tokio.enable_all().build();
    let tokio = tokio.context("cannot wait for its socket; raise the limit on open files")?;
    let answer = tokio.block_on(talk(pid, keywords));
    // A thread of it may hang in the target's file system.
    tokio.shutdown_background();
    answer
}

async fn talk(pid: Pid, keywords: u64) -> Result<(u32, CodeMap)> {
    let client = Client::attach(pid.0).await?.with_timeout(TIMEOUT);
    let major = client.process_info().await?.major_version();
    let major =
        major.context("its runtime is too old to say its version; run it on .NET 8 or later")?;
    // A session needs a provider. This one sends nothing.
    let silent = Provider::new(code::PROVIDER, code::KEYWORDS, 1);
    let tracing =
        Tracing::new([silent]).rundown(Rundown::keyword(keywords, RundownFallback::Usual));
    let mut session = client.with_timeout(RUNDOWN_TIMEOUT).trace(tracing).await?;
    session.stop();

    let (mut reader, mut code) = (Reader::default(), CodeMap::default());
    let mut chunk = vec![0; CHUNK_BYTES];
    let explain = |error: std::io::Error| error.downcast().unwrap_or_else(IpcError::Io);
    while let length @ 1.. = session.read(&mut chunk).await.map_err(explain)? {
        reader.push(&chunk[..length], |item| {
            if let Item::Event(event) = item {
                code.apply(&event);
            }
        })?;
    }
    ensure!(
        code.has_rundown(),
        "its runtime did not list its assemblies; try again once it has started"
    );
    Ok((major, code))
}
