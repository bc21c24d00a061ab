//! .NET's files: metadata, IL, portable PDBs, ReadyToRun code and single-file bundles.
//!
//! An input is a bundle, or has two parts: an assembly and its PDB.

use std::io::Write;

use awaitscope_dotnet::assembly::{
    Assembly, Bundle, Bytes, Deployment, IlOffset, MethodToken, Pdb, ReadyToRun, Rva,
};
use awaitscope_dotnet::symbols::{role_of, written_name};
use awaitscope_dotnet_sdk::Sdk;
use flate2::write::DeflateEncoder;

use crate::input::{self, fields};
use crate::{Target, elf, recordings};

/// Finds methods, awaits, lines and files.
pub const TARGET: Target = Target { check, seeds };

/// Of types, methods and functions. The questions are the check's, so their number is no finding.
const MOST_ASKED: usize = 64;

fn check(bytes: &[u8]) -> usize {
    let [file, pdb] = input::first_parts(bytes).map(|part| Bytes::new(part.to_vec()));
    let mut found = check_bundle(&file);
    if let Ok(Some(image)) = ReadyToRun::parse(file.clone()) {
        found += check_image(&image);
    }
    if let Ok(assembly) = Assembly::parse(file) {
        assembly.pdb_links();
        let pdb = assembly.embedded_pdb().unwrap_or_else(|| Pdb::parse(&pdb));
        found += check_assembly(&assembly, pdb.ok().as_ref());
    }
    found
}

fn check_assembly(assembly: &Assembly, pdb: Option<&Pdb>) -> usize {
    let metadata = assembly.metadata();
    metadata.assembly_name();
    metadata.references().take(MOST_ASKED).for_each(drop);
    metadata.find_type("System", "Object");
    let (mut found, mut methods_left) = (0, 2 * MOST_ASKED);
    for each in metadata.types().take(MOST_ASKED) {
        let type_name = metadata.full_type_name(each).unwrap_or_default();
        metadata.nested_type(each, "<>c");
        metadata.find_field(each, "<>1__state");
        metadata.find_method(each, "MoveNext");
        metadata.type_parameters(each).for_each(drop);
        for method in metadata.methods(each).take(methods_left.min(12)) {
            methods_left -= 1;
            let name = metadata.method_name(method).unwrap_or_default();
            role_of(&type_name, name);
            let written = written_name(&type_name, name);
            assert!(written.len() <= 3 * (type_name.len() + name.len()) + 32);
            found += 1 + check_method(assembly, pdb, method);
        }
    }
    found
}

fn check_method(assembly: &Assembly, pdb: Option<&Pdb>, method: MethodToken) -> usize {
    let metadata = assembly.metadata();
    metadata.method_type(method);
    metadata.method_parameters(method).for_each(drop);
    metadata.is_runtime_async(method);
    metadata.state_machine(method);
    let awaits = assembly.awaits(method);
    let mut lines = Vec::from_iter(pdb.and_then(|pdb| pdb.line(assembly, method, IlOffset(7))));
    for each in awaits
        .first()
        .into_iter()
        .chain(awaits.iter().skip(1).last())
    {
        assembly.awaited_name(each);
        assembly.awaited_call(each);
        let next = assembly.awaits_after(method, each).unwrap_or_default();
        assert!(next.iter().all(|it| awaits.contains(it)));
        lines.extend(pdb.and_then(|pdb| pdb.await_line(assembly, method, each.state)));
    }
    awaits.len() + lines.len()
}

fn check_image(image: &ReadyToRun) -> usize {
    image.address_of(0x400);
    let ranges: Vec<_> = image.unwind_rules().map(|(range, _)| range).collect();
    assert!(ranges.iter().all(|range| range.start <= range.end));
    assert!(ranges.is_sorted_by(|one, next| one.end <= next.start));
    let functions = image.functions().take(2 * MOST_ASKED);
    let middles = functions.map(|it| Rva(it.start.0.midpoint(it.end.0)));
    middles.filter_map(|at| image.find(at)).count()
}

fn check_bundle(file: &Bytes) -> usize {
    Deployment::of_executable(file);
    let Ok(Some(bundle)) = Bundle::parse(file) else {
        return 0;
    };
    for each in bundle.files().iter().take(4) {
        bundle.file_at(each.offset);
        if let Ok(contents) = each.contents() {
            assert!(each.compressed || contents.len() <= file.len());
        }
    }
    bundle.files().len()
}

fn seeds() -> Vec<Vec<u8>> {
    let read = |path: std::path::PathBuf| std::fs::read(path).unwrap();
    let app = |name: &str| Sdk::newest().project(format!("dotnet/tests/apps/{name}"));
    let awaits = app("awaits").build().dll();
    let mut seeds = vec![
        input::join(&[read(awaits.clone()), read(awaits.with_extension("pdb"))]),
        input::join(&["Scenes.dll", "Scenes.pdb"].map(|it| recordings::file("runtime-async", it))),
        read(app("names").property("DebugType", "embedded").build().dll()),
        bundle(),
    ];
    for major in [8, 10] {
        let sdk = Sdk::version(major);
        let precompiled = |name| read(sdk.runtime().framework().join(format!("System.{name}.dll")));
        seeds.extend(["Net.WebProxy", "Resources.Writer"].map(precompiled));
    }
    seeds
}

/// Of version 6, with a plain file and a compressed one.
fn bundle() -> Vec<u8> {
    const MARK: &[u8] = b"\x8b\x12\x02\xb9\x6a\x61\x20\x38\x72\x7b\x93\x02\x14\xd7\xa0\x32\
        \x13\xf5\xb9\xe6\xef\xae\x33\x18\xee\x3b\x2d\xce\x24\xb3\x6a\xae";
    const FILES: u64 = 512;
    let plain = [b'x'; 40];
    let mut packer = DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(&plain).unwrap();
    let packed = packer.finish().unwrap();
    let (size, packed_size) = (plain.len() as u64, packed.len() as u64);
    let data = [&fields![FILES + size + packed_size], MARK].concat();
    let mut host = elf::around(elf::X86_64, elf::DATA, &[(".data", 0x1000, &data)]);
    host.resize(FILES as usize, 0);
    let manifest: [&[u8]; 7] = [
        &fields![6u32, 0u32, 2u32],
        b"\x02id",
        &[0; 40],
        &fields![FILES, size, 0u64, 1u8],
        b"\x05A.dll",
        &fields![FILES + size, size, packed_size, 1u8],
        b"\x05B.dll",
    ];
    [host, plain.into(), packed, manifest.concat()].concat()
}
