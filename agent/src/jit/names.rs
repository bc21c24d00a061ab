//! The names of one program's generated code, which the threads share.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use awaitscope_ebpf::{MappedFile, now};
use awaitscope_symbolizer::jit::{JitCode, JitFrame, Span};

use super::{Engine, Source, Writer};

use crate::locks::locked;

/// A sample can be this much older than the notice that its process generates code.
const LONGEST_DELAY: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Sources {
    pub perf_map: Option<Source>,
    pub dump: Option<Source>,
    /// When the perf map was last found to be absent.
    looked: u64,
    /// Why the file at the perf map's path is not used.
    refusal: Option<String>,
}

impl Sources {
    pub fn find(&self, address: u64, sampled: Span) -> Option<JitFrame> {
        let [dump, perf_map] = [&self.dump, &self.perf_map].map(|it| Some(&it.as_ref()?.code));
        // A jitdump has times and lines, but its newest records may still be in a buffer.
        let order = match dump.is_some_and(|dump| dump.newest() >= sampled.to) {
            true => [dump, perf_map],
            false => [perf_map, dump],
        };
        let mut codes = order.into_iter().flatten();
        codes.find_map(|code| code.find(address, sampled))
    }

    /// Each is a path, a cause and a remedy.
    pub fn problems(&self) -> impl Iterator<Item = &String> {
        let sources = [&self.perf_map, &self.dump].into_iter().flatten();
        let failures = sources.filter_map(|source| source.problem.as_ref());
        failures.chain(&self.refusal)
    }

    pub fn has_names(&self) -> bool {
        let mut sources = [&self.perf_map, &self.dump].into_iter().flatten();
        sources.any(|source| source.code.newest() > 0)
    }
}

#[derive(Default)]
pub struct JitNames {
    /// It goes when nothing more can be written.
    writer: Mutex<Option<Arc<Writer>>>,
    new_dump: Mutex<Option<(PathBuf, File)>>,
    /// Locked for as long as a file is read, so never by the capture thread.
    sources: Mutex<Sources>,
    engine: OnceLock<Engine>,
    wanted_from: u64,
    /// The program has ended, or the process runs another.
    retired: AtomicBool,
}

impl JitNames {
    /// Without a `writer`, which has ended already, there will be no names.
    pub fn live(writer: Option<Writer>) -> Self {
        Self {
            writer: Mutex::new(writer.map(Into::into)),
            wanted_from: now().saturating_sub(LONGEST_DELAY),
            ..Self::default()
        }
    }

    pub fn sources(&self) -> MutexGuard<'_, Sources> {
        locked(&self.sources)
    }

    pub fn set_engine(&self, engine: Engine) {
        if engine != Engine::Unknown {
            self.engine.get_or_init(|| engine);
        }
    }

    pub fn engine(&self) -> Engine {
        self.engine.get().copied().unwrap_or_default()
    }

    /// If `marker` is that of a jitdump, opens the file at once: the mapping may be the only way to it.
    pub fn add_dump(&self, marker: &MappedFile) {
        let writer = locked(&self.writer).clone();
        if let Some(file) = writer.and_then(|writer| writer.open_dump(marker)) {
            *locked(&self.new_dump) = Some((marker.path.clone(), file));
        }
    }

    pub fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    /// Whether the program will have no more samples, and all that it wrote has been read.
    pub fn is_complete(&self) -> bool {
        self.retired.load(Relaxed) && locked(&self.writer).is_none()
    }

    /// Reads what has been written since the last time. Returns whether more may come.
    pub fn read_on(&self) -> bool {
        let sources = &mut *self.sources();
        let Some(writer) = locked(&self.writer).clone() else {
            return false;
        };
        let runs = !self.retired.load(Relaxed) && writer.exists();
        let new = |code: JitCode, path, looked| {
            Source::new(path, code.wanted_from(self.wanted_from), looked)
        };
        if let Some((path, file)) = locked(&self.new_dump).take() {
            let source = || new(JitCode::dump(Some(writer.clock())), path, 0);
            sources.dump.get_or_insert_with(source).switch_to(file);
        }
        let looked = std::mem::replace(&mut sources.looked, now());
        let known = sources.perf_map.as_ref().and_then(Source::file);
        match writer.open_perf_map(known) {
            Ok(Some(file)) => {
                let source = || new(JitCode::perf_map(), writer.perf_map_path(), looked);
                sources.perf_map.get_or_insert_with(source).switch_to(file);
                sources.refusal = None;
            }
            Ok(None) => {}
            Err(why) => {
                sources.refusal = Some(format!("{}: {why}", writer.perf_map_path().display()));
            }
        }
        for source in [&mut sources.perf_map, &mut sources.dump]
            .into_iter()
            .flatten()
        {
            source.read_on(&writer, runs);
            if !runs {
                source.close();
            }
        }
        if !runs {
            *locked(&self.writer) = None;
        }
        runs
    }
}
