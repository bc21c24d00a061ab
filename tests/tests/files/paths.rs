//! Odd characters in the paths of programs, libraries, debug files and sources.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use awaitscope_tests::{Record, Stack, Target};

use crate::workshop::Workshop;

/// A name, and how `.folded` and `.svg` files show it.
const NAMES: [(&[u8], &str); 4] = [
    (b"my <app> & 12", "my <app> & 12"),
    ("магазин 商店".as_bytes(), "магазин 商店"),
    (b"latin\xe9;\xff", "latin\u{fffd},\u{fffd}"),
    (b"two\nlines", "two\u{fffd}lines"),
];

/// In the folder `$1`, all with `$1` as their name: the program `app$2`, its library `lib$2`, and a
/// program without debug info.
const BUILD: &str = r#"
mkdir "$1"; cp named.c "$1/$1.c"; cp burn.h "$1"; cd "$1"
compile="cc -O2 -g -fno-optimize-sibling-calls"
$compile "$1.c" -DCASE=lib$2 -shared -fPIC -o "$1.so"
$compile "$1.c" -DCASE=app$2 -DTHEN=lib$2_outer -gsplit-dwarf -Wl,--no-as-needed "$PWD/$1.so" -o "$1"
strip -o "$1.bare" "$1"; objcopy --remove-section .note.gnu.build-id "$1.bare"
for file in "$1" "$1.so"; do
    objcopy --only-keep-debug "$file" "$file.debug"
    objcopy --strip-all --add-gnu-debuglink="$file.debug" "$file"
done"#;

const SVG_TITLES: &str = r#"PYTHONUTF8=1 /usr/bin/python3 -c '
import xml.etree.ElementTree as xml
for title in xml.parse("a.svg").findall(".//{*}title"): print(title.text)'"#;

#[test]
fn names_and_lines_reach_all_formats() {
    let workshop = Workshop::new("");
    let (mut attached, mut commands) = (Vec::new(), Vec::new());
    for (number, (name, _)) in NAMES.iter().enumerate() {
        let name = OsStr::from_bytes(name);
        let mut build = Command::new("sh");
        build
            .args(["-ec", BUILD, "sh"])
            .arg(name)
            .arg(number.to_string());
        assert!(
            build
                .current_dir(workshop.path(""))
                .status()
                .unwrap()
                .success()
        );
        // The paths of a running process come from /proc, and those of a command from the kernel's notices.
        let program = workshop.path(name).join(name);
        let mut target = Target::start(Command::new(&program).arg("wait"));
        target.read_line();
        attached.push(target);
        commands.push(program.with_extension("bare"));
    }
    let recorder = (attached
        .iter()
        .fold(Record::new(), |record, it| record.pid(it.id())))
    .args([
        "-o".into(),
        workshop.path("a.svg"),
        "-o".into(),
        workshop.path("a.pb.gz"),
    ])
    .args([
        "--lines",
        "--",
        "sh",
        "-ec",
        r#"for program; do "$program"; done"#,
        "sh",
    ])
    .args(commands)
    .start();
    attached.iter_mut().for_each(Target::nudge);
    let recording = recorder.finish();
    assert!(recording.status.success() && !recording.stderr.contains("warning"));

    let (graph, pprof) = (
        workshop.run(SVG_TITLES),
        workshop.run("go tool pprof -raw a.pb.gz"),
    );
    for (number, (name, shown)) in NAMES.iter().enumerate() {
        let folder = workshop.path("");
        let source = |name: &str| format!("{}{name}/{name}.c:16", folder.display());
        let exact = String::from_utf8_lossy(name);
        for function in [
            format!("app{number}_inlined"),
            format!("lib{number}_inlined"),
        ] {
            let frame = format!("{function} ({})", source(shown));
            assert!(recording.count(|stack| stack.has(&frame)) >= 30, "{frame}");
            assert!(graph.contains(&frame), "{frame}");
            assert!(
                pprof.contains(&format!("{function} {}", source(&exact))),
                "{pprof}"
            );
        }
        assert!(pprof.contains(&format!("{exact}/{exact}.so ")));
        let bare = format!("{shown}.bare+0x");
        assert!(recording.count(|stack: &Stack| stack.frames[0].starts_with(&bare)) >= 30);
        assert!(graph.contains(&bare));
    }
}
