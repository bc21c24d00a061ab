//! Unwind rules, checked at every instruction that a real process runs.
#![cfg(target_arch = "x86_64")]

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use awaitscope_dotnet::assembly::{CfaBase, FrameRule, NativeCode};
use awaitscope_dotnet_sdk::{Running, Runtime};
use awaitscope_ebpf::{CodeMapping, End, Pid, Pool, Rules, UnfinishedWalk};

use crate::{Mappings, core_library, image, project};

/// Only keeps a broken test from running for ever.
const MOST_STEPS: usize = 1_000_000;

/// The main thread of a child, which this thread steps through.
struct Traced {
    pid: libc::pid_t,
    memory: File,
}

impl Traced {
    fn stop(process: &Running) -> Self {
        let traced = Self {
            pid: process.id() as libc::pid_t,
            memory: File::open(format!("/proc/{}/mem", process.id())).unwrap(),
        };
        traced.request(libc::PTRACE_SEIZE, 0);
        traced.request(libc::PTRACE_INTERRUPT, 0);
        traced.wait();
        traced
    }

    fn request(&self, request: libc::c_uint, data: usize) {
        // SAFETY: `data` is a number, but for GETREGS, whose caller passes room for the registers.
        assert_eq!(unsafe { libc::ptrace(request, self.pid, 0usize, data) }, 0);
    }

    fn wait(&self) {
        let mut status = 0;
        // SAFETY: `status` is valid for writing.
        assert_eq!(unsafe { libc::waitpid(self.pid, &mut status, 0) }, self.pid);
        assert_eq!(libc::WSTOPSIG(status), libc::SIGTRAP);
    }

    fn step(&self) -> libc::user_regs_struct {
        self.request(libc::PTRACE_SINGLESTEP, 0);
        self.wait();
        let mut registers = std::mem::MaybeUninit::<libc::user_regs_struct>::uninit();
        self.request(libc::PTRACE_GETREGS, registers.as_mut_ptr() as usize);
        // SAFETY: the request succeeded, so the kernel has filled them in.
        unsafe { registers.assume_init() }
    }

    fn word(&self, address: u64) -> u64 {
        let mut word = [0; 8];
        self.memory.read_exact_at(&mut word, address).unwrap();
        u64::from_le_bytes(word)
    }
}

/// Runs the framework's code on one busy thread, with no method compiled twice.
fn busy(runtime: &Runtime, precompiled: &str) -> Running {
    let app = project(&runtime.sdk(), "frames").build();
    let settings = [
        ("DOTNET_TieredCompilation", "0"),
        ("DOTNET_gcConcurrent", "0"),
        // A collection would take millions of steps.
        ("DOTNET_GCgen0size", "10000000"),
        ("DOTNET_ReadyToRun", precompiled),
    ];
    let mut running = Running::spawn(runtime.command(&app).arg("busy").envs(settings));
    assert_eq!(
        [running.read_line(), running.read_line()],
        ["warm", "ready"]
    );
    running
}

/// A call that has not returned: the caller's rsp, rbp and rbx.
type Call = [u64; 3];

/// Steps through the process until `check` has had something to check at `goal` distinct
/// instructions. It gets the calls since the first step, outermost first; at least one.
fn step_through(
    process: &Running,
    goal: usize,
    mut check: impl FnMut(&Traced, &libc::user_regs_struct, &[Call]) -> bool,
) {
    let traced = Traced::stop(process);
    let mut calls: Vec<Call> = Vec::new();
    let mut places = HashSet::new();
    let mut before = traced.step();
    for _ in 0..MOST_STEPS {
        if places.len() == goal {
            break;
        }
        let now = traced.step();
        let just_after = before.rip + 2..before.rip + 9;
        if now.rsp == before.rsp - 8 && just_after.contains(&traced.word(now.rsp)) {
            calls.push([before.rsp, before.rbp, before.rbx]);
        }
        calls.truncate(calls.partition_point(|call| call[0] > now.rsp));
        before = now;
        if !calls.is_empty() && !places.contains(&now.rip) && check(&traced, &now, &calls) {
            places.insert(now.rip);
        }
    }
    traced.request(libc::PTRACE_DETACH, 0);
    assert_eq!(places.len(), goal);
}

