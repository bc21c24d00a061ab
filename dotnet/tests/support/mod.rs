//! The recordings of .NET 11, and ways to play them. Other crates' tests take this in with `#[path]`.

#![allow(dead_code, reason = "each test binary uses a part")]

pub mod perf_data;
pub mod player;
pub mod recording;
pub mod writer;
