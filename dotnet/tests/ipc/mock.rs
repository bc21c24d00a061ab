//! Sockets that are older, slower or more broken than any runtime at hand.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use awaitscope_dotnet::ipc::{
    Client, EventFilter, GaveUp, IpcError, Provider, Rundown, RundownFallback, Tracing,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use crate::{echo_events, utf16};

/// A command's set and id, and its payload.
type Log = Arc<Mutex<Vec<([u8; 2], Vec<u8>)>>>;

const SESSION: [u8; 8] = 77u64.to_le_bytes();

/// Sends what `answer` gives for each command. Hangs up after it only if `hang_up`.
fn serve(hang_up: bool, answer: impl Fn([u8; 2]) -> Vec<u8> + Send + 'static) -> (Client, Log) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let (listener, log) = (UnixListener::bind(&path).unwrap(), Log::default());
    let result = (Client::at(&path).unwrap(), log.clone());
    tokio::spawn(async move {
        let mut open = Vec::new();
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut header = [0; 20];
            if stream.read_exact(&mut header).await.is_err() {
                continue;
            }
            let mut payload =
                vec![0; usize::from(u16::from_le_bytes([header[14], header[15]])) - 20];
            stream.read_exact(&mut payload).await.unwrap();
            let command = [header[16], header[17]];
            log.lock().unwrap().push((command, payload));
            let _ = stream.write_all(&answer(command)).await;
            if !hang_up {
                open.push(stream);
            }
        }
    });
    result
}

fn reply(status: u8, payload: &[u8]) -> Vec<u8> {
    let size = (20 + payload.len() as u16).to_le_bytes();
    [
        &b"DOTNET_IPC_V1\0"[..],
        &size,
        &[0xff, status, 0, 0],
        payload,
    ]
    .concat()
}

fn unknown() -> Vec<u8> {
    reply(0xff, &0x8013_1385u32.to_le_bytes())
}

fn string(text: &str) -> Vec<u8> {
    [
        &(text.len() as u32 + 1).to_le_bytes()[..],
        &utf16(text),
        &[0, 0],
    ]
    .concat()
}

fn commands(log: &Log) -> Vec<[u8; 2]> {
    log.lock().unwrap().iter().map(|entry| entry.0).collect()
}

#[tokio::test]
async fn wishes_are_given_up_one_at_a_time() {
    let (client, log) = serve(false, |command| match command {
        [2, 3] => reply(0, &SESSION),
        _ => unknown(),
    });
    let provider = Provider {
        filter: Some(EventFilter::Except(vec![1])),
        ..Provider::new("P", 6, 4)
    };
    let rundown = Rundown::keyword(8, RundownFallback::Without);
    let session = client
        .trace(Tracing::new([provider]).rundown(rundown))
        .await
        .unwrap();
    assert_eq!(
        session.gave_up(),
        [GaveUp::EventFilters, GaveUp::Rundown, GaveUp::NoStackWalks]
    );
    assert_eq!(commands(&log), [[2, 6], [2, 5], [2, 4], [2, 3]]);
    let settings = [64, 0, 0, 0, 1, 0, 0, 0, 0];
    let providers = [1, 0, 0, 0, 6, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0];
    assert_eq!(
        log.lock().unwrap()[3].1,
        [&settings[..], &providers, &string("P"), &[0; 4]].concat()
    );

    drop(session);
    assert!(matches!(
        client.resume().await,
        Err(IpcError::TooOld { .. })
    ));
    assert_eq!(log.lock().unwrap()[4], ([2, 1], SESSION.to_vec()));
}

#[tokio::test]
async fn other_errors_are_not_retried() {
    let (client, log) = serve(true, |_| reply(0xff, &0x8000_4005u32.to_le_bytes()));
    let error = client.trace(echo_events()).await.unwrap_err().to_string();
    assert!(
        error.starts_with("its runtime refused CollectTracing3 with 0x80004005"),
        "{error}"
    );
    assert_eq!(commands(&log), [[2, 4]]);
}

#[tokio::test]
async fn the_oldest_process_info_has_no_version() {
    let (client, log) = serve(true, |command| match command {
        [4, 0] => reply(
            0,
            &[vec![0; 24], string("app"), string("Linux"), string("x64")].concat(),
        ),
        _ => unknown(),
    });
    let info = client.process_info().await.unwrap();
    assert_eq!(
        (&*info.command_line, &*info.architecture, info.version),
        ("app", "x64", None)
    );
    assert_eq!(commands(&log), [[4, 8], [4, 4], [4, 0]]);
    assert!(matches!(
        client.trace(echo_events()).await,
        Err(IpcError::TooOld { since: 3, .. })
    ));
}

#[tokio::test]
async fn a_stop_that_hangs_keeps_what_came_before() {
    let (client, _) = serve(false, |command| match command {
        [2, 4] => [reply(0, &SESSION), b"Nettrace".to_vec()].concat(),
        _ => Vec::new(),
    });
    let client = client.with_timeout(Duration::from_secs(1));
    let mut session = client.trace(echo_events()).await.unwrap();
    session.stop();
    let mut nettrace = Vec::new();
    let error = session.read_to_end(&mut nettrace).await.unwrap_err();
    assert!(matches!(error.downcast(), Ok(IpcError::Hang(_))));
    assert_eq!(nettrace, b"Nettrace");
}

#[tokio::test]
async fn a_broken_reply_is_an_error() {
    for (answer, message) in [
        (vec![], "without an answer"),
        (reply(0, &[0; 30])[..25].to_vec(), "without an answer"),
        (b"HTTP/1.1 400 Bad Request".to_vec(), "another protocol"),
        (reply(0, &[0xff; 40]), "cut short"),
        (reply(7, &[]), "neither success nor failure"),
    ] {
        let (client, _) = serve(true, move |_| answer.clone());
        let error = client.process_info().await.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_reply_gives_a_result_or_one_line(
        status in prop_oneof![Just(0u8), Just(0xff)],
        payload in prop::collection::vec(prop_oneof![8 => Just(0u8), 1 => any::<u8>()], 0..90),
    ) {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let result = tokio.block_on(async {
            serve(true, move |_| reply(status, &payload)).0.process_info().await
        });
        match result {
            Ok(_) => prop_assert_eq!(status, 0),
            Err(error) => prop_assert_eq!(error.to_string().lines().count(), 1),
        }
    }
}

#[tokio::test]
async fn a_session_that_is_dropped_as_it_stops_is_stopped_once() {
    let (client, log) = serve(false, |command| match command {
        [2, 4] => [reply(0, &SESSION), b"Nettrace".to_vec()].concat(),
        _ => reply(0, &[0; 8]),
    });
    let mut session = client.trace(echo_events()).await.unwrap();
    session.stop();
    session.read_u8().await.unwrap();
    drop(session);
    client.resume().await.unwrap();
    assert_eq!(commands(&log), [[2, 4], [2, 1], [4, 1]]);
}

#[tokio::test]
async fn the_second_process_info_has_a_version() {
    let strings = ["app", "Linux", "x64", "App", "6.0.36"]
        .map(string)
        .concat();
    let (client, _) = serve(true, move |command| match command {
        [4, 4] => reply(0, &[&[0; 24][..], &strings].concat()),
        _ => unknown(),
    });
    let info = client.process_info().await.unwrap();
    assert_eq!(
        (info.major_version(), info.runtime_identifier),
        (Some(6), None)
    );
}