fn apply(rule: FrameRule, traced: &Traced, now: &libc::user_regs_struct) -> Call {
    let base = match rule.base {
        CfaBase::Rsp => now.rsp,
        CfaBase::Rbp => now.rbp,
    };
    let cfa = base.wrapping_add_signed(rule.offset.into());
    let saved = |at: Option<i16>, register| {
        at.map_or(register, |at| {
            traced.word(cfa.wrapping_add_signed(at.into()))
        })
    };
    [cfa, saved(rule.rbp, now.rbp), saved(rule.rbx, now.rbx)]
}

fn find(rules: &[(Range<u32>, FrameRule)], offset: u64) -> Option<FrameRule> {
    let (range, rule) = rules.get(rules.partition_point(|row| u64::from(row.0.end) <= offset))?;
    range.contains(&(offset as u32)).then_some(*rule)
}

#[test]
fn precompiled_code_unwinds_at_every_instruction() {
    for runtime in Runtime::all() {
        let running = busy(&runtime, "1");
        let (mappings, mut images) = (Mappings::of(&running), HashMap::new());
        step_through(&running, 8000, |traced, now, calls| {
            let mapped = mappings.file_offset(now.rip);
            let Some((path, offset)) =
                mapped.filter(|(path, _)| path.extension() == Some("dll".as_ref()))
            else {
                return false;
            };
            let (image, rules) = images.entry(path).or_insert_with(|| {
                let image = image(path);
                let rules: Vec<_> = image.unwind_rules().collect();
                (image, rules)
            });
            let Some(rule) = find(rules, offset) else {
                assert_eq!(
                    image.find(image.address_of(offset).unwrap()),
                    Some(NativeCode::ImportThunk)
                );
                return false;
            };
            assert_eq!(
                Some(&apply(rule, traced, now)),
                calls.last(),
                "{:#x} {rule:?}",
                now.rip
            );
            true
        });
    }
}

/// Where the JIT's code and the runtime's stubs are, or may come to be.
fn code_heaps(process: &Running) -> Vec<Range<u64>> {
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", process.id())).unwrap();
    let range = |line: &str| {
        let mut numbers = line
            .split(['-', ' '])
            .map(|number| u64::from_str_radix(number, 16).unwrap());
        numbers.next().unwrap()..numbers.next().unwrap()
    };
    maps.lines()
        .filter(|line| line.contains("/memfd:doublemapper"))
        .map(range)
        .collect()
}

/// By the sampler's own unwinder.
#[test]
fn jit_code_and_stubs_unwind_at_every_instruction() {
    for runtime in Runtime::all() {
        let running = busy(&runtime, "0");
        let (heaps, mut pool) = (code_heaps(&running), Pool::private().unwrap());
        let mappings = pool.add_mappings(heaps.iter().map(|heap| CodeMapping {
            addresses: heap.clone(),
            file_offset: 0,
            rules: Rules::Jit,
        }));
        step_through(&running, 8000, |traced, now, calls| {
            if !heaps.iter().any(|heap| heap.contains(&now.rip)) {
                return false;
            }
            let mut registers = [0; 16];
            (registers[6], registers[7]) = (now.rbp, now.rsp);
            let mut walk = UnfinishedWalk::at(now.rip, registers);
            let mut stack = vec![0; (calls[0][0] - now.rsp) as usize];
            traced.memory.read_exact_at(&mut stack, now.rsp).unwrap();
            walk.add_memory(now.rsp, &stack);
            let mut frames = Vec::new();
            let end = walk.resume(Pid(running.id()), &pool, &mappings, &mut frames);
            let left_the_heaps = end == End::NoMapping;
            frames.extend(left_the_heaps.then(|| walk.address()));

            let callers = calls.iter().rev().map(|call| traced.word(call[0] - 8) - 1);
            let wanted = if left_the_heaps {
                frames.len() - 1
            } else {
                calls.len()
            };
            assert_eq!(
                frames[1..],
                Vec::from_iter(callers.take(wanted)),
                "{:#x} {end:?}",
                now.rip
            );
            assert!(!walk.guessed());
            true
        });
    }
}

#[test]
fn every_function_of_the_core_library_has_rules() {
    for runtime in Runtime::all() {
        let image = image(&core_library(&runtime));
        let rules: Vec<_> = image.unwind_rules().collect();
        assert!(rules.is_sorted_by(|one, next| one.0.end <= next.0.start));
        let covered: usize = rules.iter().map(|row| row.0.len()).sum();
        let code: u32 = image
            .functions()
            .map(|function| function.end.0 - function.start.0)
            .sum();
        assert_eq!(covered, code as usize);
    }
}
