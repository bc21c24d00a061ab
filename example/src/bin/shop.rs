//! Two routes spawn the same helper, from the same line. `/checkout` gives it three times the work
//! of `/search`, and only a logical stack can show that.
//!
//! Prints its address, on loopback, and serves until it is ended.

use std::hint::black_box;

use axum::Router;
use axum::routing::get;

const ROUNDS: u64 = 50_000;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let routes = Router::new()
        .route("/checkout", get(checkout))
        .route("/search", get(search));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    axum::serve(listener, routes).await
}

async fn checkout() -> String {
    quote(hash_cart, 3 * ROUNDS).await.to_string()
}

async fn search() -> String {
    quote(hash_query, ROUNDS).await.to_string()
}

async fn quote(hash: fn(u64) -> u64, rounds: u64) -> u64 {
    // The one change that awaitscope needs: this was `tokio::spawn`.
    let task = awaitscope_sdk::spawn(price(hash, rounds));
    task.await.unwrap_or_default()
}

async fn price(hash: fn(u64) -> u64, rounds: u64) -> u64 {
    let first = hash(rounds / 2);
    tokio::task::yield_now().await;
    first ^ hash(rounds / 2)
}

// Each route has a leaf of its own, so that a test can tell from a sample who really asked.
#[inline(never)]
fn hash_cart(rounds: u64) -> u64 {
    mix(1, rounds)
}

#[inline(never)]
fn hash_query(rounds: u64) -> u64 {
    mix(2, rounds)
}

#[inline(always)]
fn mix(seed: u64, rounds: u64) -> u64 {
    let mut hash = seed;
    for round in 0..rounds {
        hash = black_box(hash * 31 % 1_000_003 + round);
    }
    hash
}
