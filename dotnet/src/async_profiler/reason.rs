//! Why a sample has no async callers.

use awaitscope_stitch::Loss;

/// Why a sample that ran in an async method has no async callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    /// Its method had suspended before the records began, or its thread's records begin after it.
    NotRecorded,
    /// The runtime still held its thread's records when the wait for them ended.
    RecordsLate,
    /// Records were dropped or malformed, and its thread has not started afresh since.
    RecordsLost,
    /// The dispatchers on its stack are not those of the records.
    DepthMismatch,
    /// The sampled wrapper, box or method is not one that the chain can have reached.
    FrameMismatch,
    /// It fits more than one frame of the chain.
    Ambiguous,
    /// Too many samples or records were waiting.
    Overflow,
}

impl Reason {
    /// The name under which it is counted.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotRecorded => "not_recorded",
            Self::RecordsLate => "records_late",
            Self::RecordsLost => "records_lost",
            Self::DepthMismatch => "depth_mismatch",
            Self::FrameMismatch => "frame_mismatch",
            Self::Ambiguous => "ambiguous",
            Self::Overflow => "overflow",
        }
    }

    /// The nearest of the stitcher's reasons.
    pub(super) fn loss(self) -> Loss {
        match self {
            Self::NotRecorded | Self::RecordsLate | Self::RecordsLost | Self::Overflow => {
                Loss::NoRecords
            }
            Self::DepthMismatch => Loss::DepthMismatch,
            Self::FrameMismatch | Self::Ambiguous => Loss::SlotMismatch,
        }
    }
}
