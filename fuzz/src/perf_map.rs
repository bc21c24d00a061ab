//! Perf maps, and the labels in them. Each part of an input is written later than the one before.

use awaitscope_symbolizer::jit::{JitCode, Span, is_perf_map};

use crate::{Target, input};

/// Finds addresses that have a name.
pub const TARGET: Target = Target { check, seeds };

fn check(bytes: &[u8]) -> usize {
    is_perf_map(bytes);
    let text = String::from_utf8_lossy(bytes);
    let first_words = text.lines().filter_map(|line| line.split(' ').next());
    let starts =
        first_words.filter_map(|it| u64::from_str_radix(it.trim_start_matches("0x"), 16).ok());
    check_code(bytes, JitCode::perf_map, starts)
}

/// A file names the code near `starts` alike, whether its parts come whole or in pieces. An empty
/// part begins the file anew.
pub(crate) fn check_code(
    bytes: &[u8],
    new: impl Fn() -> JitCode,
    starts: impl Iterator<Item = u64>,
) -> usize {
    let (mut whole, mut torn) = (new(), new());
    for (part, from) in input::parts(bytes).zip((0..).step_by(20)) {
        let written = Span {
            from,
            to: from + 10,
        };
        if part.is_empty() {
            whole.restart(from);
            torn.restart(from);
            continue;
        }
        let outcome = whole.push(part, written);
        assert_eq!(
            input::pieces(part).try_for_each(|it| torn.push(it, written)),
            outcome
        );
        if outcome.is_err() {
            whole.give_up(from);
            torn.give_up(from);
            break;
        }
    }
    assert_eq!(whole.newest(), torn.newest());
    // Whether a slow C++ symbol is demangled depends on the clock.
    let (mut named, may_differ) = (0, memchr::memmem::find(bytes, b"_Z").is_some());
    for address in starts
        .take(32)
        .flat_map(|start| [start, start.wrapping_add(0x50)])
    {
        for time in [Span::at(5), Span::at(25), Span::at(u64::MAX - 1), Span::ANY] {
            let found = whole.find(address, time);
            assert!(may_differ || found == torn.find(address, time));
            named += usize::from(found.is_some());
        }
    }
    named
}

fn seeds() -> Vec<Vec<u8>> {
    let node = "1000 80 JS:*total /my app/б.js:10:5\n1080 40 LazyCompile:~ file:///a.mjs:7\n\
        10c0 20 JS:crc-32-7-turbofan\n2000 10 RegExp:a\nb\n3000 8 Builtin:ArrayMap\n";
    let java = "0x00007f00 0x00000100 int shop.Cart.total(int, a.B[])\n\
        0x00008000 0x40 void a.B$$Lambda$1/0x00007f.run()\n0x9000 0x10 Lshop/Cart;::total\n";
    let others = "1000 200 py::Cart.total:/a/app.py\n4000 30 _ZN4shop5totalEi\n\
        5000 60 instance int32 [Shop] Shop.Cart::Total(int32)[QuickJitted]\n";
    vec![
        node.into(),
        input::join(&[java, "", java]),
        input::join(&[node, &others[..30], &others[30..]]),
    ]
}
