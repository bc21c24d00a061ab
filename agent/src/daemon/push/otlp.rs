//! OTLP over HTTP, with the messages of `profiles/v1development`.

use prost::Message;

use super::counters::Loss;
use super::protocol::{Part, Protocol, Reply, gzip};
use super::window::{MODES, Window};
use crate::output::otlp::export;

#[derive(Message)]
struct ExportResponse {
    #[prost(message, required, tag = 1)]
    partial_success: PartialSuccess,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = 1)]
    rejected_profiles: i64,
    #[prost(string, tag = 2)]
    error_message: String,
}

/// `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(string, tag = 2)]
    message: String,
}

pub struct Otlp;

impl Protocol for Otlp {
    fn name(&self) -> &'static str {
        "otlp"
    }

    fn path(&self) -> &'static str {
        "/v1development/profiles"
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("content-type", "application/x-protobuf"),
            ("content-encoding", "gzip"),
        ]
    }

    /// One part, since its profiles share a dictionary.
    fn encode(&self, window: &Window, host: &str) -> Vec<Part> {
        let export = export(&window.profile, &window.about, &MODES, Some(host));
        vec![Part {
            bytes: gzip(&export.bytes),
            id: String::new(),
            profiles: export.profiles,
            samples: window.samples(),
        }]
    }

    /// The specification forbids it for any other.
    fn retries(&self, status: u16) -> bool {
        matches!(status, 429 | 502 | 503 | 504)
    }

    fn read(&self, is_success: bool, body: &[u8], parts: &[Part]) -> Reply {
        if !is_success {
            // A proxy answers in text.
            let text = |_| String::from_utf8_lossy(body).into();
            return Reply {
                message: Status::decode(body).map_or_else(text, |it| it.message),
                ..Reply::default()
            };
        }
        let partial = ExportResponse::decode(body)
            .unwrap_or_default()
            .partial_success;
        let sent = parts.iter().map(|it| it.profiles as i64).sum();
        Reply {
            message: partial.error_message,
            loss: match partial.rejected_profiles {
                ..=0 => None,
                some if some < sent => Some(Loss::PartlyRefused),
                _ => Some(Loss::Refused),
            },
            stored: Vec::new(),
        }
    }
}
