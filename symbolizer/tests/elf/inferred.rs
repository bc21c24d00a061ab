//! Unwind rules for code that has no call frame information.

use awaitscope_symbolizer::Binary;
use awaitscope_symbolizer::unwind::{Cfa, Register, Rule, Saved, UnwindTable};
use object::{Architecture, Object, ObjectSection, ObjectSymbol};

use crate::fixture::{CPP, Fixture};
use crate::symbols::libraries;
use crate::truth::{Score, instructions};

const AARCH64: &str = "clang-19 --target=aarch64-linux-gnu --ld-path=/usr/bin/ld.lld-19 -nostdlib";
const X86_64: &str = "clang-19 --target=x86_64-linux-gnu --ld-path=/usr/bin/ld.lld-19 -nostdlib";

/// The rules of a fixture, by the addresses that it had before it was stripped.
struct Rules {
    whole: Vec<u8>,
    binary: Binary,
    table: UnwindTable,
}

impl Rules {
    fn after(fixture: &Fixture, strip: &str) -> Self {
        let whole = fixture.bytes();
        fixture.run(strip);
        let binary = Binary::from_bytes(fixture.bytes()).unwrap();
        Self {
            whole,
            table: UnwindTable::compile(&binary),
            binary,
        }
    }

    fn stripped(command: &str) -> Self {
        let fixture = Fixture::new();
        fixture.run(command);
        Self::after(&fixture, "llvm-strip-19 cart")
    }

    fn elf(&self) -> object::File<'_> {
        object::File::parse(&*self.whole).unwrap()
    }

    fn address(&self, symbol: &str) -> u64 {
        self.elf().symbol_by_name(symbol).unwrap().address()
    }

    fn at(&self, address: u64) -> Rule {
        (self.table).rule_at(self.binary.offset_of(address).unwrap().0 as u32)
    }

    /// At each instruction of a section, if there is one.
    fn of_section(&self, name: &str) -> Vec<Rule> {
        let elf = self.elf();
        let Some(section) = elf.section_by_name(name) else {
            return Vec::new();
        };
        let instructions = instructions(section.data().unwrap(), elf.architecture());
        let rule = |(at, _)| self.at(section.address() + at as u64);
        instructions.into_iter().map(rule).collect()
    }

    /// The rule at the start of any function.
    fn entry(&self) -> Rule {
        let (cfa, return_address) = match self.elf().architecture() {
            Architecture::X86_64 => (Cfa::Offset(Register(7), 8), Saved::AtCfa(-8)),
            _ => (
                Cfa::Offset(Register(31), 0),
                Saved::InRegister(Register(30)),
            ),
        };
        Rule::Frame {
            cfa,
            return_address,
            frame_pointer: Saved::Unchanged,
            spare: Saved::Unchanged,
        }
    }
}

/// Some differences are the C library's: its `mpn` routines push registers without saying so.
fn assert_inferred_well(path: &str) {
    let score = Score::of(&std::fs::read(path).expect(path), true);
    println!("{path}: {score}");
    assert!(score.covered_percent() > 98.0, "{score}");
    assert!(score.wrong_percent() < 0.1, "{score}: {:x?}", score.wrong);
}

