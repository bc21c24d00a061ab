//! All that awaitscope knows of .NET 8 to 11, but for what runs in the kernel.
//!
//! | module | job |
//! |---|---|
//! | [`ipc`] | talks to a runtime over its diagnostics socket |
//! | [`nettrace`] | reads the stream of events that a session sends |
//! | [`code`] | keeps which method was at which address, and when |
//! | [`assembly`] | reads assemblies, PDBs, precompiled code and single-file bundles |
//! | [`symbols`] | gives code the names and lines of its source |
//! | [`heap`] | finds a sample's async callers on 8 to 10, in what the sampler read from the heap |
//! | [`async_profiler`] | finds them from 11 on, in the runtime's records |
//! | [`parked`] | lists all suspended tasks, from the heap of a running process |
//! | [`task_events`] | times the waits of tasks on 8 to 10, and finds the callers of samples in files |
//! | [`sample_profiler`] | reads the samples that a runtime takes of itself |
//! | [`waits`] | counts each wait once, under its stack |
//! | [`allowance`] | says how much memory all this may take for one runtime |
//!
//! All input comes from the target, and none of it is trusted.

pub mod allowance;
pub mod assembly;
pub mod async_profiler;
pub mod code;
pub mod heap;
pub mod ipc;
pub mod nettrace;
pub mod parked;
pub mod sample_profiler;
pub mod symbols;
pub mod task_events;
pub mod waits;
