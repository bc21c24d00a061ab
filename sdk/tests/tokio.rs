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

/// `#[frame]` leaves a function's meaning alone.
mod frames {
    use std::cell::{Cell, RefCell};
    use std::fmt::Display;
    use std::pin::Pin;

    use awaitscope_sdk::frame;
    use tokio::task::yield_now;

    struct Noisy<'a>(&'a RefCell<String>, char);

    impl Drop for Noisy<'_> {
        fn drop(&mut self) {
            self.0.borrow_mut().push(self.1);
        }
    }

    impl Noisy<'_> {
        #[frame]
        async fn rename(mut self, name: char) {
            yield_now().await;
            self.1.clone_from(&name);
        }
    }

    #[frame]
    async fn drops<'a>(first: Noisy<'a>, _second: Noisy<'a>, (third, _): (char, u8)) {
        let _local = Noisy(first.0, third);
        yield_now().await;
    }

    #[frame]
    async fn coerces(text: &str) -> Result<Box<dyn Display>, Box<dyn std::error::Error>> {
        if text.is_empty() {
            return Ok(Box::new("nothing"));
        }
        Ok(Box::new(text.parse::<u8>()?))
    }

    #[frame]
    async fn generic<F, const N: usize>(
        make: F,
        counter: Cell<u8>,
    ) -> Option<impl Iterator<Item = u8>>
    where
        F: Fn(u8) -> Vec<u8> + Send,
    {
        counter.set(N as u8);
        yield_now().await;
        Some(make(counter.get()).into_iter())
    }

    #[frame]
    async fn uses_macros(mut rounds: u8) -> u8 {
        assert_eq!(async { 1 }.await, 1);
        loop {
            tokio::select! {
                () = yield_now(), if rounds > 0 => rounds -= 1,
                else => break,
            }
        }
        let (one, two) = ::tokio::join!(async { 1 }, Box::pin(boxed(2)));
        one + two + rounds
    }

    #[frame]
    fn boxed(value: u8) -> Pin<Box<dyn Future<Output = u8> + Send>> {
        Box::pin(async move {
            yield_now().await;
            value
        })
    }

    #[frame]
    async fn diverges() -> ! {
        loop {
            yield_now().await;
        }
    }

    #[tokio::test]
    async fn parameters_are_dropped_in_their_usual_order() {
        let log = RefCell::default();
        drops(Noisy(&log, 'a'), Noisy(&log, 'b'), ('c', 0)).await;
        Noisy(&log, 'x').rename('d').await;
        assert_eq!(log.take(), "cbad");
    }

    #[tokio::test]
    async fn signatures_and_bodies_of_every_kind_work() {
        assert_eq!(coerces("").await.unwrap().to_string(), "nothing");
        assert!(coerces("x").await.is_err());
        let sent = tokio::spawn(generic::<_, 3>(|n| vec![n], Cell::new(0)));
        assert!(sent.await.unwrap().unwrap().eq([3]));
        assert_eq!(uses_macros(2).await, 3);
        tokio::select! {
            _ = diverges() => unreachable!(),
            value = boxed(4) => assert_eq!(value, 4),
        }
    }
}

/// The listing of the API cannot show these.
#[test]
fn its_types_keep_their_auto_traits() {
    use awaitscope_sdk::executor::{Chain, Continuation, Step};

    fn has_all<T: Send + Sync + Unpin>() -> usize {
        size_of::<T>()
    }
    assert!(has_all::<awaitscope_sdk::Traced<std::future::Ready<()>>>() > 0);
    assert!(has_all::<(Chain, Continuation<u8>, Step<u8>)>() > 0);
}
