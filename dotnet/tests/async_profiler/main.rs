//! The async profiler of .NET 11, from recordings, from made-up records and through the bridge.

#[path = "../support/mod.rs"]
mod support;

mod bridge;
mod made_up;
mod model;
mod overflow;
mod recordings;
mod socket;
mod truth;
mod world;
