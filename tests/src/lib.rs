//! Runs the real `awaitscope` on programs that the tests start.

mod built;
mod record;
mod recording;
mod target;

pub use built::{agent, fixture, program, workspace};
pub use record::{Record, Recorder};
pub use recording::{Recording, Score, Stack};
pub use target::{Target, cpu_time, wait_for_cpu_time};
