//! Prints its address, and serves the routes that `shop-load` asks for. One works under all the
//! layers, and the other in a task that it spawns from there.

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::get;

const LAYERS: usize = 20;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let routes = Router::new()
        .route("/checkout", get(checkout))
        .route("/search", get(search));
    let routes = (0..LAYERS).fold(routes, |routes, _| routes.layer(from_fn(layer)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    axum::serve(listener, routes).await
}

async fn layer(request: Request, next: Next) -> Response {
    next.run(request).await
}

async fn checkout() {
    in_handler();
}

async fn search() {
    let _ = awaitscope_sdk::spawn(async { in_task() }).await;
}

fn in_handler() {
    burn();
}

fn in_task() {
    burn();
}

fn burn() {
    for round in 0..100_000 {
        std::hint::black_box(round);
    }
}
