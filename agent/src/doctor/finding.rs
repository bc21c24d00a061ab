//! What the checks give.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// Something else hides the answer.
    Unknown,
    /// A profile will lack something.
    Warning,
    /// There will be no profile.
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub fn new(name: &'static str, status: Status, detail: impl Display) -> Self {
        Self {
            name,
            status,
            detail: detail.to_string(),
            remedy: None,
        }
    }

    pub fn ok(name: &'static str, detail: impl Display) -> Self {
        Self::new(name, Status::Ok, detail)
    }

    pub fn warning(name: &'static str, detail: impl Display) -> Self {
        Self::new(name, Status::Warning, detail)
    }

    pub fn unknown(name: &'static str, why: impl Display) -> Self {
        Self::new(name, Status::Unknown, format_args!("cannot tell {why}"))
    }

    /// From one of `record`'s messages, in which a semicolon parts the cause from the remedy.
    pub fn of_error(name: &'static str, status: Status, error: impl Display) -> Self {
        let text = format!("{error:#}");
        match text.split_once("; ") {
            Some((cause, remedy)) => Self::new(name, status, cause).remedy(remedy),
            None => Self::new(name, status, text),
        }
    }

    /// From a check without which `record` refuses.
    pub fn required(name: &'static str, check: Result<impl Display, impl Display>) -> Self {
        match check {
            Ok(detail) => Self::ok(name, detail),
            Err(error) => Self::of_error(name, Status::Failed, error),
        }
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        let remedy = Some(remedy.into());
        Self { remedy, ..self }
    }
}

#[derive(Debug, Serialize)]
pub struct Section {
    pub kind: &'static str,
    pub title: String,
    pub checks: Vec<Finding>,
    /// Another section sums it up, so only JSON has it.
    #[serde(skip)]
    pub is_summed_up: bool,
}

impl Section {
    pub fn new(kind: &'static str, title: impl Into<String>, checks: Vec<Finding>) -> Self {
        Self {
            kind,
            title: title.into(),
            checks,
            is_summed_up: false,
        }
    }

    /// How many of the findings that are shown have `status`.
    pub fn count(sections: &[Self], status: Status) -> usize {
        let shown = sections.iter().filter(|section| !section.is_summed_up);
        let findings = shown.flat_map(|section| &section.checks);
        findings.filter(|finding| finding.status == status).count()
    }
}
