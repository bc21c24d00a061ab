//! The symbolizer beside its peers: on the example service, and on debug files of 100 MB and 1 GB.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use awaitscope_tests::{agent, eventually, output, program};

use crate::runs::Runs;

const ADDRESSES: u64 = 10_000;
const ROUNDS: usize = 3;
/// What `bench/symbolize` calls each.
const LIBRARIES: [(&str, Option<&str>); 5] = [
    ("awaitscope", Some("awaitscope")),
    (
        "the same, in the agent's bounds",
        Some("awaitscope-bounded"),
    ),
    ("blazesym", Some("blazesym")),
    ("addr2line", Some("addr2line")),
    ("llvm-symbolizer", None),
];
/// The others would take a minute more.
const ON_THE_LARGEST: usize = 3;

#[derive(Default)]
struct Row {
    cold: Runs,
    warm: Runs,
    megabytes: Runs,
    frames: usize,
}

pub fn measure() {
    let folder = tempfile::tempdir().unwrap();
    let [tenth, whole] = large_files(folder.path());
    println!(
        "{ADDRESSES} addresses; CPU time, as median and range of {ROUNDS} interleaved runs\n\n\
         | file | symbolizer | cold, ms | warm, ms | peak memory, MB | frames |\n|---|---|---|---|---|---|"
    );
    for (name, file, count) in [
        ("the example service", program("shop"), LIBRARIES.len()),
        ("copies of std", tenth, LIBRARIES.len()),
        ("copies of std", whole, ON_THE_LARGEST),
    ] {
        let (addresses, mut rows) = (addresses(&file), LIBRARIES.map(|_| Row::default()));
        for _ in 0..ROUNDS {
            for ((_, library), row) in LIBRARIES[..count].iter().zip(&mut rows) {
                row.add(command(*library, &file), &addresses, folder.path());
            }
        }
        let mut name = format!("{name}, {} MB", file.metadata().unwrap().len() / 1_000_000);
        for ((library, _), row) in LIBRARIES[..count].iter().zip(rows) {
            println!(
                "| {} | {library} | {} | {} | {:.0} | {} |",
                std::mem::take(&mut name),
                row.cold.show(0),
                row.warm.show(0),
                row.megabytes.median(),
                row.frames
            );
        }
    }
    println!();
}

impl Row {
    /// Asks a new process for all `addresses`, and then once more.
    fn add(&mut self, mut command: Command, addresses: &str, folder: &Path) {
        let answers = folder.join("answers");
        command.stdout(File::create(&answers).unwrap());
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let [cold, both] = [(); 2].map(|()| milliseconds_after(&mut child, addresses));
        self.cold.add(cold);
        self.warm.add(both - cold);
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace();
        self.megabytes.add(first_number(peak) * 1024.0 / 1e6);
        assert!(child.wait().unwrap().success(), "{command:?}");
        // A frame has two lines, and each answer ends in an empty one.
        let lines = BufReader::new(File::open(answers).unwrap()).split(b'\n');
        self.frames = (lines.count() - 2 * ADDRESSES as usize) / 4;
    }
}

/// All the CPU time of `child`, once it has answered `addresses` and waits for more.
fn milliseconds_after(child: &mut Child, addresses: &str) -> f64 {
    let mut input = child.stdin.as_ref().unwrap();
    input.write_all(addresses.as_bytes()).unwrap();
    let read = |name| fs::read_to_string(format!("/proc/{}/{name}", child.id())).unwrap();
    eventually("the answers", || {
        (rustix::io::ioctl_fionread(input) == Ok(0) && read("stat").contains(") S ")).then_some(())
    });
    first_number(read("schedstat").split(' ')) / 1e6
}

fn first_number<'a>(mut words: impl Iterator<Item = &'a str>) -> f64 {
    words.next().unwrap().parse().unwrap()
}

fn command(library: Option<&str>, file: &Path) -> Command {
    let (program, arguments) = match library {
        Some(library) => (agent().with_file_name("symbolize"), vec![library]),
        None => (
            "llvm-symbolizer-19".into(),
            vec!["--no-demangle", "--no-debuginfod", "--obj"],
        ),
    };
    let mut command = Command::new(program);
    command.args(arguments).arg(file);
    command
}

/// Spread evenly over the code, and in no order, as samples come. One on each line.
fn addresses(file: &Path) -> String {
    const STRIDE: u64 = 6_173;
    let sections = output(Command::new("readelf").arg("-SW").arg(file));
    let words = sections.split_once(" .text ").unwrap().1.split_whitespace();
    let numbers = Vec::from_iter(words.skip(1).take(3).map(|it| u64::from_str_radix(it, 16)));
    let [Ok(start), _, Ok(size)] = numbers[..] else {
        panic!("{sections}");
    };
    let address = |number| start + number * STRIDE % ADDRESSES * size / ADDRESSES;
    String::from_iter((0..ADDRESSES).map(|number| format!("{:#x}\n", address(number))))
}

/// The toolchain's own object of the standard library, linked until it has 100 MB and 1 GB.
fn large_files(folder: &Path) -> [PathBuf; 2] {
    let run = |script: &str| output(Command::new("sh").args(["-ec", script]).current_dir(folder));
    run(r#"ar x "$(rustc --print target-libdir)"/libstd-*.rlib; cat std-*.o > one.o"#);
    let link = |copies: u64| {
        let (flags, objects) = ("-e 0 -z muldefs", "one.o ".repeat(copies as usize));
        run(&format!(
            "ld.lld-19 {flags} --unresolved-symbols=ignore-all -o {copies} {objects}"
        ));
        folder.join(copies.to_string())
    };
    let [one, two] = [1, 2].map(|copies| link(copies).metadata().unwrap().len());
    let copies = 100_000_000u64.div_ceil(two - one);
    [copies, 10 * copies].map(link)
}
