//! The rules of `.eh_frame` as bytes, for a later run. Inferred rules are never stored, so an entry
//! depends on nothing but what its key was made from.

use super::cfi::EhFrameSource;
use super::{Builder, Cfa, Register, Row, Rule, Saved, UnwindTable};
use crate::Binary;

/// Keeps bytes from run to run, for one version of this crate.
pub trait TableStore {
    /// Names an entry.
    type Key;

    /// Other `sources` must give another key, whatever the `build_id`. `None` if it keeps nothing.
    fn key(&self, build_id: Option<&str>, sources: [&[u8]; 2]) -> Option<Self::Key>;

    /// What was saved under `key`.
    fn load(&self, key: &Self::Key) -> Option<Vec<u8>>;

    /// It may fail silently.
    fn save(&self, key: &Self::Key, bytes: &[u8]);
}

/// A smaller section is compiled in about 20 ms.
const LEAST_STORED_BYTES: usize = 1 << 20;

/// The rules of `source`, which is that of `binary`.
pub(super) fn rules(
    binary: &Binary,
    source: EhFrameSource<'_>,
    store: &impl TableStore,
) -> Builder {
    let layout = || {
        format!(
            "{:?}",
            (source.machine, source.address, binary.code_layout())
        )
    };
    let key = |bytes: &[u8]| store.key(binary.build_id(), [layout().as_bytes(), bytes]);
    let is_large = source.bytes.len() >= LEAST_STORED_BYTES;
    let Some(wanted) = is_large.then(|| key(source.bytes)).flatten() else {
        return source.compile(binary);
    };
    if let Some(builder) = store.load(&wanted).and_then(|bytes| decode(&bytes)) {
        return builder;
    }
    // The file's owner could change it between the hash and the compilation.
    let bytes = &source.bytes.to_vec();
    let builder = EhFrameSource { bytes, ..source }.compile(binary);
    if let Some(key) = key(bytes) {
        store.save(&key, &encode(&builder.table));
    }
    builder
}

/// The counts of rules and rows, the rules, then each row's distance and rule, all as LEB128. A
/// checksum follows.
pub(super) fn encode(table: &UnwindTable) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut put = |mut number: u32| {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    };
    put(table.rules().len() as u32);
    put(table.rows().len() as u32);
    let fields = table.rules().iter().flat_map(|&rule| rule_fields(rule));
    fields.for_each(|field| put(field.cast_unsigned()));
    let mut last = 0;
    for row in table.rows() {
        put(row.offset - std::mem::replace(&mut last, row.offset));
        put(row.rule.into());
    }
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

pub(super) fn decode(bytes: &[u8]) -> Option<Builder> {
    let (body, checksum) = bytes.split_last_chunk()?;
    if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
        return None;
    }
    let mut rest = body.iter();
    let mut take = || {
        let mut number = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte = *rest.next()?;
            number |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    };
    let (rule_count, row_count) = (take()?, take()?);
    let mut rules = Vec::new();
    for _ in 0..rule_count {
        let mut fields = Fields::default();
        for field in &mut fields {
            *field = take()?.cast_signed();
        }
        rules.push(rule_of(fields)?);
    }
    let (mut rows, mut offset) = (Vec::with_capacity(body.len().min(row_count as usize)), 0u32);
    for _ in 0..row_count {
        offset = offset.checked_add(take()?)?;
        let rule = take().filter(|&it| it < rule_count)?.try_into().ok()?;
        rows.push(Row { offset, rule });
    }
    // The sampler searches the rows, and trusts their order.
    let is_next = |one: &Row, next: &Row| one.offset < next.offset && one.rule != next.rule;
    rows.is_sorted_by(is_next)
        .then(|| Builder::resume(rows, rules))?
}

/// A kind, the CFA's three numbers, and a kind and a number for each of three registers.
type Fields = [i32; 10];

