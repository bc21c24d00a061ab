//! A service under load that checks each of its results, and ends at a wrong one. For each line of
//! input it prints its rounds so far, its ring's control word or `none`, and whether the last of its
//! tasks had the SDK's waker.

use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, RawWakerVTable};
use std::time::Duration;

use awaitscope_sdk::executor::{Chain, Continuation, Step};
use awaitscope_sdk::{frame, spawn, spawn_blocking, traced};
use tokio::sync::{mpsc, oneshot};
use tokio::task::yield_now;

static ROUNDS: AtomicU64 = AtomicU64::new(0);
static IS_RELAYED: AtomicBool = AtomicBool::new(false);

leaves!(in_left in_right);

/// `checked-slowly` spawns a few tasks a second, each on a new thread.
pub fn play(scene: &str) {
    std::thread::spawn(|| {
        println!("ready {}", std::process::id());
        for _ in std::io::stdin().lines() {
            let (rounds, is_relayed) = (ROUNDS.load(Relaxed), IS_RELAYED.load(Relaxed));
            let control = control_word().map_or("none".into(), |word| word.to_string());
            println!("{rounds} {control} {is_relayed}");
        }
        std::process::exit(0);
    });
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.payload().is::<u64>() {
            usual(panic);
            std::process::abort();
        }
    }));
    if scene == "checked-slowly" {
        loop {
            std::thread::spawn(|| drop(traced(async {})));
            std::thread::sleep(Duration::from_millis(200));
            ROUNDS.fetch_add(1, Relaxed);
        }
    }
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_time().build().unwrap();
    runtime.block_on(async {
        let tokios = tokio::spawn(vtable()).await.unwrap();
        for number in 0.. {
            let (left, right) = (spawn(serve_left(number)), spawn(serve_right(number)));
            assert_eq!(left.await.unwrap() + right.await.unwrap(), 90 + 20 * number);
            assert_eq!(
                spawn_blocking(move || chain(number)).await.unwrap(),
                3 * number
            );
            if number % 16 == 0 {
                accidents(number).await;
            }
            IS_RELAYED.store(spawn(vtable()).await.unwrap() != tokios, Relaxed);
            ROUNDS.fetch_add(1, Relaxed);
        }
    });
}

async fn vtable() -> usize {
    let address = |table: &RawWakerVTable| std::ptr::from_ref(table).addr();
    std::future::poll_fn(|cx| Poll::Ready(address(cx.waker().vtable()))).await
}

fn control_word() -> Option<u64> {
    let mut files = std::fs::read_dir("/proc/self/fd").ok()?.flatten();
    let is_ring = |to: std::path::PathBuf| to.to_string_lossy().starts_with("/memfd:awaitscope");
    let ring = files.find(|file| file.path().read_link().is_ok_and(is_ring))?;
    let mut word = [0; 8];
    let ring = std::fs::File::open(ring.path()).ok()?;
    ring.read_exact_at(&mut word, 64).ok()?;
    Some(u64::from_le_bytes(word))
}

#[frame]
async fn serve_left(number: u64) -> u64 {
    let (sender, receiver) = mpsc::channel(2);
    spawn(produce(number, in_left, sender));
    tokio::join!(sum(receiver), left_nap()).0
}

#[frame]
async fn serve_right(number: u64) -> u64 {
    let (sender, receiver) = mpsc::channel(2);
    spawn(produce(number, in_right, sender));
    tokio::join!(sum(receiver), right_nap()).0
}

#[frame]
async fn left_nap() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

#[frame]
async fn right_nap() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

async fn produce(number: u64, leaf: fn(), sender: mpsc::Sender<u64>) {
    for part in 0..10 {
        leaf();
        sender.send(number + part).await.unwrap();
    }
}

#[frame]
async fn sum(mut receiver: mpsc::Receiver<u64>) -> u64 {
    let mut total = 0;
    while let Some(part) = receiver.recv().await {
        total += part;
    }
    total
}

fn chain(number: u64) -> u64 {
    fn add<'a>(&(total, number): &(&'a AtomicU64, u64)) -> Step<(&'a AtomicU64, u64)> {
        total.fetch_add(number, Relaxed);
        Step::Return
    }
    let total = AtomicU64::new(0);
    let link = |caller, state| Some(Continuation::new(add, state, (&total, number), caller));
    let first = (0..3).fold(None, link).unwrap();
    assert!(Chain::new().resume(&first).is_none());
    total.load(Relaxed)
}

async fn accidents(number: u64) {
    let panicked = spawn(async move { std::panic::panic_any(number) });
    let payload = panicked.await.unwrap_err().into_panic();
    assert_eq!(payload.downcast_ref(), Some(&number));

    let (held, dropped) = oneshot::channel::<()>();
    let doomed = spawn(async move {
        let _held = held;
        std::future::pending::<()>().await;
    });
    yield_now().await;
    doomed.abort();
    assert!(doomed.await.unwrap_err().is_cancelled() && dropped.await.is_err());
}
