//! Joins native stack samples with async records into logical stacks. No I/O and no clock.
//!
//! [`ThreadState`] follows one thread's records. [`join`] puts a sample under its async callers,
//! by address. [`present`] turns those addresses into the frames that a person should see.
//!
//! ```
//! use awaitscope_protocol::{Callstack, ChainId, Frame, Geometry, HeapRing, Record, Resume, TrampolineTable};
//! use awaitscope_stitch::{Evidence, Physical, Step, ThreadState, join};
//!
//! let trampolines = TrampolineTable::new(std::array::from_fn(|slot| {
//!     let start = 0x1000 + 16 * slot as u64;
//!     start..start + 16
//! }));
//! let [price, total, checkout] = [0xa, 0xb, 0xc].map(|address| Frame { address, state: 0 });
//!
//! let mut thread = ThreadState::default();
//! thread.apply(&Record::Reset);
//! thread.apply(&Record::ResumeCallstack(Resume {
//!     depth: 0,
//!     origin: ChainId::NONE,
//!     slot: 0,
//!     cut: false,
//!     callstack: Callstack::new(&[price, total, checkout]),
//! }));
//!
//! // Trampoline 1 is on the stack, so `price` is done and `total` runs.
//! let sample = Physical { frames: &[0xb2, 0x1018, 0x9000], whole: true, guessed: false };
//! let memory = HeapRing::new(Geometry::SMALL);
//! let stack = join(sample, &trampolines, Evidence::Records(&thread), memory.ring().chains());
//! assert_eq!(stack.steps, [Step::Waiting(0xc), Step::Resumed(0xb), Step::Call(0xb2)]);
//! ```

mod cause;
mod join;
mod present;
mod role;
mod stack;
mod thread;
mod waits;

pub use cause::Cause;
pub use join::{Evidence, Physical, Snapshot, join};
pub use present::{Marker, Names, Shown, present, present_blocked, present_physical};
pub use role::Role;
pub use stack::{Context, LogicalStack, Loss, Step};
pub use thread::ThreadState;
pub use waits::{Leaf, OpenTask, Polls, Slots, WaitStack, Waits, open_tasks};

/// For keys that an app chooses. With a hasher that it can foresee, it could make them all collide.
pub type SeededMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
/// As [`SeededMap`].
pub type SeededSet<K> = std::collections::HashSet<K, foldhash::fast::RandomState>;
