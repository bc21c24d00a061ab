//! The live path: a recording goes through a diagnostics socket, the IPC client and the joiner.

use awaitscope_dotnet::async_profiler::{self, Joiner, Stream};
use awaitscope_dotnet::code;
use awaitscope_dotnet::ipc::{Client, Provider, Rundown, RundownFallback, Session, Tracing};
use tokio::io::AsyncReadExt;

use crate::support::player::Player;
use crate::support::recording::Recording;
use crate::truth::Truth;

/// Stops `session` and reads it to its end, in pieces that fit no block.
async fn drain<T>(mut session: Session, joiner: &mut Joiner<T>) {
    let (mut stream, mut bytes) = (Stream::default(), [0; 4099]);
    session.stop();
    while let length @ 1.. = session.read(&mut bytes).await.unwrap() {
        stream.push(&bytes[..length], joiner).unwrap();
    }
    stream.finish(joiner).unwrap();
}

#[tokio::test]
async fn a_live_session_joins_as_its_file_does() {
    for name in ["web", "lost-tail"] {
        let recording = Recording::open(name);
        let socket = recording.folder().join("socket");
        let player = Player::start(&socket, recording.nettrace.clone());
        let client = Client::at(&socket).unwrap();
        let info = client.process_info().await.unwrap();
        assert_eq!(info.major_version(), Some(11));

        let methods = Provider::new(code::PROVIDER, code::KEYWORDS, code::LEVEL);
        let records = {
            use async_profiler::{KEYWORDS, LEVEL, PROVIDER};
            Provider::new(PROVIDER, KEYWORDS, LEVEL)
        };
        let session = client.trace(Tracing::new([methods.clone(), records])).await;
        let rundown = Rundown::keyword(code::RUNDOWN_KEYWORDS, RundownFallback::Usual);
        let listing = client.trace(Tracing::new([methods]).rundown(rundown)).await;

        let (mut joiner, mut results) = (Joiner::default(), Vec::new());
        drain(listing.unwrap(), &mut joiner).await;
        assert_eq!(joiner.code().runtime().unwrap().version, [11, 0, 0]);

        // All samples come before any record, as they do from a thread that writes few.
        let truth = Truth::of(&recording);
        let mut now = 0;
        for sample in truth.samples(&recording) {
            now = sample.time;
            joiner.push_sample(sample);
        }
        now += 1_000_000_000;
        joiner.advance(now, |joined| results.push(joined));
        assert_eq!(truth.score(results.clone()).whole, 0);

        drain(session.unwrap(), &mut joiner).await;
        // The wait for what never comes has an end.
        joiner.advance(now + 30_000_000_000, |joined| results.push(joined));
        joiner.finish(|joined| panic!("{joined:?} still waited"));
        let from_file = truth.score_file(&recording, &recording.nettrace);
        assert_eq!(truth.score(results), from_file);
        assert_eq!(player.open_sessions(), 0);
    }
}
