//! Lets the awaitscope profiler see who spawned an async task.
//!
//! Replace `tokio::spawn` by [`spawn`], and the task's CPU time stands under the functions that
//! led to the spawn. Nothing else is needed: no set-up call and no compiler flag.
//!
//! ```
//! async fn price(item: u32) -> u32 {
//!     item * 2
//! }
//!
//! # #[cfg(not(feature = "tokio"))] fn main() {}
//! # #[cfg(feature = "tokio")]
//! #[tokio::main]
//! async fn main() {
//!     let task = awaitscope_sdk::spawn(price(21));
//!     assert_eq!(task.await.unwrap(), 42);
//! }
//! ```
//!
//! [`frame`] names the functions in which a task waits.
//! [`traced`] does the same for any other executor, and [`executor`] serves runtimes that resume
//! chains of continuations. Off Linux on x86_64 and aarch64, and wherever the ring cannot be made,
//! tasks run as usual and nothing is recorded.

#[cfg(feature = "c")]
mod c;
mod context;
mod dispatch;
pub mod executor;
#[doc(hidden)]
pub mod framed;
mod intern;
mod lease;
mod origin;
mod sync_point;
#[cfg(feature = "tokio")]
mod task;
mod thread;
mod traced;
mod waits;

#[cfg_attr(
    all(
        target_os = "linux",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(awaitscope_portable)
    ),
    path = "linux/mod.rs"
)]
#[cfg_attr(
    not(all(
        target_os = "linux",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(awaitscope_portable)
    )),
    path = "portable.rs"
)]
mod platform;

/// Names an `async fn` in the stacks of waiting time and in `awaitscope tasks`, with the line of its
/// await and what that waits on. Without it, a wait stands under its task and that task's spawners.
///
/// ```
/// #[awaitscope_sdk::frame]
/// async fn price(item: u32) -> Result<u32, std::num::ParseIntError> {
///     tokio::task::yield_now().await;
///     Ok(item * "2".parse::<u32>()?)
/// }
///
/// # #[tokio::main]
/// # async fn main() {
/// assert_eq!(price(21).await, Ok(42));
/// # }
/// ```
///
/// It also takes a function that returns an async block, and so the methods of an `#[async_trait]`.
///
/// ```compile_fail
/// #[awaitscope_sdk::frame]
/// fn not_async() {}
/// ```
pub use awaitscope_macros::frame;
#[cfg(feature = "tokio")]
pub use task::{spawn, spawn_blocking};
pub use traced::{Traced, traced};