#[test]
fn agree_with_the_tables_of_this_machines_c_library() {
    assert_inferred_well(&format!(
        "/usr/lib/{}-linux-gnu/libc.so.6",
        std::env::consts::ARCH
    ));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn agree_with_the_tables_of_the_c_library_of_aarch64() {
    assert_inferred_well("/usr/aarch64-linux-gnu/lib/libc.so.6");
}

#[test]
fn agree_with_the_compiler_on_frames_of_every_shape() {
    let fixture = Fixture::new();
    for compiler in ["cc", X86_64, AARCH64] {
        for flags in [
            "-O0",
            "-Os -fno-omit-frame-pointer",
            "-O2 -fomit-frame-pointer",
            "-O2 -fomit-frame-pointer -fstack-clash-protection",
        ] {
            let command = format!("{compiler} {flags} -fPIC -shared frames.c -o cart");
            fixture.run(&command);
            for stripped in [false, true] {
                let score = Score::of(&fixture.bytes(), stripped);
                assert!(score.instructions > 100, "{command}");
                // For one instruction after its probing loop, Clang counts from r11, which equals rsp.
                let is_probed = matches!(
                    score.wrong[..],
                    [(_, Rule::Frame { cfa: Cfa::Offset(Register(11), truth), .. }, Rule::Frame { cfa, .. })]
                        if cfa == Cfa::Offset(Register(7), truth)
                );
                assert!(
                    score.wrong.is_empty() || is_probed,
                    "{command}: {:x?}",
                    score.wrong
                );
                assert!(score.missing.is_empty(), "{command}: {:x?}", score.missing);
            }
        }
    }
}

#[test]
fn cover_the_plt_of_each_linker() {
    for (fixture, command) in libraries() {
        let rules = Rules::after(&fixture, "llvm-strip-19 -R .eh_frame -R .eh_frame_hdr cart");
        let depth = |rule: &Rule| match *rule {
            Rule::Frame {
                cfa: Cfa::Offset(Register(7 | 31), depth),
                ..
            } => Some(depth),
            _ => None,
        };
        let plt: Vec<_> = rules.of_section(".plt").iter().filter_map(depth).collect();
        // The header ends with two words pushed, and the entries start with none.
        let outermost = depth(&rules.entry()).unwrap();
        assert_eq!(plt.iter().max(), Some(&(outermost + 16)), "{command}");
        assert!(plt.contains(&outermost), "{command}");
        assert_eq!(plt.len(), rules.of_section(".plt").len(), "{command}");
        for name in [".plt.sec", ".plt.got", ".iplt"] {
            let found = rules.of_section(name);
            assert!(
                found.first().is_none_or(|&it| it == rules.entry())
                    && !found.contains(&Rule::Missing),
                "{command}"
            );
        }
    }
}

#[test]
fn cover_the_start_files() {
    for flags in [
        "",
        "-no-pie",
        "-B/usr/lib/llvm-19/bin -fuse-ld=lld",
        "-fuse-ld=mold",
    ] {
        let rules = Rules::stripped(&format!("{CPP} {flags}"));
        for name in [".init", ".fini", ".text"] {
            let found = rules.of_section(name);
            assert!(found.contains(&rules.entry()), "{name} {flags}");
            assert!(!found.contains(&Rule::Missing), "{name} {flags}");
        }
    }
}

#[test]
fn cover_a_static_musl_program_with_its_threads_and_signals() {
    for strip in [
        "true",
        "strip cart",
        "llvm-objcopy-19 --strip-sections cart",
    ] {
        let fixture = Fixture::new();
        fixture.run("musl-gcc -O2 -static threads.c -o cart");
        let rules = Rules::after(&fixture, strip);
        let text = rules.of_section(".text");
        let missing = text.iter().filter(|&&rule| rule == Rule::Missing).count();
        assert!(missing * 200 < text.len(), "{strip}: {missing}");
        assert_eq!(rules.at(rules.address("_start")), Rule::Root);
        assert_eq!(rules.at(rules.address("__restore_rt") - 1), Rule::Signal);
        let clone = rules.address("__clone");
        assert_eq!(rules.at(clone), rules.entry());
        assert!((clone..clone + 64).any(|it| rules.at(it) == Rule::Root));
    }
}

#[test]
fn damaged_code_gives_no_panic() {
    let fixture = Fixture::new();
    for compiler in [X86_64, AARCH64] {
        let flags = "-O2 -fno-asynchronous-unwind-tables -fno-unwind-tables -fPIC -shared";
        fixture.run(&format!("{compiler} {flags} frames.c -o cart"));
        let whole = fixture.bytes();
        let elf = object::File::parse(&*whole).unwrap();
        let (start, size) = elf.section_by_name(".text").unwrap().file_range().unwrap();
        for at in (start as usize..).take(size as usize).step_by(5) {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x91u8.rotate_left(at as u32);
            let table = UnwindTable::compile(&Binary::from_bytes(damaged).unwrap());
            assert!(table.rows().len() > 10, "{compiler}: {at}");
        }
    }
}

#[test]
fn debug_frame_serves_where_nothing_can_be_inferred() {
    for flags in ["", "-Wl,--compress-debug-sections=zlib"] {
        let fixture = Fixture::new();
        fixture.run(&format!(
            "{AARCH64} {flags} -static stubs_aarch64.s -o cart"
        ));
        let rules = Rules::after(&fixture, "true");
        let Rule::Frame { cfa, .. } = rules.at(rules.address("unbalanced") + 4) else {
            panic!("no rule: {flags}");
        };
        assert_eq!(cfa, Cfa::Offset(Register(31), 16));
    }
}

#[test]
fn know_the_stubs_of_aarch64() {
    let rules = Rules::stripped(&format!("{AARCH64} -static stubs_aarch64.s -o cart"));
    for (label, before, rule) in [
        ("_start", 0, Rule::Root),
        ("started", 1, Rule::Root),
        ("parent", 5, rules.entry()),
        ("parent", 0, rules.entry()),
        ("child", 0, Rule::Root),
        ("fork", 1, Rule::Root),
        ("forked", 0, rules.entry()),
        ("restorer", 1, Rule::Signal),
        ("unbalanced", 1, Rule::Signal),
        ("unbalanced", 0, Rule::Missing),
    ] {
        assert_eq!(rules.at(rules.address(label) - before), rule, "{label}");
    }
}

#[test]
fn the_dynamic_linker_starts_at_its_entry_point_and_a_library_does_not() {
    let path = match std::env::consts::ARCH {
        "x86_64" => "/lib64/ld-linux-x86-64.so.2",
        _ => "/lib/ld-linux-aarch64.so.1",
    };
    let linker = Rules::stripped(&format!("cp {path} cart"));
    assert_eq!(linker.at(linker.elf().entry() + 32), Rule::Root);
    let flags = "-O2 -fno-asynchronous-unwind-tables -fno-unwind-tables -fPIC -shared -nostdlib";
    let library = Rules::stripped(&format!("cc {flags} -Wl,-e,caller calls.c -o cart"));
    assert_eq!(library.at(library.elf().entry()), library.entry());
}
