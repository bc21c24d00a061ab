//! `awaitscope report`: the outputs of `record`, from files.

mod bounds;
mod generated;
mod input;
mod machine;
mod nettrace;
mod nettrace_alone;
mod perf;
mod perf_switches;
mod perf_unwind;
mod reading;
mod rings;
mod sampled;
mod sampled_joins;
mod tally;
mod traced;
mod traced_tasks;
mod trampolines;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};

pub use self::generated::Generated;
pub use self::input::Input;
use self::input::Inputs;
pub use self::machine::Machine;
pub use self::perf::{PerfSample, USUAL_MAX_FRAMES};
pub use self::rings::Rings;
pub use self::sampled_joins::{Joins, Told};
pub use self::tally::Tally;
use crate::cli::{self, Report};
use crate::output::{Format, Outputs, Shown};

pub fn run(arguments: &Report) -> Result<ExitCode> {
    let results = &arguments.results;
    let (base, paths) = sides(arguments);
    check_use(arguments, base);
    let base = base.map(|path| Inputs::open(std::slice::from_ref(path)));
    let (base, inputs) = (base.transpose()?, Inputs::open(paths)?);
    spare_inputs(arguments)?;
    let outputs = Outputs::open(&results.outputs, results.stats.as_deref())?;
    let recording = reading::read(inputs, arguments, outputs.detail(), None)?;
    let scale = Some(recording.about.scale);
    let base = base.map(|base| reading::read(base, arguments, outputs.detail(), scale));
    let base = base.transpose()?;
    let shown = Shown {
        base: base.as_ref(),
        ..recording.shown()
    };
    Ok(match outputs.write(shown) {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    })
}

/// The older input of a diff, and the others.
fn sides(arguments: &Report) -> (Option<&PathBuf>, &[PathBuf]) {
    match (&arguments.diff, &arguments.inputs[..]) {
        (None, inputs) => (None, inputs),
        (Some(Some(base)), inputs) => (Some(base), inputs),
        (Some(None), [base, inputs @ ..]) if !inputs.is_empty() => (Some(base), inputs),
        (Some(None), _) => cli::wrong_use("--diff needs two inputs; write --diff OLD NEW"),
    }
}

fn check_use(arguments: &Report, base: Option<&PathBuf>) {
    let mut outputs = arguments.results.outputs.iter();
    if let Some(to) = outputs.find(|to| base.is_some() && !to.format.shows_diffs()) {
        cli::wrong_use(format_args!(
            "{} cannot show a diff; write one of {}",
            to.path.display(),
            Format::list(Format::shows_diffs)
        ));
    }
    let filter = &arguments.filter;
    if filter
        .to
        .is_some_and(|to| to <= filter.from.unwrap_or_default())
    {
        cli::wrong_use(
            "no time lies between --from and --to; both count from the recording's start",
        );
    }
}

fn spare_inputs(arguments: &Report) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let inputs = arguments
        .inputs
        .iter()
        .chain(arguments.diff.iter().flatten());
    let inputs = Vec::from_iter(inputs.filter_map(|path| identity(path)));
    let outputs = arguments.results.outputs.iter().map(|to| &to.path);
    let mut outputs = outputs.chain(&arguments.results.stats);
    match outputs.find(|path| identity(path).is_some_and(|it| inputs.contains(&it))) {
        Some(path) => bail!("{} is an input too; choose another output", path.display()),
        None => Ok(()),
    }
}
