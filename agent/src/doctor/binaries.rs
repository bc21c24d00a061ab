//! Whether each binary of a process can be unwound and named.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use awaitscope_ebpf::MappedFile;
use awaitscope_symbolizer::unwind::Coverage;
use awaitscope_symbolizer::{Binary, DebugSearch, NameSource, Survey, Symbolizer};

use super::finding::{Finding, Section, Status};
use super::generated::is_memfd;
use super::process::{Subject, former_path};
use crate::target::is_of_system;

const TABLES: &str = "unwind tables";
const NAMES: &str = "debug info";
const MOST_LISTED: usize = 4;
const ADD_TABLES: &str =
    "build it with -fasynchronous-unwind-tables (Rust: -C force-unwind-tables=yes)";

/// Paths, by whether their names are as good as can be expected, and by where those come from.
type Groups<'a> = BTreeMap<(bool, Reverse<NameSource>), Vec<&'a Path>>;

pub fn examine(subject: &Subject, search: &DebugSearch) -> Vec<Section> {
    let mut sections = Vec::new();
    let mut groups = Groups::new();
    for mapped in subject.files() {
        let path = former_path(mapped).unwrap_or(&mapped.path);
        let section = |checks| Section::new("binary", mapped.path.to_string_lossy(), checks);
        let binary = match subject.open(mapped).map(|file| Binary::map(&file)) {
            Some(Ok(binary)) => Arc::new(binary),
            // A JIT's code.
            _ if is_memfd(path) => continue,
            Some(Err(error)) => {
                let finding = Finding::warning("file", format_args!("it gets no names: {error}"));
                sections.push(section(vec![finding]));
                continue;
            }
            None => {
                sections.push(section(unopened(mapped)));
                continue;
            }
        };
        let tables = tables(&binary);
        let survey = Symbolizer::new(binary, path, subject.root.clone(), search).survey();
        // .NET's host and runtime come stripped, and little time is spent in them.
        let is_foreign = is_of_system(path) || subject.dotnet.is_some();
        let names = names(&survey, is_foreign);
        let is_central = subject.is_program(mapped) && subject.dotnet.is_none();
        let is_summed_up = !is_central && tables.status == Status::Ok && survey.problems.is_empty();
        if is_summed_up {
            let is_expected = is_foreign || survey.source == NameSource::Dwarf;
            let group = groups.entry((is_expected, Reverse(survey.source)));
            group.or_default().push(path);
        }
        sections.push(Section {
            is_summed_up,
            ..section(vec![tables, names])
        });
    }
    sections.extend(summary(&groups));
    sections
}

fn unopened(mapped: &MappedFile) -> Vec<Finding> {
    let (cause, capabilities) = match former_path(mapped) {
        Some(_) => ("it was deleted or replaced", "CAP_CHECKPOINT_RESTORE"),
        None => (
            "it cannot be opened",
            "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
        ),
    };
    let detail =
        format!("{cause}, so it is read from memory at best, with only its exported names");
    let remedy = format!("run awaitscope with sudo, or grant it {capabilities}");
    vec![Finding::warning("file", detail).remedy(remedy)]
}

fn tables(binary: &Binary) -> Finding {
    let coverage = Coverage::of(binary);
    let percent = coverage.percent();
    let (extent, rest) = match percent {
        _ if coverage.has_tables() => return Finding::ok(TABLES, "present"),
        _ if coverage.has_rules() => {
            let detail =
                format!("incomplete, but with inferred rules {percent}% of its code is covered");
            return Finding::ok(TABLES, detail);
        }
        0..10 => ("none".into(), "it"),
        _ => (
            format!("present or inferred for {percent}% of its code"),
            "the rest",
        ),
    };
    let detail = match coverage.keeps_frame_pointers() {
        true => {
            format!("{extent}, but {rest} has frame pointers; a walk by them can skip a caller")
        }
        false => format!("{extent}, and {rest} has no frame pointers; stacks can end there"),
    };
    Finding::warning(TABLES, detail).remedy(ADD_TABLES)
}

fn names(survey: &Survey, is_foreign: bool) -> Finding {
    if let Some(problem) = survey.problems.first() {
        return Finding::of_error(NAMES, Status::Warning, problem);
    }
    let place = survey.debug_file.as_ref();
    let place = place.map_or(String::new(), |file| format!(" in {}", file.display()));
    let detail = match survey.source {
        NameSource::Dwarf => return Finding::ok(NAMES, format_args!("DWARF{place}")),
        NameSource::LineTables => {
            let detail = format!("line tables{place}, so async fns and closures lack their names");
            return Finding::warning(NAMES, detail).remedy("build it with debug = \"limited\"");
        }
        NameSource::SymbolTable | NameSource::MiniDebugInfo => {
            format!("only symbols{place}, so no lines and no inlined calls")
        }
        NameSource::DynamicSymbols => "stripped, so only exported functions have names".into(),
        NameSource::Nothing => "stripped, so no function has a name".into(),
    };
    Finding::warning(NAMES, detail).remedy(remedy(is_foreign))
}

fn remedy(is_foreign: bool) -> &'static str {
    let has_servers = std::env::var_os("DEBUGINFOD_URLS").is_some_and(|it| !it.is_empty());
    match (is_foreign, has_servers) {
        (true, true) => {
            "record will ask the servers in DEBUGINFOD_URLS; or install the debug packages"
        }
        (true, false) => "install the debug packages, pass --debug-dir, or set DEBUGINFOD_URLS",
        (false, _) => {
            "build with -g (Rust: debug = \"limited\") and do not strip, or pass --debug-dir with the debug files"
        }
    }
}

fn summary(groups: &Groups<'_>) -> Option<Section> {
    let mut checks = vec![Finding::ok(TABLES, "present or inferred in all")];
    for (&(is_expected, Reverse(source)), paths) in groups {
        let name = match source {
            NameSource::Dwarf => "DWARF",
            NameSource::LineTables => "only line tables",
            NameSource::SymbolTable | NameSource::MiniDebugInfo => "only symbols",
            NameSource::DynamicSymbols => "only exported names",
            NameSource::Nothing => "no names",
        };
        let status = if is_expected {
            Status::Ok
        } else {
            Status::Warning
        };
        checks.push(Finding {
            remedy: (source != NameSource::Dwarf).then(|| remedy(is_expected).into()),
            ..Finding::new(name, status, list(paths))
        });
    }
    let count: usize = groups.values().map(Vec::len).sum();
    (count > 0).then(|| Section::new("summary", format!("Other binaries ({count})"), checks))
}

fn list(paths: &[&Path]) -> String {
    let names = paths.iter().filter_map(|path| path.file_name());
    let mut names: Vec<_> = names.map(|name| name.to_string_lossy()).collect();
    if names.len() > MOST_LISTED + 1 {
        names.truncate(MOST_LISTED);
        names.push(format!("and {} more", paths.len() - MOST_LISTED).into());
    }
    names.join(", ")
}
