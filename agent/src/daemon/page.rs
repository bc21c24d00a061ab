//! The page at `/`. It is served without a token, so it holds no data.

use std::sync::LazyLock;

pub fn html() -> &'static str {
    static PAGE: LazyLock<String> = LazyLock::new(crate::output::live_page);
    &PAGE
}
