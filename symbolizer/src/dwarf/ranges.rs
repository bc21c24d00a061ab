//! Address ranges: those that an entry declares, and a table to look them up in.

use gimli::{Attribute, AttributeValue, Range, Section, UnitRef};

use super::sections::Reader;

/// Values by ranges that may overlap, as those of functions which the linker has merged do.
pub(super) struct Ranges<T>(Box<[Entry<T>]>);

struct Entry<T> {
    begin: u64,
    length: u32,
    /// How far past `begin` this range or an earlier one goes.
    reach: u32,
    value: T,
}

pub(super) struct RangesBuilder<T>(Vec<Entry<T>>);

impl<T> RangesBuilder<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn add(&mut self, Range { begin, end }: Range, value: T) {
        // Linkers move the code that they discard to address 0.
        if 0 < begin && begin < end {
            self.0.push(Entry {
                begin,
                length: saturated(end - begin),
                reach: 0,
                value,
            });
        }
    }

    pub fn build(mut self) -> Ranges<T> {
        self.0.reverse();
        self.0.sort_by_key(|entry| entry.begin);
        let mut end = 0;
        for entry in &mut self.0 {
            end = end.max(entry.begin + u64::from(entry.length));
            entry.reach = saturated(end - entry.begin);
        }
        Ranges(self.0.into())
    }
}

impl<T> Ranges<T> {
    /// The ranges that hold `address`, each by its start: the nearest first, and equal ones in the
    /// order in which they were added.
    pub fn find(&self, address: u64) -> impl Iterator<Item = (u64, &T)> {
        let after = self.0.partition_point(|entry| entry.begin <= address);
        (self.0[..after].iter().rev())
            .take_while(move |entry| address - entry.begin < entry.reach.into())
            .filter(move |entry| address - entry.begin < entry.length.into())
            .map(|entry| (entry.begin, &entry.value))
    }

    pub fn first(&self, address: u64) -> Option<&T> {
        self.find(address).next().map(|(_, value)| value)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

fn saturated(length: u64) -> u32 {
    length.try_into().unwrap_or(u32::MAX)
}

/// What one pass may read. Any number of entries can name one long list, but honest ones share
/// little, so the work stays in proportion to the file.
pub(super) struct Allowance(usize);

impl Allowance {
    pub fn for_pass(file: &gimli::Dwarf<Reader<'_>>) -> Self {
        let lists = [
            file.ranges.debug_ranges().reader(),
            file.ranges.debug_rnglists().reader(),
            file.debug_line.reader(),
        ];
        Self(lists.iter().map(|it| 2 * it.len()).sum())
    }

    /// An entry of a list costs 1, and a line program its bytes.
    pub fn spend(&mut self, work: usize) -> gimli::Result<()> {
        self.0 = self
            .0
            .checked_sub(work)
            .ok_or(gimli::Error::TooManyIterations)?;
        Ok(())
    }
}

/// The attributes by which an entry says where its code is.
#[derive(Default)]
pub(super) struct Extent<'a> {
    low: Option<AttributeValue<Reader<'a>>>,
    high: Option<AttributeValue<Reader<'a>>>,
    list: Option<AttributeValue<Reader<'a>>>,
}

impl<'a> Extent<'a> {
    pub fn take(&mut self, attribute: &Attribute<Reader<'a>>) {
        match attribute.name() {
            gimli::DW_AT_low_pc => self.low = Some(attribute.value()),
            gimli::DW_AT_high_pc => self.high = Some(attribute.value()),
            gimli::DW_AT_ranges => self.list = Some(attribute.value()),
            _ => {}
        }
    }

    pub fn for_each(
        self,
        unit: UnitRef<'_, Reader<'a>>,
        allowance: &mut Allowance,
        mut visit: impl FnMut(Range),
    ) -> gimli::Result<()> {
        if let Some(list) = self.list {
            if let Some(mut ranges) = unit.attr_ranges(list)? {
                while let Some(entry) = ranges.next_raw()? {
                    allowance.spend(1)?;
                    ranges.convert_raw(entry)?.into_iter().for_each(&mut visit);
                }
            }
        } else if let (Some(low), Some(high)) = (self.low, self.high)
            && let Some(begin) = unit.attr_address(low)?
        {
            let end = match high {
                AttributeValue::Udata(length) => begin.checked_add(length),
                address => unit.attr_address(address)?,
            };
            end.into_iter().for_each(|end| visit(Range { begin, end }));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_ranges_are_all_found_and_discarded_code_is_not() {
        let mut ranges = RangesBuilder::new();
        let all = [(30, 40), (10, 100), (0, 200), (30, 40), (50, 60), (70, 70)];
        for (index, (begin, end)) in all.into_iter().enumerate() {
            ranges.add(Range { begin, end }, index);
        }
        let ranges = ranges.build();
        let at = |address| Vec::from_iter(ranges.find(address).map(|(_, &index)| index));
        let expected = [&[][..], &[0, 3, 1], &[1], &[4, 1], &[1], &[]];
        assert_eq!([9, 30, 40, 59, 70, 100].map(at), expected);
    }
}
