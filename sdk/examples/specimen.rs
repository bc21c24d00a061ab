//! Prints the image of a ring that has records of every kind, spawners, labels and waiting tasks.
//! The file of a released format in `tests/captures` is never made again.
//!
//!     prlimit --fsize=20000000 target/debug/examples/specimen > tests/captures/format-N.ring

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::ptr::{null, null_mut};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use awaitscope_sdk::executor::{Chain, Continuation, Step};
use awaitscope_sdk::{frame, traced};

type Task = Pin<Box<dyn Future<Output = ()>>>;
type Function = extern "C" fn(*mut c_void);

/// `awaitscope_frame`.
#[repr(C)]
struct Frame(*const Frame, Function, *const c_void, i32, u32);

unsafe extern "C" {
    fn awaitscope_resume(frame: &Frame, function: Function, argument: *mut c_void);
    fn awaitscope_transfer(
        from: *mut c_void,
        to: &Frame,
        function: Function,
        argument: *mut c_void,
    ) -> c_int;
}

/// Is pending at first.
struct Pause(bool);

impl Future for Pause {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        match std::mem::replace(&mut self.0, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }
}

fn pass_time() {
    std::thread::sleep(Duration::from_millis(2));
}

fn poll(task: &mut Task) {
    pass_time();
    _ = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
}

#[frame]
async fn route() {
    query().await;
}

#[frame]
async fn query() {
    Pause(false).await;
}

fn spawn_route() -> Task {
    Box::pin(traced(route()))
}

fn spawn_sleeper() -> Task {
    Box::pin(traced(async {
        Pause(false).await;
        pass_time();
    }))
}

/// Its task is woken by the end of one that it has spawned.
fn spawn_parent() -> Task {
    Box::pin(traced(async {
        let waker = std::future::poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        CHILD.set(Some((spawn_child(), waker)));
        Pause(false).await;
    }))
}

thread_local! {
    static CHILD: std::cell::Cell<Option<(Task, Waker)>> = const { std::cell::Cell::new(None) };
}

fn spawn_child() -> Task {
    Box::pin(traced(Pause(false)))
}

fn thrower(_: &()) -> Step<()> {
    Step::Throw { skipped: 298 }
}

fn skipped(_: &()) -> Step<()> {
    Step::Return
}

fn handler(_: &()) -> Step<()> {
    Step::Suspend(Continuation::new(after_handler, 7, (), None))
}

fn after_handler(_: &()) -> Step<()> {
    Step::Return
}

fn start_chain() {
    let link = |caller, function| Some(Continuation::new(function, -1, (), caller));
    let outermost = link(None, handler as fn(&()) -> _);
    let waiting = (0..298).fold(outermost, |caller, _| link(caller, skipped));
    let mut chain = Chain::new();
    let rest = chain.resume(&link(waiting, thrower).unwrap()).unwrap();
    assert!(chain.resume(&rest).is_none());
}

extern "C" fn c_caller(callee: *mut c_void) {
    // SAFETY: the argument is the callee's frame, which outlives the resume.
    assert!(unsafe { awaitscope_transfer(callee, &*callee.cast(), c_callee, null_mut()) } != 0);
}

extern "C" fn c_callee(_: *mut c_void) {}

fn main() {
    let files = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let is_ring = |to: std::path::PathBuf| to.to_string_lossy().starts_with("/memfd:awaitscope");
    let mut rings = files.filter(|it| it.path().read_link().is_ok_and(is_ring));
    let mut options = File::options();
    let ring = options
        .read(true)
        .write(true)
        .open(rings.next().unwrap().path())
        .unwrap();
    // The first lease, for all keywords: its word, a heartbeat, their count, and its start.
    for (offset, word) in [(64, 1 << 16 | 31), (128, 1), (136, 1), (144, 2_u64)] {
        ring.write_all_at(&word.to_le_bytes(), offset).unwrap();
    }

    for mut task in [spawn_route(), spawn_sleeper()] {
        poll(&mut task);
        poll(&mut task);
    }
    let mut parent = spawn_parent();
    poll(&mut parent);
    let (mut child, waker) = CHILD.take().unwrap();
    poll(&mut child);
    poll(&mut child);
    waker.wake_by_ref();
    poll(&mut parent);
    start_chain();
    let caller = Frame(null(), c_caller, null(), 1, 0);
    let mut callee = Frame(&raw const caller, c_callee, null(), 0, 0);
    // SAFETY: both frames outlive the call.
    unsafe { awaitscope_resume(&caller, c_caller, (&raw mut callee).cast()) };
    let mut open = [spawn_route(), spawn_route(), spawn_sleeper()];
    open.iter_mut().for_each(poll);

    let mut bytes = vec![0; ring.metadata().unwrap().len() as usize];
    ring.read_exact_at(&mut bytes, 0).unwrap();
    println!("size {:x}", bytes.len());
    print_functions();
    for (row, bytes) in bytes.chunks(32).enumerate().filter(|it| *it.1 != [0; 32]) {
        let digits = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
        println!("bytes {:x} {digits}", 32 * row);
    }
}

fn print_functions() {
    let mut nm = std::process::Command::new("nm");
    let listed = nm
        .arg("-SCn")
        .arg(std::env::current_exe().unwrap())
        .output();
    let listed = String::from_utf8(listed.unwrap().stdout).unwrap();
    let number = |digits| u64::from_str_radix(digits, 16).ok();
    let functions = listed.lines().filter_map(|line| {
        let [start, size, "t" | "T", name] = Vec::from_iter(line.splitn(4, ' '))[..] else {
            return None;
        };
        Some((
            number(start)?,
            number(size)?,
            name.strip_prefix("specimen::")?,
        ))
    });
    let functions = Vec::from_iter(functions);
    let own = functions.iter().find(|it| it.2 == "main").unwrap();
    let bias = main as *const () as u64 - own.0;
    for (start, size, name) in functions {
        println!("function {:x} {size:x} {name}", bias + start);
    }
}
