//! What differs between the kinds of store.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::counters::Loss;
use super::window::Window;

pub trait Protocol: Sync {
    /// Its table in the settings, its folder in the spool, and its label in the metrics.
    fn name(&self) -> &'static str;

    /// Added to the URL of the settings.
    fn path(&self) -> &'static str;

    fn headers(&self) -> &'static [(&'static str, &'static str)];

    fn encode(&self, window: &Window, host: &str) -> Vec<Part>;

    /// Whether a request that failed with `status` may be sent again.
    fn retries(&self, status: u16) -> bool;

    /// What the store says of the request that had `parts`.
    fn read(&self, is_success: bool, body: &[u8], parts: &[Part]) -> Reply;
}

/// The least that a store takes or refuses. Several make a request, one after the other.
#[derive(Default)]
pub struct Part {
    pub bytes: Vec<u8>,
    /// What an error calls it, if it can.
    pub id: String,
    pub profiles: usize,
    pub samples: u64,
}

#[derive(Default)]
pub struct Reply {
    pub message: String,
    /// Set if a status of success does not hold for all of it.
    pub loss: Option<Loss>,
    /// The indices of the parts that were stored although the request failed.
    pub stored: Vec<usize>,
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut zipped = GzEncoder::new(Vec::new(), Compression::new(3));
    let done = zipped.write_all(bytes).and_then(|()| zipped.finish());
    done.expect("memory can be written")
}

/// Zeros if the system has no randomness, which only costs the jitter.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    let _ = ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes);
    bytes
}
