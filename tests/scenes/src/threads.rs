//! Tasks that each run on a thread of their own, which then ends.
//!
//! A scene works outside any task until its first line of input, and ends at its second.

use std::os::unix::thread::JoinHandleExt;
use std::pin::pin;
use std::task::{Context, Waker};
use std::thread::JoinHandle;

use awaitscope_sdk::traced;

leaves!(in_wings in_left in_right);

pub fn play(scene: &str) {
    let cue = || std::thread::spawn(|| std::io::stdin().read_line(&mut String::new()));
    let play: fn() = match scene {
        "threads" | "threads-without-main" => come_and_go,
        "threads-with-one-id" => share_an_id,
        _ => panic!("there is no scene {scene}"),
    };
    let director = std::thread::spawn(move || {
        let start = cue();
        println!("ready");
        while !start.is_finished() {
            in_wings();
        }
        let end = cue();
        while !end.is_finished() {
            play();
        }
        std::process::exit(0);
    });
    if scene == "threads-without-main" {
        end_thread();
    }
    director.join().unwrap();
}

/// Prints a line after each 500 threads.
fn come_and_go() {
    for _ in 0..250 {
        for thread in [left(|| {}), right()] {
            thread.join().unwrap();
        }
    }
    println!("500");
}

/// Each second thread ends inside its task, and leaves its id to the next. Prints a line after 100.
fn share_an_id() {
    assert_eq!(std::process::id(), 1, "it needs a PID namespace of its own");
    let rewind = || {
        while std::fs::exists("/proc/self/task/100").unwrap() {
            std::thread::yield_now();
        }
        std::fs::write("/proc/sys/kernel/ns_last_pid", "99").unwrap();
    };
    for _ in 0..50 {
        rewind();
        // SAFETY: the thread is joinable, and nothing else has its handle.
        unsafe { libc::pthread_join(left(end_thread).into_pthread_t(), std::ptr::null_mut()) };
        rewind();
        right().join().unwrap();
    }
    println!("100");
}

#[inline(never)]
fn left(last_step: fn()) -> JoinHandle<()> {
    on_own_thread(traced(async move {
        (0..10).for_each(|_| in_left());
        last_step();
    }))
}

#[inline(never)]
fn right() -> JoinHandle<()> {
    on_own_thread(traced(async { (0..10).for_each(|_| in_right()) }))
}

fn on_own_thread(task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    std::thread::spawn(|| {
        let polled = pin!(task).poll(&mut Context::from_waker(Waker::noop()));
        assert!(polled.is_ready());
    })
}

/// No destructor runs.
fn end_thread() {
    // SAFETY: no other thread borrows from this one's stack.
    unsafe { libc::syscall(libc::SYS_exit, 0) };
}
