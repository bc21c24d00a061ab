//! Inputs that are a series of steps: each a byte that says what to do, a length and arguments.
//! The target puts the right sizes and counts around them, so that mutations get past those.

/// In place of a length, which then follows in two bytes.
const LONG: u8 = 255;

pub fn step(what: u8, arguments: &[&[u8]]) -> Vec<u8> {
    let arguments = arguments.concat();
    let [low, high] = u16::try_from(arguments.len()).unwrap().to_le_bytes();
    match (low, high) {
        (low, 0) if low != LONG => [vec![what, low], arguments].concat(),
        _ => [vec![what, LONG, low, high], arguments].concat(),
    }
}

/// Any bytes are a script.
pub fn steps(mut bytes: &[u8]) -> impl Iterator<Item = (u8, Arguments<'_>)> {
    std::iter::from_fn(move || {
        let (what, length, rest) = match *bytes {
            [what, LONG, low, high, ref rest @ ..] => (what, u16::from_le_bytes([low, high]), rest),
            [what, length, ref rest @ ..] => (what, length.into(), rest),
            _ => return None,
        };
        let (arguments, rest) = rest.split_at(rest.len().min(length.into()));
        bytes = rest;
        Some((what, Arguments(arguments)))
    })
}

/// What is left of a step. Past its end there are zeros.
pub struct Arguments<'a>(pub &'a [u8]);

impl Arguments<'_> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().map_or(0, |byte| *byte)
    }

    /// One of [`numbers`]. A single byte can also stand for the largest ones.
    pub fn number(&mut self) -> u64 {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte();
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        match number {
            125 => u32::MAX.into(),
            126 => 1 << 63,
            127 => u64::MAX,
            _ => number,
        }
    }

    /// All that is left, as numbers.
    pub fn numbers(mut self) -> Vec<u64> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| self.number())).collect()
    }
}

/// In LEB128.
pub fn numbers(numbers: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for mut number in numbers.iter().copied() {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
    bytes
}
