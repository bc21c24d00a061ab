//! perf's interface to a dlfilter, as of perf 5.14. Later versions add fields only at the ends.

use std::ffi::{c_char, c_int, c_void};

/// The start of `perf_dlfilter_sample`.
#[repr(C)]
pub struct Sample {
    pub size: u32,
    _latencies: [u16; 2],
    pub ip: u64,
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    _address_and_ids: [u64; 3],
    pub period: u64,
    _weight_to_cycles: [u64; 4],
    /// -1 if it was not recorded.
    pub cpu: i32,
    _flags: u32,
    _data_source_to_cgroup: [u64; 5],
    pub cpu_mode: u8,
    _correlates: u8,
    _misc: u16,
    _raw_size: u32,
    _raw: *const c_void,
    _branch_count: u64,
    _branches: *const c_void,
    pub chain_length: u64,
    pub chain: *const u64,
    pub event: *const c_char,
}

/// `perf_dlfilter_al`.
#[repr(C)]
pub struct Location {
    pub size: u32,
    pub symbol_offset: u32,
    pub symbol: *const c_char,
    /// For a file's code, the offset in that file.
    pub address: u64,
    _symbol_range: [u64; 2],
    pub file: *const c_char,
    _binding_and_kinds: [u8; 3],
    pub build_id_size: u32,
    pub build_id: *const u8,
    _filtered: u8,
    pub thread_name: *const c_char,
    /// For `release`. A perf without that does not touch it.
    _private: *mut c_void,
}

/// The start of `perf_event_attr`, as of Linux 4.8.
#[repr(C)]
pub struct Attributes {
    _type_and_size: [u32; 2],
    _config_and_period: [u64; 2],
    pub sample_type: u64,
    _read_format: u64,
    pub flags: u64,
    _wakeup_to_registers: [u64; 5],
    _stack_size: u32,
    pub clock: libc::clockid_t,
    _interrupt_registers: u64,
    _watermark: u32,
    pub max_frames: u16,
}

/// In `sample_type`.
pub const SAMPLE_TIME: u64 = 1 << 2;
pub const SAMPLE_CALLCHAIN: u64 = 1 << 5;
pub const SAMPLE_STACK_USER: u64 = 1 << 13;
/// In `flags`.
pub const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
pub const USE_CLOCKID: u64 = 1 << 25;
/// In `cpu_mode`.
pub const MODE_USER: u8 = 2;

/// The first argument of each of perf's functions.
pub type Context = *mut c_void;

/// `perf_dlfilter_fns`. perf fills in all of it, so it must have its full size.
#[repr(C)]
pub struct Functions {
    pub resolve_ip: Option<unsafe extern "C" fn(Context) -> *const Location>,
    _resolve_data: usize,
    pub arguments: Option<unsafe extern "C" fn(Context, *mut c_int) -> *const *const c_char>,
    pub resolve_address: Option<unsafe extern "C" fn(Context, u64, *mut Location) -> i32>,
    _instruction_and_line: [usize; 2],
    pub attributes: Option<unsafe extern "C" fn(Context) -> *const Attributes>,
    _object_code: usize,
    /// Where perf has it, it must follow each `resolve_address`.
    pub release: Option<unsafe extern "C" fn(Context, *mut Location)>,
    _reserved: [usize; 119],
}

#[cfg(target_pointer_width = "64")]
const _: () = {
    use std::mem::offset_of;
    assert!(offset_of!(Sample, cpu) == 96 && offset_of!(Sample, event) == 192);
    assert!(offset_of!(Location, build_id) == 56 && offset_of!(Location, thread_name) == 72);
    assert!(offset_of!(Attributes, clock) == 92 && offset_of!(Attributes, max_frames) == 108);
    assert!(size_of::<Functions>() == 128 * 8);
};
