//! Tasks that wait. A scene plays once for each line of input, and then prints what its own clock
//! has measured, as `name microseconds` pairs on one line.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use awaitscope_sdk::{frame, spawn, spawn_blocking, traced};
use tokio::runtime::Builder;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

const UNIT: Duration = Duration::from_millis(200);
const FOR_EVER: Duration = Duration::from_secs(86_400);

static MEASURED: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn play(scene: &str) {
    let mut builder = match scene {
        "waits-starved" | "waits-hot" => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(2).enable_all().build().unwrap();
    match scene {
        "waits-parked" => runtime.block_on(park(10_000)),
        "waits-crowded" => runtime.block_on(park(200_000)),
        _ => {}
    }
    if scene == "waits-command" {
        runtime.block_on(traced(timed("route", route())));
        runtime.block_on(park(10_000));
        return eprintln!("measured {}", MEASURED.lock().unwrap().join(" "));
    }
    println!("ready");
    for _ in std::io::stdin().lines() {
        match scene {
            "waits-starved" => runtime.block_on(starve()),
            "waits-hot" => runtime.block_on(rush()),
            _ => runtime.block_on(each_way()),
        }
        println!(
            "{}",
            std::mem::take(&mut *MEASURED.lock().unwrap()).join(" ")
        );
    }
}

async fn timed(name: &str, future: impl Future) {
    let start = Instant::now();
    future.await;
    note(name, start.elapsed());
}

fn note(name: &str, time: Duration) {
    (MEASURED.lock().unwrap()).push(format!("{name} {}", time.as_micros()));
}

async fn each_way() {
    let tasks = [
        spawn(timed("route", route())),
        spawn(timed("joins", joins())),
        spawn(timed("selects", selects())),
        spawn(timed("awaits_task", awaits_task())),
        spawn(timed("joins_tasks", joins_tasks())),
        spawn(timed("awaits_in_turn", awaits_in_turn())),
        spawn(timed("drains_set", drains_set())),
        spawn(timed("awaits_thread", awaits_thread())),
        spawn(timed("detaches", detaches())),
        tokio::spawn(timed("alone", alone())),
    ];
    for task in tasks {
        task.await.unwrap();
    }
}

#[frame]
async fn route() {
    query(1).await; // first query
    query(2).await; // second query
}

#[frame]
async fn query(units: u32) {
    sleep(UNIT * units).await; // query
}

#[frame]
async fn joins() {
    tokio::join!(short(), long(), long()); // join
}

#[frame]
async fn selects() {
    tokio::select! {
        () = long() => {}
        () = never() => {}
    }
}

#[frame]
async fn short() {
    timed("short", sleep(UNIT * 3 / 2)).await;
}

#[frame]
async fn long() {
    sleep(UNIT * 3).await;
}

#[frame]
async fn never() {
    sleep(FOR_EVER).await; // never
}

#[frame]
async fn alone() {
    query(2).await;
}

// These have no attribute.
async fn plain() {
    sleep(UNIT * 3).await;
}

async fn awaits_task() {
    spawn(plain()).await.unwrap();
}

async fn joins_tasks() {
    let _ = tokio::join!(spawn(plain()), spawn(plain()), spawn(query(1)));
}

async fn awaits_in_turn() {
    for task in [spawn(plain()), spawn(query(1)), spawn(plain())] {
        task.await.unwrap();
    }
}

async fn drains_set() {
    let mut set = JoinSet::new();
    for _ in 0..4 {
        set.spawn(traced(plain()));
    }
    while set.join_next().await.is_some() {}
}

async fn awaits_thread() {
    spawn_blocking(|| std::thread::sleep(UNIT * 3))
        .await
        .unwrap();
}

#[frame]
async fn detaches() {
    spawn(timed("short_job", query(1)));
    sleep(UNIT * 3).await;
}

/// Returns once all have suspended.
async fn park(at_semaphore: usize) {
    static CLOSED: Semaphore = Semaphore::const_new(0);
    for _ in 0..at_semaphore {
        spawn(wants_permit(&CLOSED));
    }
    for _ in 0..3 {
        spawn(wants_answer());
    }
    spawn(wants_item());
    spawn(wants_client());
    spawn(hangs_on_task());
    spawn(hangs_on_set());
    spawn(hangs_on_both());
    let metrics = tokio::runtime::Handle::current().metrics();
    let is_parked = |worker| metrics.worker_park_unpark_count(worker) % 2 == 1;
    while metrics.global_queue_depth() > 0 || !(0..metrics.num_workers()).all(is_parked) {
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[frame]
async fn wants_permit(semaphore: &Semaphore) {
    let _ = semaphore.acquire().await; // permit
}

#[frame]
async fn wants_answer() {
    let (_sender, answer) = oneshot::channel::<()>();
    let _ = answer.await;
}

#[frame]
async fn wants_item() {
    let (_sender, mut items) = mpsc::channel::<()>(1);
    let _ = tokio::time::timeout(FOR_EVER, items.recv()).await;
}

#[frame]
async fn wants_client() -> std::io::Result<()> {
    let (socket, _peer) = tokio::net::UnixStream::pair()?;
    socket.readable().await
}

async fn hangs_on_task() {
    spawn(never()).await.unwrap();
}

#[frame]
async fn hangs_on_set() {
    let mut set = JoinSet::new();
    set.spawn(traced(never()));
    set.spawn(traced(never()));
    set.join_next().await;
}

#[frame]
async fn hangs_on_both() {
    tokio::join!(never(), wants_answer());
}

async fn starve() {
    let (sender, signal) = oneshot::channel();
    let victim = spawn(victim(signal));
    yield_now().await;
    spawn(hog(sender));
    victim.await.unwrap();
}

#[frame]
async fn victim(signal: oneshot::Receiver<Instant>) {
    note("runnable", signal.await.unwrap().elapsed());
}

async fn hog(sender: oneshot::Sender<Instant>) {
    sleep(UNIT).await;
    let start = Instant::now();
    sender.send(start).unwrap();
    while start.elapsed() < UNIT {
        crate::burn();
    }
    note("poll", start.elapsed());
}

/// Millions of polls a second, beside a task with ordinary waits.
async fn rush() {
    let end = Instant::now() + UNIT * 5;
    let mut tasks = Vec::from_iter((0..50).map(|_| spawn(timed("spins", spins(end)))));
    tasks.push(spawn(timed("route", route())));
    for task in tasks {
        task.await.unwrap();
    }
}

#[frame]
async fn spins(end: Instant) {
    while Instant::now() < end {
        for _ in 0..100 {
            yield_now().await;
        }
    }
}
