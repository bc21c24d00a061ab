//! The commands of the `bpf` system call. Each structure is the start of one part of `bpf_attr`, and
//! the kernel takes the fields after it to be zero.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::Function;
use aya_obj::generated::bpf_attach_type::BPF_TRACE_ITER;
use aya_obj::generated::bpf_cmd::{self, *};
use aya_obj::generated::bpf_prog_type;
use zerocopy::{Immutable, IntoBytes};

/// # Safety
///
/// `attributes` suits `command`, and each address in it is of memory that the kernel may use so.
unsafe fn call<T: IntoBytes + Immutable>(command: bpf_cmd, attributes: &T) -> io::Result<i32> {
    // Some commands write results into later fields.
    let mut padded = [0u64; 32];
    padded.as_mut_bytes()[..size_of::<T>()].copy_from_slice(attributes.as_bytes());
    let (at, size) = (padded.as_mut_ptr(), size_of::<T>());
    // SAFETY: promised by the caller.
    match unsafe { libc::syscall(libc::SYS_bpf, command as libc::c_long, at, size) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
///
/// As for [`call`], and `command` returns a new descriptor.
unsafe fn open<T: IntoBytes + Immutable>(command: bpf_cmd, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: promised by the caller.
    unsafe { call(command, attributes).map(|new| OwnedFd::from_raw_fd(new)) }
}

fn address<T>(items: &[T]) -> u64 {
    items.as_ptr() as u64
}

fn number(descriptor: BorrowedFd<'_>) -> u32 {
    descriptor.as_raw_fd().cast_unsigned()
}

/// As much of `name` as the kernel keeps.
pub fn short_name(name: &str) -> [u8; 16] {
    let (mut short, length) = ([0; 16], name.len().min(15));
    short[..length].copy_from_slice(&name.as_bytes()[..length]);
    short
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, IntoBytes, Immutable)]
pub struct NewMap {
    pub kind: u32,
    pub key_bytes: u32,
    pub value_bytes: u32,
    pub entries: u32,
    pub flags: u32,
    /// Of a map of maps: the descriptor of one like those that it will hold.
    pub model: u32,
    pub node: u32,
    pub name: [u8; 16],
}

impl NewMap {
    pub fn create(&self) -> io::Result<OwnedFd> {
        // SAFETY: it has no address.
        unsafe { open(BPF_MAP_CREATE, self) }
    }
}

/// # Safety
///
/// `key` and `value` point at a key and at room for a value of `map`.
pub unsafe fn look_up(map: BorrowedFd<'_>, key: *const u8, value: *mut u8) -> bool {
    let attributes = [number(map).into(), key as u64, value as u64];
    // SAFETY: promised by the caller.
    unsafe { call(BPF_MAP_LOOKUP_ELEM, &attributes) }.is_ok()
}

/// # Safety
///
/// `map` is an array, and `value` has the size of its elements.
pub unsafe fn set_element(map: BorrowedFd<'_>, index: u32, value: &[u8]) -> io::Result<()> {
    let attributes = [number(map).into(), &raw const index as u64, address(value)];
    // SAFETY: promised by the caller.
    unsafe { call(BPF_MAP_UPDATE_ELEM, &attributes) }.map(drop)
}

pub fn freeze(map: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: it has no address.
    unsafe { call(BPF_MAP_FREEZE, &number(map)) }.map(drop)
}

pub fn load_types(types: &[u8]) -> io::Result<OwnedFd> {
    let no_log = 0;
    // SAFETY: the kernel reads that many bytes.
    unsafe { open(BPF_BTF_LOAD, &[address(types), no_log, types.len() as u64]) }
}

#[repr(C)]
#[derive(Default, IntoBytes, Immutable)]
struct NewProgram {
    kind: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    log_level: u32,
    log_bytes: u32,
    log: u64,
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    device: u32,
    attach_kind: u32,
    types: u32,
    function_bytes: u32,
    functions: u64,
    function_count: u32,
    line_bytes: u32,
    lines: u64,
    line_count: u32,
    attach_to: u32,
}

/// A linked program.
pub struct Program<'a> {
    pub kind: bpf_prog_type,
    pub code: &'a Function,
    pub license: &'a std::ffi::CStr,
    pub types: BorrowedFd<'a>,
    /// Of an iterator: the number of its function in the kernel's types.
    pub iterates: Option<u32>,
}

impl Program<'_> {
    /// The verifier writes its reason for a refusal into `log`, unless that is empty.
    pub fn load(&self, log: &mut [u8]) -> io::Result<OwnedFd> {
        let (code, logs) = (self.code, !log.is_empty());
        let functions = code.func_info.func_info_bytes();
        let attributes = NewProgram {
            kind: self.kind as u32,
            instruction_count: code.instructions.len() as u32,
            instructions: address(&code.instructions),
            license: self.license.as_ptr() as u64,
            log_level: logs.into(),
            log_bytes: log.len() as u32,
            log: if logs { log.as_mut_ptr() as u64 } else { 0 },
            name: short_name(&code.name),
            attach_kind: self.iterates.map_or(0, |_| BPF_TRACE_ITER as u32),
            types: number(self.types),
            function_bytes: code.func_info_rec_size as u32,
            functions: address(&functions),
            function_count: code.func_info.len() as u32,
            attach_to: self.iterates.unwrap_or(0),
            ..Default::default()
        };
        loop {
            // SAFETY: each address comes with its length, or is of a C string.
            match unsafe { open(BPF_PROG_LOAD, &attributes) } {
                // A signal has interrupted the verifier.
                Err(error) if error.raw_os_error() == Some(libc::EAGAIN) => {}
                result => return result,
            }
        }
    }
}

/// A program without types, for [`run`].
pub fn load_runnable(name: &str, instructions: &[u64]) -> io::Result<OwnedFd> {
    let attributes = NewProgram {
        kind: bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT as u32,
        instruction_count: instructions.len() as u32,
        instructions: address(instructions),
        license: c"Dual MIT/GPL".as_ptr() as u64,
        name: short_name(name),
        ..Default::default()
    };
    // SAFETY: each address comes with its length, or is of a C string.
    unsafe { open(BPF_PROG_LOAD, &attributes) }
}

/// Once, on this thread.
pub fn run(program: BorrowedFd<'_>, argument: u64) -> io::Result<()> {
    let (length, context) = (size_of_val(&argument) as u64, &raw const argument as u64);
    let attributes = [number(program).into(), 0, 0, 0, 0, length, context];
    // SAFETY: the kernel reads that many bytes.
    unsafe { call(BPF_PROG_TEST_RUN, &attributes) }.map(drop)
}

/// The program runs there until the result is closed.
pub fn attach_to_tracepoint(program: BorrowedFd<'_>, name: &std::ffi::CStr) -> io::Result<OwnedFd> {
    let attributes = [name.as_ptr() as u64, number(program).into()];
    // SAFETY: the name is a C string.
    unsafe { open(BPF_RAW_TRACEPOINT_OPEN, &attributes) }
}

/// A file whose reader runs the iterator `program`.
pub fn iterate(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let (no_target, kind) = (0, BPF_TRACE_ITER as u32);
    // SAFETY: neither has an address.
    unsafe {
        let link = open(BPF_LINK_CREATE, &[number(program), no_target, kind])?;
        open(BPF_ITER_CREATE, &link.as_raw_fd())
    }
}
