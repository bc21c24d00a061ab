//! `symbolize LIBRARY FILE` reads one hexadecimal address from each line, and answers as
//! `llvm-symbolizer --no-demangle` does.

#[cfg(feature = "peers")]
mod peers;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, StdoutLock, Write};
use std::path::Path;
use std::sync::Arc;

use awaitscope_symbolizer::{Binary, DebugSearch, HostFiles, SourceFrame, Symbolizer, resident};

struct Answers(BufWriter<StdoutLock<'static>>);

impl Answers {
    /// `path` comes in parts.
    fn frame(&mut self, name: Option<&str>, path: &[&str], line: Option<u32>) {
        for part in [name.unwrap_or("??"), "\n"].iter().chain(path) {
            self.0.write_all(part.as_bytes()).unwrap();
        }
        writeln!(self.0, ":{}", line.unwrap_or(0)).unwrap();
    }
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [library, file] = &arguments[..] else {
        panic!("usage: symbolize LIBRARY FILE");
    };
    match &**library {
        "awaitscope" => awaitscope(file.as_ref(), false),
        "awaitscope-bounded" => awaitscope(file.as_ref(), true),
        #[cfg(feature = "peers")]
        "addr2line" => peers::addr2line(file.as_ref()),
        #[cfg(feature = "peers")]
        "blazesym" => peers::blazesym(file.as_ref()),
        _ => panic!("{library} is unknown, or needs the feature `peers`"),
    }
}

fn serve(mut answer: impl FnMut(u64, &mut Answers)) {
    let mut answers = Answers(BufWriter::with_capacity(64 << 10, io::stdout().lock()));
    let (mut input, mut line) = (BufReader::new(io::stdin()), String::new());
    while input.read_line(&mut line).unwrap() > 0 {
        let digits = line.trim_end().trim_start_matches("0x");
        answer(u64::from_str_radix(digits, 16).unwrap(), &mut answers);
        answers.0.write_all(b"\n").unwrap();
        line.clear();
    }
    answers.0.flush().unwrap();
}

/// If it `is_bounded`, it gives memory back as in the agent.
fn awaitscope(path: &Path, is_bounded: bool) {
    if is_bounded {
        resident::limit();
    }
    let binary = Arc::new(Binary::map(&File::open(path).unwrap()).unwrap());
    let search = DebugSearch::default();
    let names = Symbolizer::new(Arc::clone(&binary), path, Arc::new(HostFiles), &search);
    serve(|address, answers| {
        if is_bounded && names.cached_bytes() > Symbolizer::CACHE_BUDGET {
            names.drop_cache();
        }
        let mut frames = names.frames(binary.offset_of(address).unwrap());
        frames.resize(frames.len().max(1), SourceFrame::default());
        for frame in frames {
            let file = frame.file.as_deref().unwrap_or("??");
            answers.frame(frame.symbol.as_deref(), &[file], frame.line);
        }
    });
}
