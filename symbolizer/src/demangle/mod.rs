//! Symbols to the names that a programmer wrote.

mod cpp;
mod watchdog;

/// What compilers append to the parts and copies that they make of a function.
const CLONE_SUFFIXES: [&str; 7] = [
    ".cold",
    ".part.",
    ".isra.",
    ".constprop.",
    ".lto_priv.",
    ".llvm.",
    ".localalias",
];

/// What GCC and Clang append to the parts of a C++ coroutine, and how many closures deep each is.
const COROUTINE_PARTS: [(&str, u8); 5] = [
    (".actor", 1),
    (".resume", 1),
    (".destroy", 0),
    (".cleanup", 0),
    (".__await_suspend_wrapper_", 2),
];

const PLT: &str = "@plt";

/// A function's name, without hash, signature, Rust's generic arguments or closure markers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FunctionName {
    /// The name. A closure or an async block has that of the function which holds it.
    pub text: String,
    /// How many closures deep in that function the code is. The body of an `async fn` or a
    /// coroutine counts as one.
    pub closures: u8,
}

impl FunctionName {
    /// From what Rust's `type_name` gives for a function, a future or any other type.
    pub fn of_type(name: &str) -> Self {
        simplify_rust(name)
    }

    /// Demangles Rust, in both schemes, and C++. Both Rust schemes give the same name.
    pub fn demangle(symbol: &str) -> Self {
        if let Some(callee) = symbol.strip_suffix(PLT).filter(|it| !it.ends_with(PLT)) {
            let mut name = Self::demangle(callee);
            name.text.push_str(PLT);
            return name;
        }
        if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
            return simplify_rust(&format!("{rust:#}"));
        }
        let clone_suffix = CLONE_SUFFIXES
            .iter()
            .filter_map(|suffix| symbol.find(suffix));
        let end = clone_suffix
            .chain(symbol.find('@'))
            .filter(|&end| end > 0)
            .min();
        let symbol = &symbol[..end.unwrap_or(symbol.len())];
        let coroutine = coroutine_of(symbol);
        let symbol = coroutine.map_or(symbol, |(function, _)| function);
        Self {
            text: cpp::demangle(symbol).unwrap_or_else(|| symbol.to_owned()),
            closures: coroutine.map_or(0, |(_, closures)| closures),
        }
    }
}

pub(crate) fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// The symbol of the coroutine that `symbol` is a part of, and how many closures deep that part is.
fn coroutine_of(symbol: &str) -> Option<(&str, u8)> {
    let (function, closures) = (COROUTINE_PARTS.iter())
        .find_map(|&(suffix, closures)| Some((symbol.split_once(suffix)?.0, closures)))
        .filter(|_| symbol.starts_with("_Z"))?;
    // GCC's parts lose the template arguments. But they take a pointer to a type that is named
    // after the coroutine's whole symbol, and such a name follows its length.
    let in_frame_type = function.strip_suffix(".Frame").and_then(|before| {
        let mut starts = before.rmatch_indices("_Z").map(|(start, _)| start);
        let has_length = |&at: &usize| before[..at].ends_with(&(function.len() - at).to_string());
        starts.find(has_length).map(|start| &before[start..])
    });
    Some((in_frame_type.unwrap_or(function), closures))
}

