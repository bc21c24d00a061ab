//! The process that holds the port of `--suspend`, and resumes each runtime that connects.
//!
//! A runtime that finds nobody at the port waits for ever, and all descendants of the command inherit
//! its name. So this stays while any of them lives, whatever becomes of its parent.
//!
//! On its standard input it sends the variable's value and a zero, then the id of each runtime that
//! waits. It receives the ids of those that may go on.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use awaitscope_dotnet::ipc::{Listener, Suspended};
use awaitscope_proc::Proc;
use rustc_hash::FxHashSet;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// A runtime whose session does not begin goes on after this.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const TIME_BETWEEN_LOOKS: Duration = Duration::from_millis(500);
/// A process shows no environment in the middle of an exec, and a listing can miss a fork.
const TIME_TO_SECOND_LOOK: Duration = Duration::from_millis(100);

pub fn serve() -> io::Result<()> {
    let parent = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    parent.set_nonblocking(true)?;
    let mut tokio = tokio::runtime::Builder::new_current_thread();
    tokio.enable_all().build()?.block_on(async {
        let folder = crate::private::temporary_folder()?;
        let path = folder.path().join("port");
        let mut listener = Listener::bind(&path)?;
        // The command may change its user. Whoever connects is only told to go on.
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
        std::env::set_current_dir("/")?;
        let (_, value) = listener.variable();
        let mut parent = UnixStream::from_std(parent)?;
        parent.write_all(&[value.as_bytes(), &[0]].concat()).await?;

        hold_for(parent, &mut listener).await;
        tokio::select! {
            () = async { while listener.accept().await.is_some() {} } => {}
            () = outlive_heirs(value.as_bytes()) => {}
        }
        listener.close().await;
        Ok(())
    })
}

/// Lets each runtime wait for its session, until `parent` has gone.
async fn hold_for(mut parent: UnixStream, listener: &mut Listener) {
    let (mut hearing, telling) = parent.split();
    let traced = watch::Sender::new(FxHashSet::default());
    let hear = async {
        while let Ok(pid) = hearing.read_u32_le().await {
            traced.send_if_modified(|pids| pids.insert(pid));
        }
    };
    let admit = async {
        let mut waiting = tokio::task::JoinSet::new();
        while let Some(runtime) = listener.accept().await {
            // A parent that is stopped has no room in the end.
            let _ = telling.try_write(&runtime.pid().to_le_bytes());
            while waiting.try_join_next().is_some() {}
            waiting.spawn(hold(runtime, traced.clone()));
        }
    };
    tokio::select! {
        () = hear => {}
        () = admit => {}
    }
}

/// The runtime goes on when this ends or is dropped.
async fn hold(runtime: Suspended, traced: watch::Sender<FxHashSet<u32>>) {
    let (pid, mut news) = (runtime.pid(), traced.subscribe());
    let begun = async { drop(news.wait_for(|pids| pids.contains(&pid)).await) };
    let _ = timeout(LONGEST_WAIT, begun).await;
    traced.send_if_modified(|pids| pids.remove(&pid));
}

async fn outlive_heirs(ports: &[u8]) {
    loop {
        let mut left = heirs(ports);
        if left.is_empty() {
            sleep(TIME_TO_SECOND_LOOK).await;
            left = heirs(ports);
        }
        if left.is_empty() {
            return;
        }
        while left.iter().any(|&it| is_heir(it, ports)) {
            sleep(TIME_BETWEEN_LOOKS).await;
        }
    }
}

/// The processes that have these ports in their environment.
pub fn heirs(ports: &[u8]) -> Vec<Proc> {
    Proc::all().filter(|&it| is_heir(it, ports)).collect()
}

fn is_heir(process: Proc, ports: &[u8]) -> bool {
    let environment = process.environment().unwrap_or_default();
    let value = environment.get(Listener::VARIABLE);
    value.is_some_and(|value| memchr::memmem::find(value, ports).is_some())
}
