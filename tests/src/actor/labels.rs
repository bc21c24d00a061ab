//! The process labels in a pprof file. The field numbers are those of its `profile.proto`.

use std::path::Path;
use std::process::Command;

/// Some samples of one process.
#[derive(Debug)]
pub struct Labelled {
    /// The label `pid`.
    pub pid: Option<String>,
    /// The label `comm`.
    pub name: String,
    /// How many.
    pub samples: u64,
}

/// The labels of each stack in the `.pb.gz` file at `path`.
pub fn read_labels(path: &Path) -> Vec<Labelled> {
    let unzipped = Command::new("gzip").arg("-dc").arg(path).output();
    let profile = unzipped.unwrap().stdout;
    let strings = fields(&profile, 6);
    let text = |message, number| {
        let index = varint(&mut fields(message, number)[0]);
        String::from_utf8_lossy(strings[index as usize]).into_owned()
    };
    let labelled = |sample| {
        let label = |key| fields(sample, 3).into_iter().find(|it| text(it, 1) == key);
        Labelled {
            pid: label("pid").map(|it| text(it, 2)),
            name: text(label("comm").unwrap(), 2),
            samples: varint(&mut fields(sample, 2)[0]),
        }
    };
    fields(&profile, 2).into_iter().map(labelled).collect()
}

/// The bytes of each field with this number. All of pprof's are varints or have a length.
fn fields(mut message: &[u8], number: u64) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let key = varint(&mut message);
        let length = match key % 8 {
            0 => message.iter().position(|&byte| byte < 0x80).unwrap() + 1,
            _ => varint(&mut message) as usize,
        };
        let bytes = message.split_off(..length).unwrap();
        found.extend((key / 8 == number).then_some(bytes));
    }
    found
}

fn varint(bytes: &mut &[u8]) -> u64 {
    match *bytes.split_off_first().unwrap() {
        last @ ..0x80 => last.into(),
        more => u64::from(more - 0x80) | varint(bytes) << 7,
    }
}
