//! The nettrace reader and the code map.

#[path = "../support/mod.rs"]
mod support;

mod code;
mod live;
mod nettrace;
