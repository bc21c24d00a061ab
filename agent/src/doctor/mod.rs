//! `awaitscope doctor`: what works here, what does not, and what mends it.
//!
//! It runs `record`'s own checks and shows their words. It only reads the target: it takes no lease,
//! and asks a .NET runtime for nothing but its version.

mod binaries;
mod dotnet;
mod finding;
mod generated;
mod kernel;
mod privileges;
mod process;
mod runtime;
mod show;
mod switches;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use awaitscope_ebpf::Pid;

use self::finding::{Section, Status};
use self::privileges::Privileges;
use crate::cli::Doctor;
use crate::console;

pub fn run(arguments: &Doctor) -> Result<ExitCode> {
    let search = arguments.debug.local_search()?;
    let privileges = Privileges::own();
    let mut sections = vec![
        kernel::examine(&privileges, arguments.allow_unsafe_kernel),
        privileges.examine(),
    ];
    if let Some(pid) = arguments.pid {
        sections.extend(process::examine(Pid(pid), &search));
    }
    let can_record = Section::count(&sections, Status::Failed) == 0;
    let mut output = io::stdout().lock();
    let report = match arguments.json {
        true => show::json(&sections, can_record),
        false => {
            let is_unwanted = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty());
            show::text(&sections, output.is_terminal() && !is_unwanted)
        }
    };
    console::printed(output.write_all(report.as_bytes()), "the report")?;
    Ok(ExitCode::from(u8::from(!can_record)))
}
