//! The query of a request.

use std::fmt::Display;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::reply::Failure;
use crate::cli::offset;

/// The end of the year 9999, past which a time cannot be written.
const LATEST: Duration = Duration::from_secs(253_402_300_799);

/// Asking for a name is what makes it known.
pub struct Parameters {
    given: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Parameters {
    /// One with an empty value counts as absent, as a form sends it.
    pub fn new(query: Option<&str>) -> Self {
        let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned();
        Self {
            given: pairs.filter(|(_, value)| !value.is_empty()).collect(),
            known: Vec::new(),
        }
    }

    pub fn all<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, Failure> {
        self.known.push(name);
        let parsed = |(_, value): &(String, String)| {
            parse(value)
                .map_err(|error| Failure::bad_request(format_args!("{name}={value}: {error}")))
        };
        self.given
            .iter()
            .filter(|it| it.0 == name)
            .map(parsed)
            .collect()
    }

    pub fn get<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Failure> {
        Ok(self.all(name, parse)?.pop())
    }

    /// A misspelt filter would give the profile of all targets for that of one.
    pub fn finish(self) -> Result<(), Failure> {
        match self.given.iter().find(|it| !self.known.contains(&&*it.0)) {
            None => Ok(()),
            Some((name, _)) => Err(Failure::bad_request(format_args!(
                "there is no parameter {name}; use {}",
                self.known.join(", ")
            ))),
        }
    }
}

/// `now`, a time before it such as `-5m` or `now-5m`, seconds since 1970, or RFC 3339.
pub fn time(text: &str, now: SystemTime) -> Result<SystemTime, &'static str> {
    let time = match text.trim_start_matches("now") {
        "" => Some(now),
        rest => match (rest.strip_prefix('-'), rest.parse()) {
            (Some(ago), _) => offset(ago)
                .ok()
                .map(|it| now.checked_sub(it).unwrap_or(UNIX_EPOCH)),
            (None, Ok(seconds)) => (Duration::try_from_secs_f64(seconds).ok())
                .and_then(|it| UNIX_EPOCH.checked_add(it)),
            (None, Err(_)) => rfc3339(text),
        },
    };
    (time.filter(|&it| it <= UNIX_EPOCH + LATEST).map(|it| it.max(UNIX_EPOCH)))
        .ok_or("give now, a time before it such as -5m, seconds since 1970, or one such as 2026-01-31T12:00:00Z")
}

/// humantime reads UTC alone. A `+` that was not escaped comes as a space.
fn rfc3339(text: &str) -> Option<SystemTime> {
    if let Ok(time) = humantime::parse_rfc3339(text) {
        return Some(time);
    }
    let (local, zone) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
    let (sign, zone) = zone.split_at_checked(1)?;
    let (hours, minutes) = zone.split_once(':')?;
    let minutes =
        u64::from(hours.parse::<u8>().ok()?) * 60 + u64::from(minutes.parse::<u8>().ok()?);
    let (local, shift) = (
        humantime::parse_rfc3339(&format!("{local}Z")).ok()?,
        Duration::from_secs(60 * minutes),
    );
    match sign {
        "+" | " " => local.checked_sub(shift),
        "-" => local.checked_add(shift),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_each_form() {
        let now = UNIX_EPOCH + Duration::from_secs(100_000);
        let seconds = |text| {
            Some(
                time(text, now)
                    .ok()?
                    .duration_since(UNIX_EPOCH)
                    .unwrap()
                    .as_secs(),
            )
        };
        for (text, wanted) in [
            ("now", 100_000),
            ("-90", 99_910),
            ("now-5m", 99_700),
            ("-100y", 0),
            ("7200.5", 7200),
            ("1970-01-01T02:00:00Z", 7200),
            ("1970-01-01T03:30:00.25+01:30", 7200),
            ("1970-01-01T03:00:00 01:00", 7200),
            ("1970-01-01T01:00:00-01:00", 7200),
        ] {
            assert_eq!(seconds(text), Some(wanted), "{text}");
        }
        for text in [
            "soon",
            "1e300",
            "NaN",
            "1767225600000000",
            "1970-01-01",
            "é€€",
        ] {
            assert_eq!(seconds(text), None, "{text}");
        }
    }
}
