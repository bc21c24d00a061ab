//! Names for Rust that was built with `debug = "line-tables-only"`. Its DWARF gives an inlined
//! function no path, and an `async fn` or a closure no name at all, so the source file must serve.

use crate::{SourceFrame, demangle};

/// Gives an inlined `frame` a path, if it is of that kind.
pub(crate) fn qualify(frame: &mut SourceFrame) {
    let name = (frame.symbol.as_deref()).filter(|name| !demangle::is_mangled(name));
    let Some((name, module)) =
        name.and_then(|name| Some((name, module_of(frame.file.as_deref()?)?)))
    else {
        return;
    };
    let name = name.split('<').next().unwrap_or(name);
    let qualified = match (name.starts_with('{'), frame.line) {
        (false, _) => format!("{module}::{name}"),
        (true, Some(line)) => format!("{module}::line#{line}"),
        (true, None) => module,
    };
    frame.symbol = Some(qualified.into());
}

/// By cargo's conventions: `…/tokio-1.2.3/src/runtime/task/mod.rs` is `tokio::runtime::task`.
fn module_of(file: &str) -> Option<String> {
    let (package, inside) = file.strip_suffix(".rs")?.rsplit_once("/src/")?;
    let folder = package.rsplit('/').next()?;
    let is_version =
        |part: &&str| part.starts_with(|c: char| c.is_ascii_digit()) && part.contains('.');
    let words: Vec<_> = folder
        .split('-')
        .take_while(|part| !is_version(part))
        .collect();
    let (mut path, inside) = match inside.strip_prefix("bin/") {
        Some(program) => (Vec::new(), program),
        None => (vec![words.join("_")], inside),
    };
    let modules = inside
        .split('/')
        .filter(|part| !["lib", "main", "mod"].contains(part));
    path.extend(modules.map(|module| module.replace('-', "_")));
    Some(path.join("::"))
}

#[cfg(test)]
mod tests {
    use crate::SourceFrame;

    #[test]
    fn bare_names_get_the_path_of_their_file() {
        for (name, file, expected) in [
            (
                "poll<a::B>",
                "/r/tokio-1.2.3/src/runtime/task/mod.rs",
                "tokio::runtime::task::poll",
            ),
            (
                "here",
                "/r/awaitscope-sdk-0.1.0-rc.1/src/lib.rs",
                "awaitscope_sdk::here",
            ),
            ("{async_fn#0}", "/app/src/bin/my-shop.rs", "my_shop::line#7"),
            ("_ZN1a1bE", "/app/src/lib.rs", "_ZN1a1bE"),
            ("deflate", "/zlib/src/deflate.c", "deflate"),
        ] {
            let mut frame = SourceFrame {
                symbol: Some(name.into()),
                file: Some(file.into()),
                line: Some(7),
            };
            super::qualify(&mut frame);
            assert_eq!(frame.symbol.as_deref(), Some(expected));
        }
    }
}
