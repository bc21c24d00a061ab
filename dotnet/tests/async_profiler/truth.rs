//! Scores joined samples against what a recorded program says of itself.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use awaitscope_dotnet::async_profiler::{Frame, Joined, Position, Sample, join_file};
use awaitscope_dotnet::symbols::{Beside, Symbols};
use awaitscope_stitch::{Context, Names, Role, Shown, Step, present};

use crate::support::recording::Recording;

/// A method's name and line.
type Place = (String, u32);

struct Row {
    thread: u64,
    times: RangeInclusive<u64>,
    stack: String,
}

pub struct Truth {
    rows: Vec<Row>,
    folder: PathBuf,
}

/// The number of the row that a sample falls in.
pub type Tag = Option<usize>;

/// Counts the samples whose leaf is `Burn`. A wrong stack is not counted: it fails the test.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Score {
    /// Of all samples.
    pub total: usize,
    pub whole: usize,
    /// Frames are missing and none is false. By the root and the leaf of the true stack.
    pub partial: BTreeMap<String, usize>,
    pub lost: BTreeMap<&'static str, usize>,
    pub lines: Lines,
}

/// Counts the program's own waiting frames.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Lines {
    pub right: usize,
    pub none: usize,
    /// In any sample of a row, whatever its leaf.
    pub wrong: usize,
}

impl Truth {
    pub fn of(recording: &Recording) -> Self {
        let text = fs::read_to_string(recording.folder().join("truth.tsv")).unwrap();
        let rows = text.lines().filter_map(|line| {
            let fields: Vec<_> = line.strip_prefix("cpu\t")?.splitn(4, '\t').collect();
            let number = |index: usize| fields[index].parse().unwrap();
            Some(Row {
                thread: number(0),
                times: number(1)..=number(2),
                stack: fields[3].to_owned(),
            })
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| (row.thread, *row.times.start()));
        let folder = recording.folder();
        Self { rows, folder }
    }

    pub fn samples(&self, recording: &Recording) -> Vec<Sample<Tag>> {
        let tagged = recording.samples().into_iter().map(|sample| {
            let Sample { thread, time, .. } = sample;
            let row = self
                .rows
                .partition_point(|row| (row.thread, *row.times.end()) < (thread, time));
            let holds = |row: &Row| row.thread == thread && row.times.contains(&time);
            Sample {
                thread,
                time,
                frames: sample.frames,
                whole: sample.whole,
                tag: self.rows.get(row).is_some_and(holds).then_some(row),
            }
        });
        tagged.collect()
    }

    pub fn score_file(&self, recording: &Recording, nettrace: &[u8]) -> Score {
        let mut results = Vec::new();
        let (_, outcome) = join_file(&[nettrace], self.samples(recording), |it| results.push(it));
        outcome.unwrap();
        self.score(results)
    }

    pub fn score(&self, results: Vec<Joined<Tag>>) -> Score {
        let (mut score, mut namer) = (Score::default(), Namer::new(&self.folder));
        for Joined { tag, stack, reason } in results {
            score.total += 1;
            assert_eq!(reason.is_some(), matches!(stack.context, Context::Lost(_)));
            let Some(row) = tag else { continue };
            let mut no_line = 0;
            for step in &stack.steps {
                let Step::Waiting(frame) = step else { continue };
                let named = namer.name(frame);
                if named.own && named.line.is_none() {
                    let is_told =
                        matches!(frame.position, Position::Suspended | Position::Await(_));
                    assert!(!is_told, "{frame:?} has no line");
                    no_line += 1;
                }
            }
            let stack = stack.map(|frame| namer.name(&frame));
            let frames: Vec<_> = present(&stack, &mut namer)
                .into_iter()
                .filter_map(|shown| match shown {
                    Shown::Frame(frame) | Shown::Waiting(frame) => Some(frame),
                    Shown::Spawn | Shown::Marker(_) => None,
                })
                .collect();
            let Some(burn) = frames.iter().position(|it| namer.text(*it) == "Burn") else {
                continue;
            };
            let counts = usize::from(burn + 1 == frames.len());
            if let Some(reason) = reason {
                *score.lost.entry(reason.name()).or_default() += counts;
                continue;
            }
            let own: Vec<_> = frames[..burn].iter().filter(|it| it.own).collect();
            let truth = places(&self.rows[row].stack);
            let shown = || Vec::from_iter(own.iter().map(|it| (namer.text(**it), it.line)));
            let mut rest = truth.iter();
            let all_true = (own.iter()).all(|it| rest.any(|(name, _)| name == namer.text(**it)));
            assert!(all_true, "{:?} is not in {truth:?}", shown());

            let (mut rest, mut wrong) = (truth.iter(), 0);
            for frame in &own {
                // The JIT's map of a running method can be coarser than its statements.
                let line = frame.line.filter(|_| frame.waiting);
                let mut ahead = rest.clone();
                let fits = |it: &Place| {
                    it.0 == namer.text(**frame) && line.is_none_or(|line| line == it.1)
                };
                if ahead.any(fits) {
                    rest = ahead;
                    score.lines.right += counts * usize::from(line.is_some());
                } else {
                    wrong += 1;
                }
            }
            if wrong > 0 {
                println!("{:?} has a line that is not in {truth:?}", shown());
            }
            score.lines.wrong += wrong;
            score.lines.none += counts * no_line;

            if own.len() == truth.len() {
                score.whole += counts;
            } else {
                let key = format!("{}..{}", truth[0].0, truth[truth.len() - 1].0);
                *score.partial.entry(key).or_default() += counts;
            }
        }
        assert_eq!(score.lines.wrong, 0, "{score:?}");
        score
    }
}

fn places(stack: &str) -> Vec<Place> {
    let places = stack.split(';').map(|place| place.split_once(':').unwrap());
    places
        .map(|(name, line)| (name.to_owned(), line.parse().unwrap()))
        .collect()
}

#[derive(Clone, Copy, Debug)]
struct Named {
    /// An index into `Namer::names`.
    name: usize,
    line: Option<u32>,
    role: Role,
    /// It is in the recorded program's source.
    own: bool,
    waiting: bool,
}

struct Namer {
    symbols: Symbols<Beside>,
    known: HashMap<Frame, Named>,
    names: Vec<String>,
    one: Option<Named>,
}

impl Namer {
    fn new(folder: &Path) -> Self {
        Self {
            symbols: Symbols::new(Beside(vec![folder.to_owned()])),
            known: HashMap::new(),
            names: Vec::new(),
            one: None,
        }
    }

