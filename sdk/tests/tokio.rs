//! `spawn` and `spawn_blocking` behave as tokio's do.
#![cfg(feature = "tokio")]

use std::sync::Arc;

use awaitscope_sdk::{spawn, spawn_blocking};
use tokio::task::JoinHandle;

#[tokio::test(flavor = "multi_thread")]
async fn results_come_back_through_tokios_join_handle() {
    let task: JoinHandle<[u64; 512]> = spawn(async { spawn_blocking(|| [7; 512]).await.unwrap() });
    assert_eq!(task.await.unwrap(), [7; 512]);
}

#[tokio::test]
async fn a_panic_reaches_the_handle_with_its_payload() {
    let polled = spawn(async { std::panic::panic_any(1u8) });
    let blocking = spawn_blocking(|| std::panic::panic_any(1u8));
    for error in [polled.await.unwrap_err(), blocking.await.unwrap_err()] {
        assert_eq!(error.into_panic().downcast_ref(), Some(&1u8));
    }
}

#[tokio::test]
async fn an_aborted_task_drops_what_it_holds_once() {
    let held = Arc::new(());
    let clone = Arc::clone(&held);
    let task = spawn(async move {
        let _held = clone;
        std::future::pending::<()>().await;
    });
    tokio::task::yield_now().await;
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
    assert_eq!(Arc::strong_count(&held), 1);
}
