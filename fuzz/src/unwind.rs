//! The unwind compiler: `.eh_frame`, `.debug_frame`, and rules that are inferred from machine code.
//!
//! An input is an ELF file, or the parts of one: a head, code and `.eh_frame`.

use awaitscope_symbolizer::Binary;
use awaitscope_symbolizer::unwind::{Cfa, Coverage, Register, Rule, Saved, UnwindTable};
use object::{Object, ObjectSection};

use crate::input::{self, fields};
use crate::{Target, elf};

/// Finds rows.
pub const TARGET: Target = Target { check, seeds };

fn check(bytes: &[u8]) -> usize {
    let file = match input::first_parts(bytes) {
        [&[machine, a, b, c, d], code, eh_frame] => {
            let address = |bytes| u64::from(u16::from_le_bytes(bytes));
            let sections = [
                (".text", address([a, b]), code),
                (".eh_frame", address([c, d]), eh_frame),
            ];
            elf::around(machine.into(), elf::CODE, &sections)
        }
        _ => bytes.to_vec(),
    };
    let Ok(binary) = Binary::from_bytes(file) else {
        return 0;
    };
    let table = UnwindTable::compile(&binary);
    check_table(&table);
    let stored = UnwindTable::from_stored(&table.to_stored()).unwrap();
    assert_eq!(
        (stored.rows(), stored.rules()),
        (table.rows(), table.rules())
    );
    // It compiles the table again.
    if bytes.len().is_multiple_of(8) {
        assert!(Coverage::of(&binary).percent() <= 100);
    }
    table.rows().len()
}

/// What the sampler's binary search and its register file rely on.
pub(crate) fn check_table(table: &UnwindTable) {
    let (rows, rules) = (table.rows(), table.rules());
    assert!(rows.is_sorted_by(|one, next| one.offset < next.offset && one.rule != next.rule));
    assert!(rows.iter().all(|row| usize::from(row.rule) < rules.len()));
    assert_eq!(rules[0], Rule::Missing);
    for rule in rules {
        let Rule::Frame {
            cfa,
            return_address,
            frame_pointer,
            spare,
        } = *rule
        else {
            continue;
        };
        assert_ne!(return_address, Saved::Unchanged);
        if let Cfa::Offset(Register(number), _) | Cfa::Saved(Register(number), ..) = cfa {
            assert!(number < 32);
        }
        for saved in [return_address, frame_pointer, spare] {
            assert!(!matches!(saved, Saved::InRegister(Register(32..))));
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    const BARE: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";
    let mut seeds = Vec::new();
    let mut add = |architecture, machine: u16, script: &str| {
        let file = elf::built(architecture, script);
        let parsed = object::File::parse(&*file).unwrap();
        let section = |name| {
            let section = parsed.section_by_name(name)?;
            Some((section.address() as u16, section.data().unwrap()))
        };
        if let Some(code) = section(".text") {
            let rules = section(".eh_frame").unwrap_or_default();
            let head = fields![machine as u8, code.0, rules.0];
            seeds.push(input::join(&[&head, code.1, rules.1]));
        }
        seeds.push(file);
    };
    for (architecture, machine) in [("x86_64", elf::X86_64), ("aarch64", elf::AARCH64)] {
        for script in [
            "$LINK -O2 -s frames.c calls.c",
            "$LINK -O2 frames.c; llvm-objcopy-19 --strip-sections out",
            &format!("$LINK -O2 -s {BARE} frames.c calls.c"),
            &format!("$LINK -O0 {BARE} frames.c"),
            &format!("$LINK -Os -gline-tables-only {BARE} frames.c"),
        ] {
            add(architecture, machine, script);
        }
    }
    add("aarch64", elf::AARCH64, "$LINK stubs_aarch64.s");
    if cfg!(target_arch = "x86_64") {
        // GCC realigns stacks through a register, and describes that with expressions.
        for flags in ["", BARE] {
            let script = format!("gcc -O2 -fPIC {flags} -c frames.c; $LINK -s frames.o");
            add("x86_64", elf::X86_64, &script);
        }
    }
    seeds
}
