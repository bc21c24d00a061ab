//! Unwinds the copies of stacks that `perf record --call-graph dwarf` makes, by the sampler's rules.

use anyhow::{Context, Result};
use awaitscope_ebpf::{
    CodeMapping, End, MappingList, Pool, REGISTERS, Rules, Table, UnfinishedWalk,
};
use linux_perf_data::linux_perf_event_reader::{CpuMode, Regs, SampleRecord};
use rustc_hash::FxHashMap;

use super::machine::{Code, Machine};
use crate::naming::ModuleId;
use crate::stats::COPY_TOO_SHORT;

#[cfg(not(target_arch = "aarch64"))]
mod numbers {
    use super::{REGISTERS, Regs};

    /// perf's number of each register, in the order of their DWARF numbers.
    pub const GENERAL: [u64; REGISTERS] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23];
    pub const SP: u64 = 7;
    pub const PC: u64 = 8;
    const RCX: u64 = 2;
    const CS: u64 = 10;

    pub fn is_32_bit(registers: &Regs<'_>) -> bool {
        const SEGMENT_OF_32_BIT_CODE: u64 = 0x23;
        registers.get(CS) == Some(SEGMENT_OF_32_BIT_CODE)
    }

    /// The instruction copies its end into rcx.
    pub fn follows_system_call(registers: &Regs<'_>) -> bool {
        registers.get(RCX) == registers.get(PC)
    }
}

#[cfg(target_arch = "aarch64")]
mod numbers {
    use super::{REGISTERS, Regs};

    /// perf's number of each register, in the order of their DWARF numbers.
    pub const GENERAL: [u64; REGISTERS] = [
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31,
    ];
    pub const SP: u64 = 31;
    pub const PC: u64 = 32;

    /// No register tells. Such a program's binaries have no rules, so its walks end at once.
    pub fn is_32_bit(_: &Regs<'_>) -> bool {
        false
    }

    /// No register tells, and the next instruction has the same rule.
    pub fn follows_system_call(_: &Regs<'_>) -> bool {
        false
    }
}

#[derive(Default)]
pub struct UserStack {
    /// Leaf first, and inside instructions.
    pub frames: Vec<u64>,
    /// Why it ends early.
    pub cut: Option<&'static str>,
    pub guessed: bool,
}

impl UserStack {
    pub fn missing(reason: &'static str) -> Self {
        Self {
            cut: Some(reason),
            ..Self::default()
        }
    }
}

pub struct Unwinder {
    pool: Pool,
    tables: FxHashMap<ModuleId, Option<Table>>,
    /// Each has one mapping, so none is outdated when a process maps more. A JIT does so all the time.
    lists: FxHashMap<Code, MappingList>,
}

impl Unwinder {
    pub fn new() -> Result<Self> {
        let remedy = "no memory for unwind tables; raise the limit on address space";
        Ok(Self {
            pool: Pool::private().context(remedy)?,
            tables: FxHashMap::default(),
            lists: FxHashMap::default(),
        })
    }

    /// `None` if the record has no registers, as for a thread of the kernel.
    pub fn walk(
        &mut self,
        record: &SampleRecord<'_>,
        pid: u32,
        machine: &mut Machine,
    ) -> Option<UserStack> {
        let registers = record.user_regs.as_ref()?;
        let (pc, sp) = (registers.get(numbers::PC)?, registers.get(numbers::SP)?);
        if sp == 0 {
            // The kernel runs this thread for the process, as for io_uring.
            return None;
        }
        // After a system call it is a return address, and can be the end of its function.
        let is_in_call =
            record.cpu_mode != CpuMode::User && numbers::follows_system_call(registers);
        let pc = pc.wrapping_sub(is_in_call.into());
        let (room, filled) = record.user_stack.as_ref()?;
        let room = room.as_slice();
        let copy = room.get(..*filled as usize).unwrap_or(&room);

        let general = numbers::GENERAL.map(|number| registers.get(number));
        let mut walk = UnfinishedWalk::of_copy(pc, general, copy);
        let mut frames = Vec::new();
        let end = match numbers::is_32_bit(registers) {
            true => End::Not64Bit,
            false => self.finish(&mut walk, pid, machine, &mut frames),
        };
        // The thread did run at its first address, whatever is there.
        if frames.is_empty() {
            frames.push(pc);
        }
        let cut = match walk.outran_copy() && copy.len() == room.len() {
            true => COPY_TOO_SHORT,
            false => end.name(),
        };
        Some(UserStack {
            frames,
            cut: (!end.is_whole()).then_some(cut),
            guessed: walk.guessed(),
        })
    }

    fn finish(
        &mut self,
        walk: &mut UnfinishedWalk,
        pid: u32,
        machine: &mut Machine,
        frames: &mut Vec<u64>,
    ) -> End {
        while let Some(code) = machine.code(pid, walk.address()) {
            let list = self.lists.entry(code).or_insert_with_key(|code| {
                let table = code.file.and_then(|(module, _)| {
                    let compile = || self.pool.add_table(&machine.unwind_table(module)?);
                    self.tables.entry(module).or_insert_with(compile).as_ref()
                });
                self.pool.add_mappings([CodeMapping {
                    addresses: code.addresses.clone(),
                    file_offset: code.file.map_or(0, |(_, offset)| offset.0),
                    rules: table.map_or(Rules::None, Rules::Table),
                }])
            });
            let before = frames.len();
            let end = walk.resume_offline(&self.pool, list, frames);
            if end != End::NoMapping || frames.len() == before {
                return end;
            }
        }
        End::NoMapping
    }
}
