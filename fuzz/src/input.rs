//! Takes an input apart, for targets that need more than one run of bytes.

/// Between parts. Unlike a length, it stays right when a mutation inserts bytes.
const SEPARATOR: &[u8] = b"\xfe<part>\xfe";

/// Concatenates the little-endian bytes of numbers.
macro_rules! fields {
    ($($number:expr),* $(,)?) => { [$(&$number.to_le_bytes()[..]),*].concat() };
}
pub(crate) use fields;

pub fn join(parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let parts: Vec<_> = parts.iter().map(AsRef::as_ref).collect();
    parts.join(SEPARATOR)
}

pub fn parts(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(bytes, SEPARATOR).chain([bytes.len()]);
    ends.map(move |end| &bytes[std::mem::replace(&mut start, end + SEPARATOR.len())..end])
}

/// The first `N` parts. Those that are missing are empty.
pub fn first_parts<const N: usize>(bytes: &[u8]) -> [&[u8]; N] {
    let mut parts = parts(bytes);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

/// `bytes` as reads might bring them. Where they are cut depends on them alone.
pub fn pieces(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut turn = bytes.len();
    std::iter::from_fn(move || {
        turn += usize::from(*bytes.first()?) + 1;
        let size = [1, 3, 17, 64, 211, 1000, 2][turn % 7];
        bytes.split_off(..size.min(bytes.len()))
    })
}

/// A field of a protobuf message that has bytes, or another message.
#[cfg(feature = "agent")]
pub fn message(tag: u64, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [
        crate::script::numbers(&[tag << 3 | 2, body.len() as u64]),
        body,
    ]
    .concat()
}

/// Fields of a protobuf message that are numbers, each with its tag.
#[cfg(feature = "agent")]
pub fn tagged(fields: &[(u64, u64)]) -> Vec<u8> {
    let encode = |&(tag, value): &(u64, u64)| crate::script::numbers(&[tag << 3, value]);
    fields.iter().flat_map(encode).collect()
}

/// With a zero at its end.
pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16()
        .chain([0])
        .flat_map(u16::to_le_bytes)
        .collect()
}
