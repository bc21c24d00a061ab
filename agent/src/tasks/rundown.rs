//! Asks a .NET runtime what it has loaded.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use awaitscope_dotnet::allowance;
use awaitscope_dotnet::code::{self, CodeMap};
use awaitscope_dotnet::ipc::{Client, IpcError, Provider, Rundown, RundownFallback, Tracing};
use awaitscope_dotnet::nettrace::{Item, Reader};
use awaitscope_ebpf::Pid;
use tokio::io::AsyncReadExt;

use crate::dotnet::session::WATCHDOG;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A runtime can be silent until it has listed all its code.
const RUNDOWN_TIMEOUT: Duration = Duration::from_secs(20);
/// However much keeps coming.
const LONGEST_TALK: Duration = Duration::from_secs(30);
/// A runtime drops what does not fit in the session's buffer of 64 MB.
const MOST_BYTES: usize = 128 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// The runtime's major version, and the rundown of `keywords`.
pub fn ask(pid: Pid, keywords: u64) -> Result<(u32, CodeMap)> {
    let mut tokio = tokio::runtime::Builder::new_current_thread();
    let tokio = tokio.enable_all().build();
    let tokio = tokio.context("cannot wait for its socket; raise the limit on open files")?;
    let answer =
        tokio.block_on(async { tokio::time::timeout(LONGEST_TALK, talk(pid, keywords)).await });
    // A thread of it may hang in the target's file system.
    tokio.shutdown_background();
    if let Ok(Err(error)) = &answer
        && let Some(IpcError::Interrupted) = error.downcast_ref()
    {
        return ask(pid, keywords);
    }
    answer.ok().with_context(|| {
        format!(
            "it has not listed its code within {LONGEST_TALK:?}; try again when it is less busy"
        )
    })?
}

async fn talk(pid: Pid, keywords: u64) -> Result<(u32, CodeMap)> {
    let client = Client::attach(pid.0).await?.with_timeout(TIMEOUT);
    let client = client.with_watchdog(&WATCHDOG);
    let major = client.process_info().await?.major_version();
    let major =
        major.context("its runtime is too old to say its version; run it on .NET 8 or later")?;
    // A session needs a provider. This one sends nothing.
    let silent = Provider::new(code::PROVIDER, code::KEYWORDS, 1);
    let tracing =
        Tracing::new([silent]).rundown(Rundown::keyword(keywords, RundownFallback::Usual));
    let mut session = client.with_timeout(RUNDOWN_TIMEOUT).trace(tracing).await?;
    session.stop();

    let (mut reader, mut code) = (Reader::live(), CodeMap::default());
    let (mut chunk, mut received) = (vec![0; CHUNK_BYTES], 0);
    let explain = |error: std::io::Error| error.downcast().unwrap_or_else(IpcError::Io);
    while let length @ 1.. = session.read(&mut chunk).await.map_err(explain)? {
        reader.push(&chunk[..length], |item| {
            if let Item::Event(event) = item {
                code.apply(&event);
            }
        })?;
        received += length;
        ensure!(
            received <= MOST_BYTES,
            "its list of code has no end, so it is no .NET runtime that works; restart it"
        );
        ensure!(
            reader.bytes() + code.bytes() < allowance::bytes(),
            "its list of code takes more than the {} MiB that one runtime may have; give awaitscope more memory",
            allowance::bytes() >> 20
        );
    }
    ensure!(
        code.has_rundown(),
        "its runtime did not list its assemblies; try again once it has started"
    );
    Ok((major, code))
}
