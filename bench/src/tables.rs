//! How soon the unwind table of a very large library is ready, and how large it is.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use awaitscope_symbolizer::Binary;
use awaitscope_symbolizer::unwind::UnwindTable;
use awaitscope_tests::{Footprint, Record, Target, output};

use crate::runs::Runs;

const ROUNDS: usize = 7;
/// Maps its argument as code, without the libraries that this needs.
const HOLDER: &str = "import mmap, os, sys
held = [mmap.mmap(os.open(it, os.O_RDONLY), 0, prot=mmap.PROT_READ | mmap.PROT_EXEC) for it in sys.argv[1:]]
print('ready', flush=True)
sys.stdin.read()";

pub fn measure() {
    let library = rustc_driver();
    let binary = Binary::map(&File::open(&library).unwrap()).unwrap();
    let rows = UnwindTable::compile(&binary).rows().len() as f64;
    let [without, with] = [None, Some(&library)].map(|library| {
        let mut python = Command::new("/usr/bin/python3");
        let mut holder = Target::start(python.args(["-c", HOLDER]).args(library));
        assert_eq!(holder.read_line(), "ready");
        holder
    });

    let mut seconds: [Runs; 3] = Default::default();
    let (mut in_pool, mut on_disk) = (0.0, 0.0);
    for _ in 0..ROUNDS {
        let cache = tempfile::tempdir().unwrap();
        let (bare_seconds, bare_bytes) = attach(&without, Path::new(""));
        for (runs, cache) in (seconds.iter_mut()).zip([Path::new(""), cache.path(), cache.path()]) {
            let (seconds, bytes) = attach(&with, cache);
            runs.add(seconds - bare_seconds);
            in_pool = bytes - bare_bytes;
        }
        let mut entries = cache.path().join("unwind").read_dir().unwrap();
        on_disk = entries.next().unwrap().unwrap().metadata().unwrap().len() as f64;
    }
    println!(
        "{}: {rows} rows; median and range of {ROUNDS} interleaved runs\n",
        library.display()
    );
    println!(
        "| without a cache, s | into the cache, s | from the cache, s | bytes a row, in the kernel | on disk |"
    );
    println!("|---|---|---|---|---|");
    let seconds = seconds.map(|it| it.show(2)).join(" | ");
    println!(
        "| {seconds} | {:.1} | {:.1} |\n",
        in_pool / rows,
        on_disk / rows
    );
}

/// The seconds until the agent has all tables, and their bytes.
fn attach(target: &Target, cache: &Path) -> (f64, f64) {
    let start = Instant::now();
    let recorder = Record::new().quiet().pid(target.id()).start_with(|agent| {
        agent.env("AWAITSCOPE_CACHE_DIR", cache);
    });
    let seconds = start.elapsed().as_secs_f64();
    (seconds, Footprint::of(recorder.id()).pool_bytes as f64)
}

fn rustc_driver() -> PathBuf {
    let root = output(Command::new("rustc").args(["--print", "sysroot"]));
    let files = Path::new(root.trim()).join("lib").read_dir().unwrap();
    let mut paths = files.map(|file| file.unwrap().path());
    let is_driver = |path: &PathBuf| path.to_string_lossy().contains("/librustc_driver-");
    paths.find(is_driver).expect("rustc has its library")
}
