//! Reads little-endian fields off the front of a slice.

/// The bytes end too soon, or hold a value that cannot be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a field is missing or impossible")]
pub struct Malformed;

/// The bytes that are still to be read.
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    /// Starts at the first of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// What is left.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// Whether nothing is left.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next `count` bytes.
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(Malformed)
    }

    /// A cursor over the next `count` bytes.
    pub fn part(&mut self, count: usize) -> Result<Self, Malformed> {
        self.bytes(count).map(Self)
    }

    /// The next `N` bytes.
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (first, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*first)
    }

    /// One byte.
    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_le_bytes)
    }

    /// Two bytes.
    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_le_bytes)
    }

    /// Four bytes.
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_le_bytes)
    }

    /// Eight bytes.
    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_le_bytes)
    }

    /// Unsigned LEB128.
    pub fn varint(&mut self) -> Result<u64, Malformed> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed)
    }

    /// Unsigned LEB128 that fits in 32 bits.
    pub fn varint32(&mut self) -> Result<u32, Malformed> {
        self.varint()?.try_into().map_err(|_| Malformed)
    }

    /// Zigzag, then LEB128.
    pub fn zigzag(&mut self) -> Result<i64, Malformed> {
        let value = self.varint()?;
        Ok((value >> 1) as i64 ^ -((value & 1) as i64))
    }

    /// UTF-16 up to a NUL.
    pub fn utf16(&mut self) -> Result<String, Malformed> {
        let (units, _) = self.0.as_chunks::<2>();
        let length = units.iter().position(|unit| *unit == [0, 0]);
        let units = &units[..length.ok_or(Malformed)?];
        self.bytes(2 * units.len() + 2)?;
        let characters = char::decode_utf16(units.iter().copied().map(u16::from_le_bytes));
        let mut text = String::with_capacity(units.len());
        text.extend(characters.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)));
        Ok(text)
    }

    /// UTF-8 after its length in LEB128.
    pub fn utf8(&mut self) -> Result<String, Malformed> {
        let length = self.varint32()?;
        Ok(String::from_utf8_lossy(self.bytes(length as usize)?).into_owned())
    }
}
