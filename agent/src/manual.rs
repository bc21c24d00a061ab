//! `awaitscope completions` and `awaitscope man`, both made from the command line's own description.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::cli::Cli;
use crate::console;

const CLOSING: [(&str, &[&str]); 3] = [
    (
        "EXIT STATUS",
        &["0, or with -- COMMAND the command's own; 2 for wrong use; 1 for any other failure."],
    ),
    (
        "ENVIRONMENT",
        &["DEBUGINFOD_URLS names the servers that are asked for debug files. Without it, none is."],
    ),
    ("SEE ALSO", &["perf-record(1), perf-script(1)"]),
];

pub fn completions(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "awaitscope", &mut script);
    print(&script)
}

/// One page for all commands.
pub fn man() -> Result<ExitCode> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let (man, mut page) = (Man::new(command.clone()), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    page.extend(examples(&command).bytes());
    for command in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        page.extend(section(command)?.bytes());
    }
    for (title, lines) in CLOSING {
        let mut roff = Roff::new();
        roff.control("SH", [title])
            .text(Vec::from_iter(lines.iter().map(|&it| roman(it))));
        page.extend(roff.render().bytes());
    }
    print(&page)
}

fn section(command: &Command) -> io::Result<String> {
    let mut roff = Roff::new();
    let about = command.get_about().map(ToString::to_string);
    roff.control(
        "SH",
        [&*format!(
            "AWAITSCOPE {}",
            command.get_name().to_uppercase()
        )],
    );
    roff.text([roman(about.unwrap_or_default() + ".")]);
    let (man, mut parts) = (Man::new(command.clone()), Vec::new());
    man.render_synopsis_section(&mut parts)?;
    man.render_options_section(&mut parts)?;
    let parts = String::from_utf8_lossy(&parts).replace("\n.SH ", "\n.SS ");
    Ok(roff.render() + &parts + &examples(command))
}

/// Their lines stay as they are in `--help`.
fn examples(command: &Command) -> String {
    let Some(text) = command.get_after_help().map(ToString::to_string) else {
        return String::new();
    };
    let mut roff = Roff::new();
    roff.control("SS", ["EXAMPLES"]).control("nf", []);
    for line in text.lines().skip(1) {
        roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
    }
    roff.control("fi", []).render()
}

fn print(bytes: &[u8]) -> Result<ExitCode> {
    console::printed(io::stdout().lock().write_all(bytes), "it")?;
    Ok(ExitCode::SUCCESS)
}
