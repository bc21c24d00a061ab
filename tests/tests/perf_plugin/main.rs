//! perf's samples and the events of `record --events-only`, joined by the plugin and by `report`.

mod chains;
mod dotnet;
mod harness;
mod refusals;
mod routes;
