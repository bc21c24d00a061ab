//! Which code is the app's own, by where it lies. The profile's flag goes by names, so it takes
//! every crate for the app's and every C function for a library's.

use rustc_hash::FxHashSet;

use crate::profile::{Frame, Kind};

const DEPENDENCY_FOLDERS: [&str; 7] = [
    "/.cargo/registry/",
    "/.cargo/git/",
    "/cargo/registry/",
    "/usr/include/",
    "/node_modules/",
    "/site-packages/",
    "/dist-packages/",
];
const TOOLCHAINS: [&str; 4] = ["/rustc/", "/rust/deps/", "/usr/lib/", "node:"];
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/lib", "/lib"];
const SDK_CRATES: [&str; 2] = ["awaitscope_sdk::", "awaitscope_protocol::"];
const FRAMEWORKS: [&str; 5] = ["System.", "Microsoft.", "java.", "jdk.", "sun."];

/// The names of the functions that have a line of the app's. Their other lines may be a library's macros.
pub struct Ownership<'a>(FxHashSet<&'a str>);

impl<'a> Ownership<'a> {
    pub fn of(frames: impl Iterator<Item = &'a Frame>) -> Self {
        let own = frames.filter(|frame| frame.file.as_deref().is_some_and(|it| !is_foreign(it)));
        Self(own.map(|frame| &*frame.name).collect())
    }

    /// `None` if only its name can tell.
    pub fn is_library(&self, frame: &Frame) -> Option<bool> {
        let module = frame.module.as_deref().unwrap_or_default();
        if (starts_with_any(module, &SYSTEM_FOLDERS) && module.contains(".so"))
            || starts_with_any(frame.name.trim_start_matches('<'), &SDK_CRATES)
            || (frame.kind == Kind::Managed && starts_with_any(&frame.name, &FRAMEWORKS))
        {
            Some(true)
        } else if frame.file.is_some() {
            Some(!self.0.contains(&*frame.name))
        } else {
            (frame.kind == Kind::Native && !frame.name.contains("::"))
                .then(|| module.contains(".so"))
        }
    }
}

fn is_foreign(file: &str) -> bool {
    starts_with_any(file, &TOOLCHAINS) || DEPENDENCY_FOLDERS.iter().any(|it| file.contains(it))
}

fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_place_of_code_tells_whose_it_is() {
        let select = "/home/a/.cargo/registry/src/tokio/select.rs";
        let cases = [
            ("shop::pay", "/srv/shop", "/home/a/shop.rs", Some(false)),
            ("shop::pay", "/srv/shop", select, Some(false)),
            ("axum::serve", "/srv/shop", select, Some(true)),
            ("axum::route", "/srv/shop", "", None),
            ("main", "/srv/shop", "", Some(false)),
            ("write", "/usr/lib/libc.so.6", "io/write.c", Some(true)),
        ];
        let frames = cases.map(|(name, module, file, _)| Frame {
            module: Some(module.into()),
            file: (!file.is_empty()).then(|| file.into()),
            ..Frame::bare(name, Kind::Native)
        });
        let ownership = Ownership::of(frames.iter());
        let found = frames.each_ref().map(|frame| ownership.is_library(frame));
        assert_eq!(found, cases.map(|(.., is_library)| is_library));
    }
}
