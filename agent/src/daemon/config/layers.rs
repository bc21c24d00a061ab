//! Settings by their keys: a flag goes before a variable, and that before the file.
//!
//! Asking for a key is what makes it known. Mistakes are collected, so that all are told at once.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::file::{Entry, Value};
use crate::cli::{Flag, assignment};

const PREFIX: &str = "AWAITSCOPE_";
/// A variable of this prefix may be another's, such as those that Kubernetes makes for a service.
const LIKENESS_OF_A_SLIP: f64 = 0.85;

pub struct Layers<'a> {
    flags: Vec<Flag<'a>>,
    variables: BTreeMap<String, String>,
    file: Option<(&'a Path, Vec<Entry>)>,
    known: Vec<String>,
    /// The keys of tables whose own keys are free.
    maps: Vec<String>,
    mistakes: Vec<String>,
}

/// The values that one layer has for a key.
struct Given {
    values: Vec<String>,
    source: String,
    /// What a relative path starts from.
    folder: PathBuf,
}

impl<'a> Layers<'a> {
    pub fn new(
        flags: Vec<Flag<'a>>,
        variables: impl IntoIterator<Item = (String, String)>,
        file: Option<(&'a Path, Vec<Entry>)>,
    ) -> Self {
        let is_ours =
            |(name, value): &(String, String)| name.starts_with(PREFIX) && !value.is_empty();
        Self {
            flags,
            variables: variables.into_iter().filter(is_ours).collect(),
            file,
            known: Vec::new(),
            maps: Vec::new(),
            mistakes: Vec::new(),
        }
    }

    /// The error of `parse` says what to give. It is shown without the value, which may be a secret.
    pub fn get<T, E: Display>(
        &mut self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        let given = self.given(key, false)?;
        self.parsed(&given.source, parse(given.values.last()?))
    }

    pub fn list<T, E: Display>(
        &mut self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Vec<T> {
        let Some(Given { values, source, .. }) = self.given(key, true) else {
            return Vec::new();
        };
        let parsed = |value: &String| self.parsed(&format!("{source} {value:?}"), parse(value));
        values.iter().filter_map(parsed).collect()
    }

    /// One of the file is relative to the file's folder. `off` is `Some(None)`.
    pub fn path_or_off(&mut self, key: &str) -> Option<Option<PathBuf>> {
        let Given { values, folder, .. } = self.given(key, false)?;
        let value = values.last()?;
        Some((!matches!(&**value, "" | "off")).then(|| folder.join(value)))
    }

    pub fn path(&mut self, key: &str) -> Option<PathBuf> {
        self.path_or_off(key).flatten()
    }

    pub fn paths(&mut self, key: &str) -> Vec<PathBuf> {
        let given = self.given(key, true);
        let paths = |it: Given| it.values.iter().map(|path| it.folder.join(path)).collect();
        given.map_or(Vec::new(), paths)
    }

    /// A table with keys of the user's own. All layers add to it.
    pub fn map(&mut self, key: &str) -> BTreeMap<String, String> {
        self.known.push(key.into());
        self.maps.push(key.into());
        let mut map = BTreeMap::new();
        let inner = |whole: &str| Some(whole.strip_prefix(key)?.strip_prefix('.')?.to_owned());
        for (path, entry) in
            (self.file.iter()).flat_map(|(path, all)| all.iter().map(move |it| (path, it)))
        {
            match (inner(&entry.key), &entry.value) {
                (Some(name), Value::One(value)) => drop(map.insert(name, value.clone())),
                (None, Value::EmptyTable) => {}
                (None, _) if entry.key != key => {}
                _ => self.mistakes.push(format!(
                    "{}:{}: give {key} as a table [{key}], with name = \"value\" on each line",
                    path.display(),
                    entry.line
                )),
            }
        }
        for given in [self.of_variable(key, true), self.of_flags(key)]
            .into_iter()
            .flatten()
        {
            for text in &given.values {
                map.extend(self.parsed(&given.source, assignment(text)));
            }
        }
        let single = |flag: &Flag<'_>| Some((inner(flag.key)?, flag.value.to_owned()));
        map.extend(self.flags.iter().filter_map(single));
        map
    }

    /// One whose values are paths.
    pub fn path_map(&mut self, key: &str) -> BTreeMap<String, PathBuf> {
        let map = self.map(key);
        let resolve = |(name, path): (String, String)| {
            let wanted = (format!("{key}.{name}"), Value::One(path.clone()));
            let is_wanted = |entry: &Entry| entry.key == wanted.0 && entry.value == wanted.1;
            let file = self.file.as_ref().filter(|it| it.1.iter().any(is_wanted));
            let folder = file.and_then(|it| it.0.parent()).unwrap_or(Path::new(""));
            (name, folder.join(path))
        };
        map.into_iter().map(resolve).collect()
    }

    /// For what is wrong beyond a single value.
    pub fn refuse(&mut self, mistake: impl Display) {
        self.mistakes.push(mistake.to_string());
    }

    /// Call after the last key was asked for. Returns the warnings.
    pub fn finish(self) -> Result<Vec<String>> {
        let in_file = (self.file.iter()).flat_map(|(path, entries)| {
            let place = move |entry: &Entry| format!("{}:{}", path.display(), entry.line);
            let is_known_table = |entry: &Entry| {
                entry.value == Value::EmptyTable && self.tables().any(|it| it == entry.key)
            };
            let entries = entries.iter().filter(move |entry| !is_known_table(entry));
            entries.map(move |entry| (place(entry), &*entry.key))
        });
        let in_flags = self.flags.iter().map(|it| (it.name.to_owned(), it.key));
        let unknown = in_file.chain(in_flags).filter(|(_, key)| !self.knows(key));
        let mut mistakes = Vec::from_iter(unknown.map(|(place, key)| match self.nearest(key) {
            nearest if nearest == key => {
                format!("{place}: {key} is a table; write [{key}] once, and its settings below")
            }
            nearest => format!("{place}: there is no setting {key}; did you mean {nearest}?"),
        }));
        // Whatever else is wrong may follow from a key that was passed over.
        if mistakes.is_empty() {
            mistakes.clone_from(&self.mistakes);
        }
        ensure!(mistakes.is_empty(), mistakes.join("\n"));
        Ok(self
            .variables
            .keys()
            .filter_map(|name| self.slip(name))
            .collect())
    }

    fn knows(&self, key: &str) -> bool {
        let is_inside = |map: &String| key.strip_prefix(map).is_some_and(|it| it.starts_with('.'));
        self.known.iter().any(|it| it == key) || self.maps.iter().any(is_inside)
    }

    fn tables(&self) -> impl Iterator<Item = &str> {
        self.known
            .iter()
            .filter_map(|key| Some(key.split_once('.')?.0))
    }

    fn nearest(&self, key: &str) -> String {
        let key = key.to_lowercase();
        let last = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
        // A key may be right but for its table, or be inside a misspelt table of free keys.
        let start =
            |known: &str| Vec::from_iter(key.split('.').take(known.split('.').count())).join(".");
        let likeness = |known: &str| {
            let whole = strsim::normalized_damerau_levenshtein(&key, known);
            let alone = strsim::normalized_damerau_levenshtein(&last(&key), &last(known));
            match self.maps.iter().any(|map| map == known) {
                true => 2.0 * strsim::normalized_damerau_levenshtein(&start(known), known),
                false => whole + alone,
            }
        };
        let tables = self.tables().filter(|_| !key.contains('.'));
        let all = self.known.iter().map(String::as_str).chain(tables);
        let best = all.max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
        best.unwrap_or_default().into()
    }

    fn slip(&self, name: &str) -> Option<String> {
        let likeness = |known: &String| strsim::normalized_damerau_levenshtein(name, known);
        let all = self.known.iter().map(|key| variable(key));
        let best = all.max_by(|one, other| likeness(one).total_cmp(&likeness(other)))?;
        (best != name && likeness(&best) >= LIKENESS_OF_A_SLIP)
            .then(|| format!("the variable {name} is no setting; did you mean {best}?"))
    }

    fn parsed<T, E: Display>(&mut self, source: &str, result: Result<T, E>) -> Option<T> {
        result
            .map_err(|error| self.refuse(format_args!("{source}: {error}")))
            .ok()
    }

    fn given(&mut self, key: &str, is_list: bool) -> Option<Given> {
        self.known.push(key.into());
        let of_file = self.of_file(key, is_list);
        (self
            .of_flags(key)
            .or_else(|| self.of_variable(key, is_list)))
        .or(of_file)
    }

    fn of_flags(&self, key: &str) -> Option<Given> {
        let flags = Vec::from_iter(self.flags.iter().filter(|flag| flag.key == key));
        Some(Given {
            source: match flags.last()?.name {
                "--set" => format!("--set {key}"),
                name => name.into(),
            },
            values: flags.iter().map(|flag| flag.value.into()).collect(),
            folder: PathBuf::new(),
        })
    }

    fn of_variable(&self, key: &str, is_list: bool) -> Option<Given> {
        let source = variable(key);
        let parts = self
            .variables
            .get(&source)?
            .split(|it| is_list && it == ',');
        let values = parts.map(str::trim).filter(|it| !it.is_empty());
        Some(Given {
            values: values.map(Into::into).collect(),
            source,
            folder: PathBuf::new(),
        })
    }

    fn of_file(&mut self, key: &str, is_list: bool) -> Option<Given> {
        let (path, entries) = self.file.as_ref()?;
        let entry = entries.iter().find(|entry| entry.key == key)?;
        let source = format!("{}:{}: {key}", path.display(), entry.line);
        let values = match &entry.value {
            Value::One(value) => vec![value.clone()],
            Value::List(values) if is_list => values.clone(),
            _ => {
                let wanted = if is_list {
                    "a list of values"
                } else {
                    "one value"
                };
                self.refuse(format_args!("{source}: give {wanted}"));
                return None;
            }
        };
        Some(Given {
            values,
            source,
            folder: path.parent().unwrap_or(Path::new("")).into(),
        })
    }
}

fn variable(key: &str) -> String {
    format!("{PREFIX}{}", key.replace('.', "_").to_uppercase())
}
