//! Threads that block inside tasks, and others that block outside them.
//!
//! One task hangs from the start. At a line of input, each other way of blocking is played, and its
//! function prints its name and the microseconds that it was off the CPU.

use std::hint::black_box;
use std::io::{Read, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use awaitscope_sdk::{spawn, spawn_blocking, traced};
use tokio::runtime::{Builder, Handle};

const ROUNDS: usize = 10;
const PAUSE: Duration = Duration::from_millis(100);
const ROUND_TRIPS: usize = 50_000;

pub fn play(scene: &str) {
    let runtime = Builder::new_multi_thread().worker_threads(8).build();
    let runtime = runtime.expect("threads can be started");
    let handle = runtime.handle().clone();
    thread::spawn(move || handle.block_on(traced(std::future::pending::<()>())));
    runtime.block_on(start_to_hang());
    println!("ready");
    for _ in std::io::stdin().lines() {
        match scene {
            "blocking" => runtime.block_on(every_way()),
            "blocking-storm" => runtime.block_on(storm()),
            _ => panic!("there is no scene {scene}"),
        }
        println!("done");
    }
    std::process::exit(0);
}

async fn start_to_hang() {
    let (began, has_begun) = mpsc::channel();
    spawn(hung_task(began));
    has_begun.recv().unwrap();
}

async fn hung_task(began: mpsc::Sender<()>) {
    deadlocks(&began);
}

#[inline(never)]
fn deadlocks(began: &mpsc::Sender<()>) {
    let lock = Mutex::new(());
    let _held = lock.lock();
    began.send(()).unwrap();
    drop(black_box(&lock).lock());
}

async fn every_way() {
    let tasks = [
        spawn(request("sleeps", sleeps)),
        spawn(request("locks", locks)),
        spawn(request("reads", reads)),
        spawn(request("nests", nests)),
        spawn_blocking(|| report("works_aside", works_aside)),
        spawn_blocking(|| report("is_preempted", is_preempted)),
    ];
    for task in tasks {
        task.await.unwrap();
    }
}

async fn request(name: &str, block: fn() -> Duration) {
    tokio::task::yield_now().await;
    report(name, block);
}

fn report(name: &str, block: fn() -> Duration) {
    println!("{name} {}", block().as_micros());
}

#[inline(always)]
fn timed(mut round: impl FnMut()) -> Duration {
    let start = Instant::now();
    (0..ROUNDS).for_each(|_| round());
    start.elapsed()
}

#[inline(never)]
fn sleeps() -> Duration {
    black_box(timed(|| thread::sleep(PAUSE)))
}

#[inline(never)]
fn works_aside() -> Duration {
    black_box(timed(|| thread::sleep(PAUSE * 9 / 10)))
}

#[inline(never)]
fn locks() -> Duration {
    static LOCK: Mutex<()> = Mutex::new(());
    static TAKEN: Barrier = Barrier::new(2);
    black_box(timed(|| {
        thread::spawn(|| {
            let _held = LOCK.lock();
            TAKEN.wait();
            thread::sleep(PAUSE);
        });
        TAKEN.wait();
        drop(LOCK.lock());
    }))
}

#[inline(never)]
fn reads() -> Duration {
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    thread::spawn(move || {
        timed(|| {
            thread::sleep(PAUSE);
            writer.write_all(&[0]).unwrap();
        })
    });
    black_box(timed(|| reader.read_exact(&mut [0]).unwrap()))
}

#[inline(never)]
fn nests() -> Duration {
    black_box(timed(|| {
        let untraced = tokio::task::spawn_blocking(|| thread::sleep(PAUSE));
        tokio::task::block_in_place(|| Handle::current().block_on(untraced)).unwrap();
    }))
}

/// Shares one CPU with another thread.
#[inline(never)]
fn is_preempted() -> Duration {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let before = in_run_queue();
    stay_on_this_cpu();
    thread::spawn(|| {
        while !IS_OVER.load(Relaxed) {
            crate::burn();
        }
    });
    while in_run_queue() - before < 8 * PAUSE {
        (0..50).for_each(|_| crate::burn());
    }
    IS_OVER.store(true, Relaxed);
    black_box(in_run_queue() - before)
}

fn on_cpu() -> Duration {
    scheduler_time(0)
}

fn in_run_queue() -> Duration {
    scheduler_time(1)
}

fn scheduler_time(field: usize) -> Duration {
    let times = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    Duration::from_nanos(times.split(' ').nth(field).unwrap().parse().unwrap())
}

/// So do the threads that this one starts.
fn stay_on_this_cpu() {
    // SAFETY: all zeros is the empty set, and its size is passed along.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

/// Blocks far too often for each block to be walked, and then for good.
async fn storm() {
    let (ended, has_ended) = mpsc::channel();
    spawn_blocking(move || {
        report("bounces", bounces);
        deadlocks(&ended);
    });
    has_ended.recv().unwrap();
}

#[inline(never)]
fn bounces() -> Duration {
    let (mut asked, mut ask) = std::io::pipe().unwrap();
    let (mut answered, mut answer) = std::io::pipe().unwrap();
    stay_on_this_cpu();
    thread::spawn(
        move || while asked.read_exact(&mut [0]).is_ok() && answer.write_all(&[0]).is_ok() {},
    );
    let (start, before) = (Instant::now(), on_cpu());
    for _ in 0..ROUND_TRIPS {
        ask.write_all(&[0]).unwrap();
        answered.read_exact(&mut [0]).unwrap();
    }
    black_box(start.elapsed().saturating_sub(on_cpu() - before))
}
