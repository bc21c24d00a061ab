//! Kernel symbols, from the text of `/proc/kallsyms`.

use std::ops::Range;

use crate::symbols::is_marker;

/// No function is longer; what lies further from a symbol is code that the list does not have.
const LONGEST_FUNCTION: u64 = 256 << 10;

/// The kernel's functions, sorted by address.
#[derive(Debug, Default)]
pub struct KernelSymbols {
    names: String,
    symbols: Vec<(u64, Range<u32>)>,
}

impl KernelSymbols {
    /// Reads lines of `address type name`. A kernel that hides its addresses gives no symbols.
    pub fn parse(kallsyms: &str) -> Self {
        let mut parsed = Self::default();
        for line in kallsyms.lines() {
            let mut fields = line.split_ascii_whitespace();
            if let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) = (fields.next(), fields.next(), fields.next())
                && let Ok(address @ 1..) = u64::from_str_radix(address, 16)
                // The padding before a function, which never runs.
                && !name.starts_with("__pfx_")
                && !is_marker(name.as_bytes())
            {
                let start = parsed.names.len() as u32;
                parsed.names.push_str(name);
                parsed
                    .symbols
                    .push((address, start..parsed.names.len() as u32));
            }
        }
        parsed.symbols.sort_by_key(|(address, _)| *address);
        // Of aliases, the kernel lists first the one that it prints itself: `memcpy`, not `__pi_memcpy`.
        parsed.symbols.dedup_by_key(|(address, _)| *address);
        parsed
    }

    /// The function that holds `address`.
    pub fn name(&self, address: u64) -> Option<&str> {
        let after = self.symbols.partition_point(|(start, _)| *start <= address);
        let (start, name) = self.symbols[..after].last()?;
        (address - start < LONGEST_FUNCTION)
            .then(|| &self.names[name.start as usize..name.end as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::KernelSymbols;

    #[test]
    fn addresses_find_their_function() {
        let symbols = KernelSymbols::parse(
            "ffffffffc0000000 t ext4_read\t[ext4]\n\
             ffffffff81000000 T first\n\
             ffffffff81000080 D data\n\
             ffffffff810000f0 T __pfx_second\n\
             ffffffff81000100 t second\n\
             garbage\n",
        );
        let name = |low: u64| symbols.name(0xffff_ffff_0000_0000 | low);
        assert_eq!(
            [
                0x80ff_ffff,
                0x8100_00f8,
                0x8100_0100,
                0xa000_0000,
                0xc000_0010
            ]
            .map(name),
            [None, Some("first"), Some("second"), None, Some("ext4_read")]
        );
    }

    #[test]
    fn aliases_and_mapping_symbols_name_nothing() {
        let symbols = KernelSymbols::parse(
            "ffff800008010000 T clear_page\n\
             ffff800008010000 T __pi_clear_page\n\
             ffff800001000000 t $x\t[ext4]\n\
             ffff800001000000 t ext4_read\t[ext4]\n\
             ffff800001000010 t $d\t[ext4]\n",
        );
        assert_eq!(symbols.name(0xffff_8000_0801_0004), Some("clear_page"));
        assert_eq!(symbols.name(0xffff_8000_0100_0014), Some("ext4_read"));
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        assert_eq!(
            KernelSymbols::parse("0000000000000000 T first\n").name(8),
            None
        );
    }
}
