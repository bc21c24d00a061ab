//! A JIT's label to the name that the programmer wrote. All tiers of a function get one name.

use super::JitFrame;
use crate::FunctionName;
use crate::demangle::is_mangled;

/// Longer labels are cut.
pub const MAX_NAME_BYTES: usize = 4096;

const V8_KINDS: [&str; 6] = [
    "JS",
    "LazyCompile",
    "Function",
    "InterpretedFunction",
    "Script",
    "Eval",
];
const V8_TIERS: [char; 5] = ['~', '^', '+', '*', '\''];
/// How the name of a script starts.
const V8_SCRIPTS: [&str; 5] = [" /", " file:", " node:", " http:", " https:"];

pub fn parse(label: &str) -> JitFrame {
    let known = [v8, python, dotnet, jvm].iter().find_map(|it| it(label));
    known.unwrap_or_else(|| match label {
        "" => frame("(anonymous)"),
        _ if is_mangled(label) => frame(&FunctionName::demangle(label).text),
        _ => frame(label),
    })
}

pub fn is_of_v8(label: &str) -> bool {
    (label.split_once(':')).is_some_and(|(kind, _)| V8_KINDS.contains(&kind))
}

fn frame(name: &str) -> JitFrame {
    JitFrame {
        name: name.into(),
        file: None,
        line: None,
    }
}

/// `JS:*name /path/app.js:10:5`. The name and the path can both have spaces.
fn v8(label: &str) -> Option<JitFrame> {
    let (_, rest) = label.split_once(':').filter(|_| is_of_v8(label))?;
    let rest = rest.trim_start_matches(V8_TIERS);
    let space = V8_SCRIPTS.iter().filter_map(|start| rest.find(start)).min();
    let has_line = || split_number(rest).is_some();
    let Some(space) = space.or_else(|| rest.rfind(' ').filter(|_| has_line())) else {
        let name = without_wasm_tier(rest);
        return (!name.is_empty()).then(|| frame(name));
    };
    let (name, place) = (&rest[..space], &rest[space + 1..]);
    // The column is there or not.
    let (file, line) = match split_number(place) {
        Some((rest, last)) => split_number(rest).unwrap_or((rest, last)),
        None => (place, 1),
    };
    let file = file.strip_prefix("file://").unwrap_or(file);
    let name = match name {
        "" => format!("(anonymous {}:{line})", file.rsplit('/').next()?),
        name => name.into(),
    };
    Some(JitFrame {
        file: (!file.is_empty()).then(|| file.into()),
        line: Some(line),
        ..frame(&name)
    })
}

fn split_number(text: &str) -> Option<(&str, u32)> {
    let (rest, number) = text.rsplit_once(':')?;
    Some((rest, number.parse().ok()?))
}

/// `name-12-liftoff`, where the number is the function's in its module.
fn without_wasm_tier(label: &str) -> &str {
    let tiers = ["-liftoff", "-turbofan"];
    let numbered = tiers.iter().find_map(|tier| label.strip_suffix(tier));
    let name = numbered.and_then(|it| it.rsplit_once('-'));
    name.map_or(label, |(name, _)| name)
}

/// `py::Cart.total:/path/app.py`
fn python(label: &str) -> Option<JitFrame> {
    let (name, file) = label.strip_prefix("py::")?.split_once(':')?;
    Some(JitFrame {
        file: Some(file.into()),
        ..frame(name)
    })
}

/// `instance int32 [Shop] Shop.Cart::Total(int32)[OptimizedTier1]`
fn dotnet(label: &str) -> Option<JitFrame> {
    let (before, after) = label.split_once("::")?;
    let (_, class) = before.rsplit_once("] ")?;
    let (method, _) = after.split_once('(')?;
    Some(frame(&format!("{class}.{method}")))
}

/// `int shop.Cart.total(int, java.lang.String)`, or from an agent `Lshop/Cart;::total`.
fn jvm(label: &str) -> Option<JitFrame> {
    if let Some((class, method)) = label.strip_prefix('L').and_then(|it| it.split_once(";::")) {
        return Some(frame(&format!("{}.{method}", class.replace('/', "."))));
    }
    let (head, _) = label.strip_suffix(')')?.split_once('(')?;
    let (result, name) = head.split_once(' ')?;
    let (class, method) = name.rsplit_once('.')?;
    // The class of a lambda ends in an address.
    let class = class.split_once("/0x").map_or(class, |(class, _)| class);
    let is_java = !result.contains(':') && !name.contains(' ');
    is_java.then(|| frame(&format!("{class}.{method}")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn labels_read_as_the_programmer_wrote_them() {
        for (label, expected) in [
            ("JS:*hot /a/app.js:10:5", "hot|/a/app.js|10"),
            ("LazyCompile:~hot /a/app.js:10", "hot|/a/app.js|10"),
            ("JS:^get size /my app/б.js:3:16", "get size|/my app/б.js|3"),
            ("JS:+'hot file:///a/app.mjs:7:1", "hot|/a/app.mjs|7"),
            (
                "JS:~run node:internal/main:52:36",
                "run|node:internal/main|52",
            ),
            ("JS:~ /a/app.js:4:72", "(anonymous app.js:4)|/a/app.js|4"),
            ("JS:*hot [eval]:1:13", "hot|[eval]|1"),
            ("JS:*hot :1:13", "hot||1"),
            ("JS:crc-32-7-turbofan", "crc-32||"),
            ("Builtin:ArrayMap", "Builtin:ArrayMap||"),
            ("RegExp:a b.c(d)", "RegExp:a b.c(d)||"),
            ("py::Cart.total:/a/app.py", "Cart.total|/a/app.py|"),
            ("int shop.Cart.total(int, a.B[])", "shop.Cart.total||"),
            ("int[] shop.Cart.ids()", "shop.Cart.ids||"),
            ("void a.B$$Lambda$1/0x00007f.run()", "a.B$$Lambda$1.run||"),
            ("Lshop/Cart;::total", "shop.Cart.total||"),
            ("StubRoutines (1)", "StubRoutines (1)||"),
            (
                "instance int32 [Shop] Shop.Cart::Total(int32)[QuickJitted]",
                "Shop.Cart.Total||",
            ),
            ("_ZN4shop5totalEi", "shop::total||"),
            ("JS:", "JS:||"),
        ] {
            let frame = super::parse(label);
            let line = frame.line.map(|line| line.to_string()).unwrap_or_default();
            let found = format!("{}|{}|{line}", frame.name, frame.file.unwrap_or_default());
            assert_eq!(found, expected, "{label}");
        }
    }
}
