//! Sessions on real runtimes.

use awaitscope_dotnet::ipc::{
    Client, EventFilter, GaveUp, IpcError, Provider, Rundown, RundownFallback, Tracing,
};
use awaitscope_dotnet_sdk::Runtime;
use tokio::io::AsyncReadExt;

use crate::{ask, command, echo_events, finish, mentions, start};

const MODULES_ONLY: u64 = 0x108;

#[tokio::test]
async fn a_stop_delivers_more_than_the_socket_holds_and_the_rundown() {
    for runtime in Runtime::all() {
        let mut app = start(&mut command(&runtime));
        let client = Client::attach(app.id()).await.unwrap();
        for stack_walks in [false, true] {
            let tracing = echo_events()
                .rundown(Rundown::USUAL)
                .stack_walks(stack_walks);
            let session = client.trace(tracing).await.unwrap();
            let refused = !stack_walks && runtime.major() < 9;
            assert_eq!(
                session.gave_up() == [GaveUp::NoStackWalks],
                refused,
                "{runtime}"
            );
            assert_eq!(ask(&mut app, "flood"), "traced");
            let nettrace = finish(session).await;
            assert!(nettrace.len() > 4_000_000);
            assert!(mentions(&nettrace[3_900_000..], "<Main>$"));
            assert_eq!(ask(&mut app, "await silence"), "not traced");
        }
    }
}

#[tokio::test]
async fn older_runtimes_give_up_filters_and_keywords() {
    for runtime in Runtime::all() {
        let mut app = start(&mut command(&runtime));
        let client = Client::attach(app.id()).await.unwrap();
        let provider = Provider {
            filter: Some(EventFilter::Only(vec![2])),
            ..Provider::new("Echo", u64::MAX, 5)
        };
        let rundown = Rundown::keyword(MODULES_ONLY, RundownFallback::Usual);
        let session = client
            .trace(Tracing::new([provider]).rundown(rundown))
            .await
            .unwrap();
        let (has_keyword, has_filters) = (runtime.major() >= 9, runtime.major() >= 10);
        let expected = [
            (!has_filters).then_some(GaveUp::EventFilters),
            (!has_keyword).then_some(GaveUp::RundownKeyword),
            (!has_keyword).then_some(GaveUp::NoStackWalks),
        ];
        assert_eq!(
            session.gave_up(),
            Vec::from_iter(expected.into_iter().flatten())
        );

        ask(&mut app, "marmalade");
        let nettrace = finish(session).await;
        assert!(mentions(&nettrace, "MARMALADE") && mentions(&nettrace, "Echo.pdb"));
        assert_eq!(mentions(&nettrace, "marmalade"), !has_filters, "{runtime}");
        assert_eq!(mentions(&nettrace, "<Main>$"), !has_keyword, "{runtime}");

        let strict = Rundown::keyword(MODULES_ONLY, RundownFallback::Fail);
        let result = client.trace(echo_events().rundown(strict)).await;
        assert_eq!(
            matches!(result, Err(IpcError::TooOld { since: 9, .. })),
            !has_keyword
        );
    }
}

#[tokio::test]
async fn a_dropped_session_is_stopped() {
    for runtime in Runtime::all() {
        let mut app = start(&mut command(&runtime));
        let client = Client::attach(app.id()).await.unwrap();
        for work in ["one word", "flood"] {
            let session = client
                .trace(echo_events().rundown(Rundown::USUAL))
                .await
                .unwrap();
            assert_eq!(ask(&mut app, work), "traced");
            drop(session);
            assert_eq!(ask(&mut app, "await silence"), "not traced");
            client.process_info().await.unwrap();
        }
        assert!(app.wait().success());
    }
}

#[tokio::test]
async fn events_come_while_it_runs_and_an_exit_ends_the_stream() {
    for runtime in Runtime::all() {
        let mut app = start(&mut command(&runtime));
        let client = Client::attach(app.id()).await.unwrap();
        let mut session = client.trace(echo_events()).await.unwrap();
        ask(&mut app, "last words");
        let mut nettrace = Vec::new();
        while !mentions(&nettrace, "last words") {
            assert_ne!(
                session.read_buf(&mut nettrace).await.unwrap(),
                0,
                "{runtime}"
            );
        }
        app.kill();
        session.read_to_end(&mut nettrace).await.unwrap();
        assert!(session.ended_early());
    }
}
