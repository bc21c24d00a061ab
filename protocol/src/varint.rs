//! LEB128 and zigzag integers.

use crate::{Malformed, Sink};

#[inline]
pub fn put(sink: &mut impl Sink, mut value: u64) {
    while value >= 0x80 {
        sink.put(value as u8 | 0x80);
        value >>= 7;
    }
    sink.put(value as u8);
}

#[inline]
pub fn take_byte(bytes: &mut &[u8]) -> Result<u8, Malformed> {
    let (&first, rest) = bytes.split_first().ok_or(Malformed)?;
    *bytes = rest;
    Ok(first)
}

#[inline]
pub fn take(bytes: &mut &[u8]) -> Result<u64, Malformed> {
    let first = take_byte(bytes)?;
    if first < 0x80 {
        return Ok(first.into());
    }
    let mut value = u64::from(first & 0x7f);
    for shift in (1..10).map(|byte| 7 * byte) {
        let byte = take_byte(bytes)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Malformed)
}

#[inline]
pub fn take_u32(bytes: &mut &[u8]) -> Result<u32, Malformed> {
    u32::try_from(take(bytes)?).map_err(|_| Malformed)
}

#[inline]
pub fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}