fn rule_fields(rule: Rule) -> Fields {
    let bare = |kind| [kind, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let (cfa, saved) = match rule {
        Rule::Missing => return bare(0),
        Rule::Unsupported => return bare(1),
        Rule::Root => return bare(2),
        Rule::Signal => return bare(3),
        Rule::Frame {
            cfa,
            return_address,
            frame_pointer,
            spare,
        } => (cfa, [return_address, frame_pointer, spare]),
    };
    let mut fields = Fields::default();
    fields[..4].copy_from_slice(&match cfa {
        Cfa::Offset(register, offset) => [4, register.0.into(), offset, 0],
        Cfa::Saved(register, offset, addend) => [5, register.0.into(), offset, addend.into()],
        Cfa::Plt(threshold) => [6, threshold.into(), 0, 0],
    });
    let saved = saved.map(|saved| match saved {
        Saved::Unchanged => [0, 0],
        Saved::AtCfa(offset) => [1, offset],
        Saved::AtFramePointer(offset) => [2, offset],
        Saved::InRegister(register) => [3, register.0.into()],
        Saved::Lost => [4, 0],
    });
    fields[4..].copy_from_slice(saved.as_flattened());
    fields
}

fn rule_of([kind, small, offset, addend, saved @ ..]: Fields) -> Option<Rule> {
    let register = |number: i32| (0..32).contains(&number).then_some(Register(number as u8));
    let cfa = match kind {
        0 => return Some(Rule::Missing),
        1 => return Some(Rule::Unsupported),
        2 => return Some(Rule::Root),
        3 => return Some(Rule::Signal),
        4 => Cfa::Offset(register(small)?, offset),
        5 => Cfa::Saved(register(small)?, offset, addend as i16),
        6 => Cfa::Plt(small as u8),
        _ => return None,
    };
    let saved = |at: usize| match (saved[at], saved[at + 1]) {
        (0, _) => Some(Saved::Unchanged),
        (1, offset) => Some(Saved::AtCfa(offset)),
        (2, offset) => Some(Saved::AtFramePointer(offset)),
        (3, number) => register(number).map(Saved::InRegister),
        (4, _) => Some(Saved::Lost),
        _ => None,
    };
    Some(Rule::Frame {
        cfa,
        return_address: saved(0).filter(|&it| it != Saved::Unchanged)?,
        frame_pointer: saved(2)?,
        spare: saved(4)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_right_checksum_does_not_make_an_impossible_table_count() {
        let is_taken = |rule: [u8; 10], rows: [u8; 4]| {
            let body = [&[3, 2][..], &[0; 10], &[1], &[0; 9], &rule, &rows].concat();
            decode(&[&body[..], &crc32fast::hash(&body).to_le_bytes()].concat()).is_some()
        };
        let (rule, rows) = ([4, 7, 8, 0, 3, 30, 0, 0, 0, 0], [9, 2, 9, 0]);
        assert!(is_taken(rule, rows));
        assert!(!is_taken(rule, [9, 2, 0, 0]), "two rows at one offset");
        for (field, value) in [(1, 32), (4, 0), (5, 32)] {
            let mut rule = rule;
            rule[field] = value;
            assert!(!is_taken(rule, rows), "field {field}");
        }
    }

    #[test]
    fn each_kind_of_rule_comes_back_and_damage_is_noticed() {
        let frame = |cfa, return_address, frame_pointer, spare| Rule::Frame {
            cfa,
            return_address,
            frame_pointer,
            spare,
        };
        let (link, far) = (Saved::InRegister(Register(30)), Saved::AtCfa(i32::MIN));
        let rules = [
            Rule::Unsupported,
            Rule::Root,
            Rule::Signal,
            frame(Cfa::Offset(Register(7), i32::MAX), far, link, Saved::Lost),
            frame(Cfa::Plt(11), link, Saved::Unchanged, far),
            frame(
                Cfa::Saved(Register(6), -8, -16),
                far,
                Saved::AtFramePointer(-24),
                link,
            ),
        ];
        let ranges = (1..).map(|number: u32| number << 29..(number << 29) + number);
        let table = UnwindTable::from_ranges(rules.into_iter().zip(ranges).map(|it| (it.1, it.0)));
        let mut bytes = encode(&table);
        let back = decode(&bytes).unwrap().table;
        assert_eq!((back.rows(), back.rules()), (table.rows(), table.rules()));
        for at in 0..bytes.len() {
            assert!(decode(&bytes[..at]).is_none());
            bytes[at] ^= 1;
            assert!(decode(&bytes).is_none());
            bytes[at] ^= 1;
        }
    }
}
