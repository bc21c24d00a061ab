//! Holds the sizes in a `perf.data` against its length. The reader allocates whatever they claim.

use awaitscope_dotnet::nettrace::{Cursor, Malformed};

const PIPE_HEADER_BYTES: u64 = 16;
const BUILD_IDS: u32 = 2;
const EVENT_DESCRIPTIONS: u32 = 12;
const AUXTRACE_RECORD: u32 = 71;
const FEATURE_RECORD: u32 = 80;
/// A record's header, a process id and 24 bytes of build id.
const SMALLEST_BUILD_ID_RECORD: usize = 36;

/// How perf wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    File,
    Pipe,
}

pub fn check(file: &[u8]) -> Result<Layout, Malformed> {
    let mut header = Cursor::new(file);
    let (_magic, size) = (header.u64()?, header.u64()?);
    if size == PIPE_HEADER_BYTES {
        return records(header).map(|()| Layout::Pipe);
    }
    let _attribute_bytes = header.u64()?;
    section(file, &mut header)?;
    let (data, mut table) = section(file, &mut header)?;
    section(file, &mut header)?;
    records(data)?;
    let flags: [u8; 32] = header.array()?;
    for number in (0..256).filter(|&bit| flags[bit as usize / 8] >> (bit % 8) & 1 != 0) {
        feature(number, section(file, &mut table)?.0)?;
    }
    Ok(Layout::File)
}

/// The section whose offset and size come next in `table`, and all after it.
fn section<'a>(
    file: &'a [u8],
    table: &mut Cursor<'_>,
) -> Result<(Cursor<'a>, Cursor<'a>), Malformed> {
    let mut rest = Cursor::new(file);
    rest.bytes(table.u64()? as usize)?;
    Ok((rest.part(table.u64()? as usize)?, rest))
}

/// The reader itself finds a record that is cut, and keeps those before it.
fn records(mut data: Cursor<'_>) -> Result<(), Malformed> {
    while let Ok((kind, mut body)) = record(&mut data) {
        match kind {
            AUXTRACE_RECORD => _ = data.bytes(body.u64()? as usize)?,
            FEATURE_RECORD => feature(body.u64()? as u32, body)?,
            _ => {}
        }
    }
    Ok(())
}

fn record<'a>(data: &mut Cursor<'a>) -> Result<(u32, Cursor<'a>), Malformed> {
    let (kind, _flags, size) = (data.u32()?, data.u16()?, data.u16()?);
    let body = usize::from(size).checked_sub(8).ok_or(Malformed)?;
    Ok((kind, data.part(body)?))
}

fn feature(number: u32, mut body: Cursor<'_>) -> Result<(), Malformed> {
    match number {
        BUILD_IDS => {
            while !body.is_empty() {
                record(&mut body)?.1.bytes(SMALLEST_BUILD_ID_RECORD - 8)?;
            }
        }
        EVENT_DESCRIPTIONS => {
            let (events, attribute_bytes) = (body.u32()?, body.u32()? as usize);
            for _ in 0..events {
                body.bytes(attribute_bytes)?;
                let (ids, name_bytes) = (body.u32()? as usize, body.u32()? as usize);
                body.bytes(name_bytes + 8 * ids)?;
            }
        }
        _ => {}
    }
    Ok(())
}