fn simplify_rust(name: &str) -> FunctionName {
    let (mut text, mut closures, mut rest) = (String::new(), 0u8, name);
    while let Some(next) = rest.chars().next() {
        let after_name = text.ends_with(|last: char| last.is_alphanumeric() || last == '_');
        let arguments =
            next == '<' && after_name || rest.starts_with("::<") && !rest.starts_with("::<impl ");
        if arguments {
            rest = after_group(rest, '<', '>');
        } else if rest.starts_with("::{") || rest.starts_with("{{") {
            let after = after_group(rest, '{', '}');
            closures = closures
                .saturating_add(rest[..rest.len() - after.len()].contains("closure").into());
            rest = after;
        } else {
            text.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    // The new scheme writes `Type::method` as `<Type>::method`.
    if let Some((owner, method)) = text
        .strip_prefix('<')
        .and_then(|inner| inner.split_once(">::"))
        && owner.contains("::")
        && owner
            .chars()
            .all(|c| c.is_alphanumeric() || c == '_' || c == ':')
    {
        text = format!("{owner}::{method}");
    }
    FunctionName { text, closures }
}

/// What follows the first bracketed group of `text`.
fn after_group(text: &str, open: char, close: char) -> &str {
    let (mut depth, mut previous) = (0, ' ');
    for (index, next) in text.char_indices() {
        // The old scheme spells the arrow of a function type `.>`.
        let arrow = next == '>' && matches!(previous, '-' | '.');
        depth += i32::from(next == open) - i32::from(next == close && !arrow);
        if next == close && depth == 0 {
            return &text[index + 1..];
        }
        previous = next;
    }
    ""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rust_names_lose_what_the_programmer_did_not_write() {
        for (name, text, closures) in [
            ("shop::checkout::{{closure}}", "shop::checkout", 1),
            (
                "shop::checkout::<u8>::{closure#0}::{closure#1}",
                "shop::checkout",
                2,
            ),
            ("tokio::Harness<T,S>::poll", "tokio::Harness::poll", 0),
            (
                "<tokio::Harness<shop::a::{closure#0}, fn(u8) -> u8>>::poll",
                "tokio::Harness::poll",
                0,
            ),
            (
                "<a::Pin<P> as b::Future>::poll",
                "<a::Pin as b::Future>::poll",
                0,
            ),
            (
                "core::ptr::drop_in_place<a::B<fn() .> u8>>",
                "core::ptr::drop_in_place",
                0,
            ),
            (
                "core::slice::<impl [T]>::sort",
                "core::slice::<impl [T]>::sort",
                0,
            ),
            ("<[u8]>::sort", "<[u8]>::sort", 0),
            (
                "a::FnOnce::call_once{{vtable.shim}}",
                "a::FnOnce::call_once",
                0,
            ),
            (
                "<a::f::{closure#0} as b::FnOnce<()>>::call::{shim:vtable#0}",
                "<a::f as b::FnOnce>::call",
                1,
            ),
            ("größe::<unclosed", "größe", 0),
        ] {
            assert_eq!(
                simplify_rust(name),
                FunctionName {
                    text: text.into(),
                    closures
                }
            );
        }
    }

    #[test]
    fn the_parts_of_a_coroutine_have_its_name() {
        for (symbol, text, closures) in [
            ("_Z4statPZL4statvE15_ZL4statv.Frame.actor", "stat", 1),
            ("_Z4statPZL4statvE15_ZL4statv.Frame.actor.cold", "stat", 1),
            ("_Z4statPZL4statvE15_ZL4statv.Frame.destroy", "stat", 0),
            ("_Z1tPZ1tIdEvvE15_Z1tIdEvv.Frame.actor", "t<double>", 1),
            ("_ZNK4Cart5totalEi.resume", "Cart::total", 1),
            ("_ZNK4Cart5totalEi.cleanup", "Cart::total", 0),
            ("_Z1fv.__await_suspend_wrapper__await", "f", 2),
            ("runtime.resume", "runtime.resume", 0),
        ] {
            let text = text.into();
            assert_eq!(
                FunctionName::demangle(symbol),
                FunctionName { text, closures }
            );
        }
    }

    #[test]
    fn symbols_of_each_language_are_demangled() {
        for (symbol, text) in [
            ("_ZN4shop8checkout17h0123456789abcdefE", "shop::checkout"),
            (
                "_ZN4shop8checkout17h0123456789abcdefE.llvm.123",
                "shop::checkout",
            ),
            ("_RNvCs1234_4shop8checkout", "shop::checkout"),
            ("_ZNK4shop4Cart5totalEid", "shop::Cart::total"),
            ("_Z5priceIiET_S0_.isra.0.cold", "price<int>"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_ZNK4shop4Cart5totalEid@plt", "shop::Cart::total@plt"),
            ("deflate.part.0", "deflate"),
            ("f", "f"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(FunctionName::demangle(symbol).text, text);
        }
    }
}
