//! The TOML file, as dotted keys with their lines.

use std::path::Path;

use anyhow::{Result, anyhow};
use toml::de::{DeTable, DeValue};

use crate::console::cause;
use crate::daemon::config::read_text;

#[derive(Debug, PartialEq)]
pub enum Value {
    One(String),
    List(Vec<String>),
    /// One that holds nothing. The others are given by their keys.
    EmptyTable,
    /// A list of lists or of tables, which no setting takes.
    Nested,
}

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub line: usize,
    pub value: Value,
}

pub fn read(path: &Path) -> Result<Vec<Entry>> {
    let name = path.display();
    let text = read_text(path).map_err(|error| anyhow!("cannot read {name}: {}", cause(&error)))?;
    parse(&text).map_err(|(line, message)| {
        anyhow!("{name}:{line}: {message}; the file must be TOML, with text in straight quotes")
    })
}

/// An error has its line, and none of its text, which may be a secret.
fn parse(text: &str) -> Result<Vec<Entry>, (usize, String)> {
    let table = DeTable::parse(text).map_err(|error| {
        let start = error.span().map_or(0, |span| span.start);
        (line_at(text, start), error.message().to_owned())
    })?;
    let mut entries = Vec::new();
    flatten(table.get_ref(), "", text, &mut entries);
    entries.sort_by_key(|entry| entry.line);
    Ok(entries)
}

fn flatten(table: &DeTable<'_>, prefix: &str, text: &str, entries: &mut Vec<Entry>) {
    for (name, value) in table {
        let key = format!("{prefix}{}", name.get_ref());
        let value = match value.get_ref() {
            DeValue::Table(table) if table.is_empty() => Value::EmptyTable,
            DeValue::Table(table) => {
                flatten(table, &format!("{key}."), text, entries);
                continue;
            }
            DeValue::Array(items) => {
                let items = items.iter().map(|item| scalar(item.get_ref()));
                (items.collect::<Option<_>>()).map_or(Value::Nested, Value::List)
            }
            other => scalar(other).map_or(Value::Nested, Value::One),
        };
        let line = line_at(text, name.span().start);
        entries.push(Entry { key, line, value });
    }
}

/// As text, which flags and variables are too.
fn scalar(value: &DeValue<'_>) -> Option<String> {
    Some(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Boolean(value) => value.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(_) | DeValue::Table(_) => return None,
    })
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&it| it == b'\n').count()
}
