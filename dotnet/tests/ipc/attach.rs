//! Finding the socket of a real runtime.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use awaitscope_dotnet::ipc::{Client, GcMode, IpcError, ProcessInfo};
use awaitscope_dotnet_sdk::{Running, Runtime, Sdk};
use rustix::process::{Pid, Signal, kill_process};

use crate::{command, echo, start};

fn newest() -> Command {
    command(Sdk::newest().runtime())
}

async fn info(pid: u32) -> Result<ProcessInfo, IpcError> {
    Client::attach(pid).await?.process_info().await
}

fn socket_in(folder: &Path) -> PathBuf {
    let mut paths = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .find(|path| path.to_string_lossy().ends_with("-socket"))
        .unwrap()
}

#[tokio::test]
async fn a_runtime_describes_itself() {
    for runtime in Runtime::all() {
        let app = start(&mut command(&runtime));
        let info = info(app.id()).await.unwrap();
        assert_eq!(info.inner_pid, u64::from(app.id()));
        assert_eq!(info.major_version(), Some(runtime.major()));
        assert_eq!(info.entry_assembly.as_deref(), Some("Echo"));
        assert_eq!(info.os, "Linux");
        assert!(info.runtime_identifier.unwrap().starts_with("linux-"));
        assert!(info.command_line.ends_with("Echo.dll"));
    }
}

#[test]
fn the_gc_mode_is_the_one_in_use() {
    for runtime in Runtime::all() {
        let workstation = start(&mut command(&runtime));
        assert_eq!(GcMode::of(workstation.id()), Some(GcMode::Workstation));
        let settings = [("DOTNET_gcServer", "1"), ("DOTNET_GCHeapCount", "2")];
        let server = start(command(&runtime).envs(settings));
        assert_eq!(GcMode::of(server.id()), Some(GcMode::Server { heaps: 2 }));
    }
    assert_eq!(GcMode::of(std::process::id()), None);
}

#[tokio::test]
async fn any_tmpdir_will_do() {
    let root = tempfile::tempdir().unwrap();
    // From here, the first is too long for a socket address. The runtime cuts the second off.
    let padded = |length: usize| {
        root.path()
            .join("x".repeat(length - root.path().as_os_str().len()))
    };
    for folder in [padded(60), padded(80), "with space/".into()] {
        std::fs::create_dir(root.path().join(&folder)).unwrap();
        let app = start(newest().env("TMPDIR", &folder).current_dir(&root));
        let info = info(app.id()).await;
        assert_eq!(info.unwrap().inner_pid, u64::from(app.id()));
    }
}

