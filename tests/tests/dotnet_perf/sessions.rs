//! Saves the streams of diagnostics sessions.

use std::path::Path;

use awaitscope_dotnet::code;
use awaitscope_dotnet::ipc::{Client, Provider, Rundown, Tracing};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;

/// A session that names all code, with `more` providers.
pub fn with_code(more: impl IntoIterator<Item = Provider>) -> Tracing {
    let code = Provider::new(code::PROVIDER, code::KEYWORDS, code::LEVEL);
    Tracing::new(more.into_iter().chain([code])).rundown(Rundown::USUAL)
}

/// Runs `sessions` around `work`, and writes each to the file of its name. They stop in reverse order.
pub fn record<const N: usize>(
    pid: u32,
    folder: &Path,
    sessions: [(&str, Tracing); N],
    work: impl FnOnce(),
) {
    let tokio = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let client = tokio.block_on(Client::attach(pid)).unwrap();
    let running = sessions.map(|(name, tracing)| {
        let mut session = tokio.block_on(client.trace(tracing)).unwrap();
        let (stop, mut stopped) = watch::channel(());
        let reader = tokio.spawn(async move {
            session.stop_when(async move { drop(stopped.changed().await) });
            let mut bytes = Vec::new();
            session.read_to_end(&mut bytes).await.unwrap();
            bytes
        });
        (name, stop, reader)
    });
    work();
    for (name, stop, reader) in running.into_iter().rev() {
        drop(stop);
        std::fs::write(folder.join(name), tokio.block_on(reader).unwrap()).unwrap();
    }
}
