//! The unwinder on this test's own stack. It needs no root.

use std::fs::File;
use std::hint::black_box;

use awaitscope_ebpf::{CodeMapping, End, Pid, Pool, REGISTERS, Rules, UnfinishedWalk};
use awaitscope_symbolizer::Binary;
use awaitscope_symbolizer::unwind::UnwindTable;

const DEPTH: usize = 50;
const SP: usize = if cfg!(target_arch = "aarch64") { 31 } else { 7 };

/// Start, end, file offset and path of the regions whose line has `wanted` in it.
fn regions(wanted: &str) -> Vec<(u64, u64, u64, String)> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let region = |line: &str| {
        let fields: Vec<_> = line.splitn(6, ' ').collect();
        let number = |text| u64::from_str_radix(text, 16).unwrap();
        let (start, end) = fields[0].split_once('-').unwrap();
        (
            number(start),
            number(end),
            number(fields[2]),
            fields[5].trim().into(),
        )
    };
    maps.lines()
        .filter(|line| line.contains(wanted))
        .map(region)
        .collect()
}

#[inline(never)]
fn capture(depth: usize) -> UnfinishedWalk {
    if depth > 0 {
        return black_box(capture(depth - 1));
    }
    let pc: u64;
    let mut registers = [0; REGISTERS];
    // SAFETY: it only reads registers.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("adr x30, .", "mov x9, x29", "mov x10, sp",
            out("x30") pc, out("x9") registers[29], out("x10") registers[SP]);
    }
    // SAFETY: it only reads registers.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("lea rax, [rip]", "mov rcx, rbp", "mov rdx, rsp",
            out("rax") pc, out("rcx") registers[6], out("rdx") registers[SP]);
    }
    let sp = registers[SP];
    let stack = regions(" rw-p ")
        .into_iter()
        .find(|region| (region.0..region.1).contains(&sp));
    let mut bytes = vec![0; (stack.unwrap().1 - sp) as usize];
    std::os::unix::fs::FileExt::read_exact_at(
        &File::open("/proc/self/mem").unwrap(),
        &mut bytes,
        sp,
    )
    .unwrap();
    let mut walk = UnfinishedWalk::at(pc, registers);
    walk.add_memory(sp, &bytes);
    walk
}

fn walk_with(mut pool: Pool) {
    let mut code = regions(" r-xp ");
    code.retain(|region| region.3.starts_with('/'));
    let compile = |path| UnwindTable::compile(&Binary::map(&File::open(path).unwrap()).unwrap());
    let tables: Vec<_> = code
        .iter()
        .map(|region| pool.add_table(&compile(&region.3)).unwrap())
        .collect();
    let mut list = |ready| {
        pool.add_mappings(code.iter().zip(&tables).map(|(region, table)| CodeMapping {
            addresses: region.0..region.1,
            file_offset: region.2,
            rules: if ready {
                Rules::Table(table)
            } else {
                Rules::NotReady
            },
        }))
    };
    let (not_ready, ready) = (list(false), list(true));

    let own = Pid(std::process::id());
    let (mut walk, mut frames) = (capture(DEPTH), Vec::new());
    assert_eq!(
        walk.resume(own, &pool, &not_ready, &mut frames),
        End::NoTable
    );
    assert_eq!(walk.resume(own, &pool, &ready, &mut frames), End::Root);
    assert!(!walk.guessed());
    assert_eq!(
        frames.iter().filter(|&&frame| frame == frames[1]).count(),
        DEPTH
    );
}

#[test]
fn a_walk_waits_for_its_tables_and_then_reaches_the_root() {
    walk_with(Pool::private().unwrap());
}

#[test]
fn tables_that_the_kernel_has_no_room_for_serve_as_well() {
    let mut pool = Pool::private().unwrap();
    let filler = |page: u64| CodeMapping {
        addresses: page..page + 1,
        file_offset: 0,
        rules: Rules::None,
    };
    // Six words each, of 16 Mi less the two that are reserved.
    pool.add_mappings((0..((16 << 20) - 2) / 6).map(filler));
    assert!(pool.is_crowded());
    walk_with(pool);
}

#[test]
fn the_vsyscall_page_hides_no_mapping() {
    let mut pool = Pool::private().unwrap();
    let page = |start: u64| CodeMapping {
        addresses: start..start + 0x1000,
        file_offset: 0,
        rules: Rules::NotReady,
    };
    let list = pool.add_mappings([0x7f00_0000_0000, 0xffff_ffff_ff60_0000].map(page));
    let mut walk = UnfinishedWalk::at(0x7f00_0000_0010, [0; REGISTERS]);
    let end = walk.resume(Pid(std::process::id()), &pool, &list, &mut Vec::new());
    assert_eq!(end, End::NoTable);
}