    /// The method's name alone, as in the truth.
    fn text(&self, frame: Named) -> &str {
        self.names[frame.name].rsplit('.').next().unwrap()
    }

    fn name(&mut self, frame: &Frame) -> Named {
        if let Some(known) = self.known.get(frame) {
            return *known;
        }
        let (text, role, source) = match frame.name(&mut self.symbols) {
            Some(named) => (named.name, named.role, named.source),
            None => ("[native]".into(), Role::Library, None),
        };
        let name = self.names.iter().position(|known| *known == text);
        let name = name.unwrap_or_else(|| {
            self.names.push(text);
            self.names.len() - 1
        });
        let module = frame.code.as_ref().and_then(|code| code.module());
        let named = Named {
            name,
            line: source.map(|source| source.line),
            role,
            waiting: false,
            own: role == Role::App && module.is_some_and(|it| it.path.starts_with("/app/")),
        };
        self.known.insert(frame.clone(), named);
        named
    }
}

impl Names for Namer {
    type Address = Named;
    type Frame = Named;

    fn frames(&mut self, address: Named, suspended: bool) -> &[Named] {
        self.one = Some(Named {
            waiting: suspended,
            ..address
        });
        self.one.as_slice()
    }

    fn role(&self, frame: Named) -> Role {
        frame.role
    }

    fn same_function(&self, one: Named, other: Named) -> bool {
        one.name == other.name
    }
}
