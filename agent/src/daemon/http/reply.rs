//! Answers, and the ways in which a request fails.

use std::fmt::Display;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};
use serde::Serialize;

pub type Reply = Response<Full<Bytes>>;

pub const TEXT: &str = "text/plain; charset=utf-8";
pub const JSON: &str = "application/json";

/// No other site may frame, embed or keep an answer.
const ALWAYS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub fn with_body(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    for (name, value) in ALWAYS.into_iter().chain([("content-type", content_type)]) {
        reply
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    reply
}

pub fn json(value: &impl Serialize) -> Reply {
    with_body(
        JSON,
        serde_json::to_string(value).expect("all its keys are text") + "\n",
    )
}

#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    /// Set if a guard or a limit has turned the request away: the reason that it is counted under.
    pub refusal: Option<&'static str>,
    message: String,
}

impl Failure {
    /// `message` has the cause and the remedy.
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        let message = message.to_string();
        Self {
            status,
            refusal: None,
            message,
        }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn refusal(status: StatusCode, reason: &'static str, message: impl Display) -> Self {
        let refusal = Some(reason);
        Self {
            refusal,
            ..Self::new(status, message)
        }
    }

    pub fn reply(self, path: &str) -> Reply {
        let mut reply = match path.starts_with("/api/") {
            true => json(&serde_json::json!({ "error": self.message })),
            false => with_body(TEXT, self.message + "\n"),
        };
        *reply.status_mut() = self.status;
        let mut add = |name, value| {
            reply
                .headers_mut()
                .insert(name, HeaderValue::from_static(value))
        };
        if path.starts_with("/debug/pprof") {
            // With it, `go tool pprof` shows the message.
            add(header::HeaderName::from_static("x-go-pprof"), "1");
        }
        match self.status {
            StatusCode::UNAUTHORIZED => {
                add(header::WWW_AUTHENTICATE, "Bearer realm=\"awaitscope\"")
            }
            StatusCode::METHOD_NOT_ALLOWED => add(header::ALLOW, "GET, HEAD"),
            StatusCode::TOO_MANY_REQUESTS => add(header::RETRY_AFTER, "1"),
            _ => None,
        };
        reply
    }
}
