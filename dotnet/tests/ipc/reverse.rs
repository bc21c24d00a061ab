//! Real runtimes that connect to us.

use awaitscope_dotnet::ipc::{IpcError, Listener, Tracing};
use awaitscope_dotnet_sdk::{Running, Runtime, Sdk};
use tokio::io::AsyncWriteExt;

use crate::{ask, command, echo, echo_events, finish, mentions};

#[tokio::test(flavor = "multi_thread")]
async fn a_suspended_start_is_traced_from_its_first_event() {
    for runtime in Runtime::all() {
        let folder = tempfile::tempdir().unwrap();
        let mut listener = Listener::bind(&folder.path().join("port")).unwrap();
        let mut app = Running::spawn(command(&runtime).envs([listener.variable()]));

        let suspended = listener.accept().await.unwrap();
        assert_eq!(suspended.pid(), app.id());
        let client = suspended.client().clone();
        let info = client.process_info().await.unwrap();
        assert_eq!(info.major_version(), Some(runtime.major()));
        let session = client.trace(echo_events()).await.unwrap();
        client
            .apply_startup_hook(&echo(&runtime).dll())
            .await
            .unwrap();
        suspended.resume().await.unwrap();
        assert_eq!([app.read_line(), app.read_line()], ["hooked", "ready"]);
        assert!(mentions(&finish(session).await, "first words"));

        drop(client.trace(echo_events()).await.unwrap());
        assert_eq!(ask(&mut app, "await silence"), "not traced");
        assert!(app.wait().success());
        assert!(matches!(client.process_info().await, Err(IpcError::Exited)));
        listener.close().await;
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_runtime_is_resumed_whatever_happens() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("port");
    let mut listener = Listener::bind(&path).unwrap();
    let _silent = tokio::net::UnixStream::connect(&path).await.unwrap();
    let mut garbled = tokio::net::UnixStream::connect(&path).await.unwrap();
    garbled.write_all(&[7; 40]).await.unwrap();
    let mut app = Running::spawn(command(Sdk::newest().runtime()).envs([listener.variable()]));

    let parent = listener.accept().await.unwrap();
    assert!(parent.client().trace(Tracing::new([])).await.is_err());
    drop(parent);
    assert_eq!(app.read_line(), "ready");

    app.write_line("child");
    assert_ne!(listener.accept().await.unwrap().pid(), app.id());
    assert_eq!([app.read_line(), app.read_line()], ["ready", "not traced"]);

    drop(listener);
    assert_eq!(ask(&mut app, "child"), "ready");
    assert!(app.wait().success());
}
