//! The bridge in a real .NET 10 app, whose event source has the async profiler's name.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use awaitscope_dotnet::async_profiler::bridge::{self, Bridge, Error};
use awaitscope_dotnet::async_profiler::{Joiner, Message};
use awaitscope_dotnet::ipc::Client;
use awaitscope_dotnet_sdk::{Running, Runtime, Sdk};

use crate::support::recording::Recording;
use crate::support::writer::fields;
use crate::truth::Truth;

struct App(Running);

impl App {
    fn start(runtime: &Runtime) -> Self {
        let app = Sdk::version(8).project("dotnet/tests/apps/player").build();
        let mut running = Running::spawn(&mut runtime.command(&app));
        assert_eq!(running.read_line(), "ready");
        Self(running)
    }

    fn with_bridge() -> (Self, Bridge) {
        let mut app = Self::start(Sdk::version(10).runtime());
        app.inject();
        let bridge = app.lease();
        (app, bridge)
    }

    /// From a new folder each time.
    fn inject(&self) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(bridge::FILE_NAME);
        fs::write(&path, bridge::ASSEMBLY).unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let client = Client::attach(self.0.id()).await.unwrap();
            client.apply_startup_hook(&path).await.unwrap();
        });
    }

    /// Returns once the source is enabled for this lease.
    fn lease(&mut self) -> Bridge {
        let mut bridge = Bridge::find(self.0.id()).unwrap().expect("a ring");
        self.ask("status");
        until(|| {
            let mut flushed = false;
            let sink = |message: Message<'_>| flushed |= matches!(message, Message::Flushed(_));
            bridge.poll(sink).unwrap();
            flushed
        });
        assert!(self.ask("status").0);
        bridge
    }

    /// Whether the source is enabled, and how often it has been.
    fn ask(&mut self, command: &str) -> (bool, u32) {
        self.0.write_line(command);
        let line = self.0.read_line();
        let (state, enables) = line.split_once(' ').unwrap();
        (state == "enabled", enables.parse().unwrap())
    }

    fn rings(&self) -> usize {
        let links = fs::read_dir(format!("/proc/{}/fd", self.0.id())).unwrap();
        let targets = links.filter_map(|link| fs::read_link(link.unwrap().path()).ok());
        let is_ring =
            |target: &std::path::PathBuf| target.to_string_lossy().contains("memfd:awaitscope");
        targets.filter(is_ring).count()
    }
}

/// The limit only keeps a broken test from hanging.
fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "it never happened"
        );
        sleep(Duration::from_millis(10));
    }
}

fn monotonic() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[test]
fn a_recording_comes_through_whole_and_joins() {
    let recording = Recording::open("forced-flush");
    let buffers = recording.buffers();
    let file = recording.folder().join("buffers");
    let framed = buffers
        .iter()
        .map(|it| [&fields![it.len() as u32], &it[..]].concat());
    fs::write(&file, framed.collect::<Vec<_>>().concat()).unwrap();

    let (mut app, mut bridge) = App::with_bridge();
    app.ask(&format!("play {}", file.display()));
    let played = monotonic();
    let (mut received, mut flushed) = (Vec::new(), 0);
    until(|| {
        let sink = |message: Message<'_>| match message {
            Message::Buffer(bytes) => received.push(bytes.to_vec()),
            Message::Flushed(time) => flushed = time,
            Message::Dropped(count) => panic!("{count} dropped"),
        };
        bridge.poll(sink).unwrap();
        flushed > played
    });
    assert!(flushed <= monotonic());
    assert!(received == buffers, "the flush brings the last one too");

    let truth = Truth::of(&recording);
    let mut joiner = Joiner::default();
    *joiner.code_mut() = recording.code();
    for sample in truth.samples(&recording) {
        joiner.push_sample(sample);
    }
    for buffer in &received {
        joiner.push_message(Message::Buffer(buffer));
    }
    let mut results = Vec::new();
    joiner.finish(|joined| results.push(joined));
    assert_eq!(
        truth.score(results),
        truth.score_file(&recording, &recording.nettrace)
    );
}

#[test]
fn a_full_ring_drops_counts_and_makes_the_threads_reset() {
    const BUFFERS: u64 = 4 * 500;
    let (mut app, mut bridge) = App::with_bridge();
    let (_, enables) = app.ask("flood 500");
    let (mut received, mut dropped) = (0, 0);
    let mut poll = || {
        let sink = |message: Message<'_>| match message {
            Message::Buffer(bytes) => {
                assert!(bytes == vec![bytes[0]; 16_001]);
                received += 1;
            }
            Message::Dropped(count) => dropped += count,
            Message::Flushed(_) => {}
        };
        bridge.poll(sink).unwrap();
        (received, dropped)
    };
    until(|| matches!(poll(), (received, dropped) if received + dropped >= BUFFERS));
    let (received, dropped) = poll();
    assert!(received > 0 && dropped > 0 && received + dropped == BUFFERS);
    until(|| poll().1 == dropped && app.ask("status").1 > enables);

    // These lie across the lane's end.
    app.ask("flood 25");
    until(|| poll() == (received + 100, dropped));
}

#[test]
fn it_is_idle_without_a_lease_and_can_be_leased_again() {
    for runtime in Runtime::all().iter().filter(|it| it.major() < 11) {
        let mut app = App::start(runtime);
        assert!(Bridge::find(app.0.id()).unwrap().is_none());
        app.inject();
        app.inject();
        assert_eq!((app.rings(), app.ask("status")), (1, (false, 0)));

        let mut first = app.lease();
        assert!(matches!(Bridge::find(app.0.id()), Err(Error::Busy)));
        first.poll(|_| {}).unwrap();
        assert!(app.ask("status").0);
        drop(first);
        until(|| !app.ask("status").0);

        let _second = app.lease();
        assert!(app.0.wait().success(), "the bridge lets the app end");
    }
}

#[test]
fn the_lease_of_a_dead_agent_ends() {
    let (mut app, mut silent) = App::with_bridge();
    until(|| !app.ask("status").0);
    assert!(matches!(silent.poll(|_| {}), Err(Error::LeaseEnded)));
    drop(silent);
    app.lease();
}

#[test]
fn a_file_that_can_shrink_is_refused() {
    let file = tempfile::tempfile().unwrap();
    assert!(matches!(Bridge::lease(&file), Err(Error::NotSealed)));
}
