//! Small ELF files: built from the symbolizer's fixtures, or put together around given bytes.

use std::process::Command;

use crate::input::fields;

pub const X86_64: u16 = 62;
pub const AARCH64: u16 = 183;
pub const CODE: u32 = 5;
pub const DATA: u32 = 6;

/// The file `out`, after `script` has run among the fixtures. `$LINK` makes a small library.
pub fn built(architecture: &str, script: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let link = format!(
        "clang-19 --target={architecture}-linux-gnu --ld-path=/usr/bin/ld.lld-19 -w -nostdlib \
         -shared -fPIC -Wl,-z,max-page-size=16,-z,norelro,--build-id -o out"
    );
    let status = Command::new("sh")
        .args(["-ec", &format!("cp \"$FIXTURES\"/* .; {script}")])
        .env(
            "FIXTURES",
            crate::in_repository("symbolizer/tests/fixtures"),
        )
        .env("LINK", link)
        .current_dir(&folder)
        .status();
    assert!(status.unwrap().success(), "{script}");
    std::fs::read(folder.path().join("out")).unwrap()
}

/// A file with these sections: a name, an address and contents. The first is also a segment with
/// `permissions`, and the entry point.
pub fn around(machine: u16, permissions: u32, sections: &[(&str, u64, &[u8])]) -> Vec<u8> {
    const START: u64 = 128;
    let (mut names, mut contents, mut table) = (vec![0], Vec::new(), vec![0; 64]);
    let mut add = |name: usize, kind: u32, flags: u64, address: u64, bytes: &[u8]| {
        let (offset, size) = (START + contents.len() as u64, bytes.len() as u64);
        table.extend(fields![
            name as u32,
            kind,
            flags,
            address,
            offset,
            size,
            0u64,
            0u128
        ]);
        contents.extend(bytes);
        contents.resize(contents.len().next_multiple_of(16), 0);
    };
    for &(name, address, bytes) in sections {
        add(
            names.len(),
            1,
            if name == ".text" { 6 } else { 2 },
            address,
            bytes,
        );
        names.extend(name.bytes().chain([0]));
    }
    add(0, 3, 0, 0, &names);
    let (address, size) = (sections[0].1, sections[0].2.len() as u64);
    let (table_offset, count) = (START + contents.len() as u64, sections.len() as u16 + 2);
    [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
        fields![3u16, machine, 1u32, address, 64u64, table_offset, 0u32],
        fields![64u16, 56u16, 1u16, 64u16, count, count - 1],
        fields![
            1u32,
            permissions,
            START,
            address,
            address,
            size,
            size,
            16u64,
            0u64
        ],
        contents,
        table,
    ]
    .concat()
}