/// Runs the app as process 1, with a temporary folder that only it can see, behind an absolute link.
async fn in_namespaces(options: &[&str]) {
    let root = tempfile::tempdir().unwrap();
    let (private, link) = (root.path().join("private"), root.path().join("link"));
    std::fs::create_dir(&private).unwrap();
    std::os::unix::fs::symlink(&private, &link).unwrap();
    let app = newest();
    let outer = start(
        Command::new("unshare")
            .args(["--map-root-user", "--mount", "--pid", "--kill-child"])
            .args(options)
            .args(["sh", "-c", r#"mount -t tmpfs none "$0" && exec "$@""#])
            .arg(&private)
            .arg(app.get_program())
            .args(app.get_args())
            .envs(app.get_envs().map(|(name, value)| (name, value.unwrap())))
            .env("TMPDIR", &link),
    );
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", outer.id()));
    let pid = children.unwrap().trim().parse().unwrap();
    assert_eq!(private.read_dir().unwrap().count(), 0);
    assert_eq!(info(pid).await.unwrap().inner_pid, 1);
}

#[tokio::test]
async fn the_socket_is_found_in_a_container() {
    in_namespaces(&["--mount-proc"]).await;
}

#[tokio::test]
async fn the_socket_is_found_when_its_name_has_another_start_time() {
    in_namespaces(&["--mount-proc", "--time", "--boottime=1000"]).await;
}

#[tokio::test]
async fn the_switch_that_turned_diagnostics_off_is_named() {
    for runtime in Runtime::all() {
        for switch in ["DOTNET_EnableDiagnostics", "DOTNET_EnableDiagnostics_IPC"] {
            let app = start(command(&runtime).env(switch, "0"));
            assert_eq!(
                info(app.id()).await.unwrap_err().to_string(),
                format!(
                    "its diagnostics are switched off by {switch}=0; restart it without that variable"
                )
            );
        }
    }
}

#[tokio::test]
async fn another_program_has_no_socket() {
    let mut cat = Running::spawn(&mut Command::new("cat"));
    crate::ask(&mut cat, "started");
    assert!(matches!(info(cat.id()).await, Err(IpcError::NoSocket(_))));
}

#[tokio::test]
async fn a_socket_that_was_deleted_or_replaced_is_told_apart() {
    let folder = tempfile::tempdir().unwrap();
    let app = start(newest().env("TMPDIR", folder.path()));
    let earlier = Client::attach(app.id()).await.unwrap();
    let socket = socket_in(folder.path());
    std::fs::remove_file(&socket).unwrap();
    assert!(matches!(info(app.id()).await, Err(IpcError::Deleted(path)) if path == socket));
    let _other = UnixListener::bind(&socket).unwrap();
    assert!(matches!(info(app.id()).await, Err(IpcError::WrongPeer)));
    assert_eq!(earlier.process_info().await.unwrap().os, "Linux");
}

#[tokio::test]
async fn a_stopped_process_hangs_and_a_dead_one_has_exited() {
    let mut app = start(&mut newest());
    let client = Client::attach(app.id()).await.unwrap();
    let pid = Pid::from_raw(app.id() as i32).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    rustix::process::waitpid(Some(pid), rustix::process::WaitOptions::UNTRACED).unwrap();
    let impatient = client.clone().with_timeout(Duration::from_millis(100));
    assert!(matches!(
        impatient.process_info().await,
        Err(IpcError::Hang(_))
    ));
    kill_process(pid, Signal::CONT).unwrap();
    client.process_info().await.unwrap();

    app.kill();
    assert!(matches!(client.process_info().await, Err(IpcError::Exited)));
    assert!(matches!(info(app.id()).await, Err(IpcError::Exited)));
}

#[tokio::test]
async fn a_hook_runs_in_a_running_app() {
    for runtime in Runtime::all() {
        let mut app = start(&mut command(&runtime));
        let client = Client::attach(app.id()).await.unwrap();
        client
            .apply_startup_hook(&echo(&runtime).dll())
            .await
            .unwrap();
        assert_eq!(app.read_line(), "hooked");
    }
}

#[tokio::test]
async fn a_hook_that_would_end_the_app_is_not_sent() {
    let runtime = Sdk::version(9).runtime().clone();
    let mut app = start(&mut command(&runtime));
    let client = Client::attach(app.id()).await.unwrap();
    let (good, folder) = (echo(&runtime).dll(), tempfile::tempdir().unwrap());
    let unreadable = folder.path().join("Echo.dll");
    std::fs::copy(&good, &unreadable).unwrap();
    std::fs::set_permissions(&unreadable, PermissionsExt::from_mode(0o200)).unwrap();
    for (path, reason) in [
        (folder.path().join("Missing.dll"), "not there"),
        (folder.path().into(), "not a file"),
        (unreadable, "may not read"),
        (good.with_extension("pdb"), "not a .NET assembly"),
        (
            runtime.framework().join("System.Linq.dll"),
            "no StartupHook",
        ),
        (echo(Sdk::newest().runtime()).dll(), "newer runtime"),
        ("Echo.dll".into(), "absolute"),
    ] {
        let error = client
            .apply_startup_hook(&path)
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains(reason), "{error}");
    }
    assert!(app.wait().success());
}
