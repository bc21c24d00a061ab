//! The recordings of .NET 11 that the repository has.

use std::io::Read;

use ruzstd::decoding::StreamingDecoder;

/// A file of the archive `name`.
pub fn file(name: &str, file: &str) -> Vec<u8> {
    let path = crate::in_repository(&format!("dotnet/tests/recordings/{name}.tar.zst"));
    let packed = std::fs::read(path).unwrap();
    let mut archive = tar::Archive::new(StreamingDecoder::new(&packed[..]).unwrap());
    let mut entries = archive.entries().unwrap().map(Result::unwrap);
    let mut entry = entries
        .find(|it| it.path().unwrap().ends_with(file))
        .unwrap();
    let mut bytes = Vec::new();
    entry.read_to_end(&mut bytes).unwrap();
    bytes
}
