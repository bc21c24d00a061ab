//! The time in the kernel for one sample, beside lightswitch and the kernel's walk of frame pointers.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use awaitscope_tests::{Record, Target, eventually, fixture, program, tool, wait_for_cpu_time};

use crate::bpf_time::{HERTZ, Statistics};
use crate::runs::Runs;

const ROUNDS: usize = 3;
/// With the frames of the C library, 40 in the main thread and 39 in the others.
const DEPTH: &str = "36";
const WARM_UP: Duration = Duration::from_millis(300);
/// lightswitch compiles its tables only once it has samples.
const PEERS_WARM_UP: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Row {
    ours: Runs,
    lightswitch: Runs,
    frame_pointers: Option<Runs>,
}

pub fn measure() {
    let statistics = Statistics::enable();
    println!(
        "Microseconds a sample at {HERTZ} Hz; median and range of {ROUNDS} interleaved runs\n"
    );
    println!("| stacks | awaitscope | lightswitch | frame pointers | awaitscope's share of each |");
    println!("|---|---|---|---|---|");
    for (name, doors) in [
        ("40 frames, always the same", "1"),
        ("40 frames, hardly two alike", "6"),
    ] {
        let mut row = Row::default();
        for _ in 0..ROUNDS {
            row.add_unwinders(&statistics, maze("maze", doors).id());
            let walked = bpftrace(&statistics, maze("maze-framed", doors).id());
            row.frame_pointers.get_or_insert_default().add(walked);
        }
        row.print(name);
    }
    let mut shop = Target::start(&mut Command::new(program("shop")));
    let _load = Target::start(Command::new(program("shop-load")).arg(shop.read_line()));
    wait_for_cpu_time(shop.id(), 0.5);
    let mut row = Row::default();
    (0..ROUNDS).for_each(|_| row.add_unwinders(&statistics, shop.id()));
    row.print("the example service");
    println!();
}

impl Row {
    fn add_unwinders(&mut self, statistics: &Statistics, target: u32) {
        let recorder = Record::new().quiet().pid(target).start();
        (self.ours).add(statistics.microseconds_a_sample(recorder.id(), target, WARM_UP));
        let recording = recorder.interrupt();
        assert!(recording.stat("truncated") * 100 < recording.stat("samples"));
        self.lightswitch.add(lightswitch(statistics, target));
    }

    fn print(&self, name: &str) {
        let share = |peer: &Runs| self.ours.median() / peer.median();
        let (walk, share_of_walk) = (self.frame_pointers.as_ref())
            .map(|runs| (runs.show(1), format!(", {:.2}", share(runs))))
            .unwrap_or_default();
        println!(
            "| {name} | {} | {} | {walk} | {:.2}{share_of_walk} |",
            self.ours.show(1),
            self.lightswitch.show(1),
            share(&self.lightswitch),
        );
    }
}

/// It keeps all CPUs busy.
fn maze(name: &str, doors: &str) -> Target {
    let threads = std::thread::available_parallelism().unwrap().to_string();
    let mut maze = Target::start(Command::new(fixture(name)).args([DEPTH, doors, &threads]));
    assert_eq!(maze.read_line(), "ready");
    maze
}

fn lightswitch(statistics: &Statistics, target: u32) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let arguments = format!(
        "--pids {target} --sample-freq {HERTZ} --sender none --symbolizer none --profile-format none"
    );
    let mut command = with_tracefs(&tool("lightswitch/bin/lightswitch"));
    command.args(arguments.split(' ')).current_dir(&folder);
    let peer = Peer::start(command.arg("--cache-dir-base").arg(folder.path()));
    let time = statistics.microseconds_a_sample(peer.0.id(), target, PEERS_WARM_UP);
    let said = peer.interrupt();
    let share = (said.rsplit_once("successfully unwound: ")).and_then(|it| it.1.split_once('%'));
    let share: f64 = share.map_or(0.0, |it| it.0.parse().unwrap());
    assert!(
        share > 75.0,
        "lightswitch has not unwound the stacks: {said}"
    );
    time
}

fn bpftrace(statistics: &Statistics, target: u32) -> f64 {
    // It walks each stack, and names only the last.
    let script = format!("profile:hz:{HERTZ} /pid == {target}/ {{ @last = ustack; }}");
    let peer = Peer::start(with_tracefs(Path::new("bpftrace")).args(["-e", &script]));
    let time = statistics.microseconds_a_sample(peer.0.id(), target, WARM_UP);
    let said = peer.interrupt();
    assert!(said.lines().count() > 30, "bpftrace has no stack: {said}");
    time
}

/// The mount is in a namespace of the program's own.
fn with_tracefs(program: &Path) -> Command {
    let script = r#"mount -t tmpfs tmpfs "$0" && mkdir "$0/tracing" &&
        mount -t tracefs tracefs "$0/tracing" && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "/sys/kernel/debug"]);
    command.arg(program);
    command
}

/// It is killed if this is dropped.
struct Peer(Child);

impl Peer {
    fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::piped()).spawn().unwrap())
    }

    /// Returns what it has printed.
    fn interrupt(mut self) -> String {
        // bpftrace can miss one.
        eventually("the peer's end", || {
            // SAFETY: it takes no pointer, and the process is our child, which has not been reaped.
            unsafe { libc::kill(self.0.id() as i32, libc::SIGINT) };
            std::thread::sleep(Duration::from_millis(330));
            self.0.try_wait().unwrap()
        });
        std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
