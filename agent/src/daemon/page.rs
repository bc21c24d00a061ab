//! The page at `/`. It is served without a token, so it holds no data.

pub fn html() -> String {
    "<!doctype html><title>awaitscope</title><a href=\"api/v1/profile?format=html\">The last minute</a>\n".into()
}
