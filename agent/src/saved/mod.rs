//! `.awaitscope` files. They hold named stacks, so they open anywhere without the binaries.

pub mod container;
mod decode;
mod encode;
mod messages;
mod stream;

pub use self::decode::Saved;
pub use self::encode::{Encoder, write};
pub use self::stream::Stream;
