//! Asks the kernel for the name of one address. To print all of `/proc/kallsyms` takes it 50 ms,
//! and a profile needs a few hundred of those names.
//!
//! The program is the one call `bpf_snprintf(name, length, "%ps", &address, 8)`, which a loader
//! would take longer to read than the kernel takes to answer for a whole profile.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya_obj::generated::BPF_F_RDONLY_PROG;
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_ARRAY;

use crate::loader::calls::{self, NewMap};

const SNPRINTF: i32 = 165;
const FORMAT: [u8; 8] = *b"%ps\0\0\0\0\0";
/// The kernel's `KSYM_NAME_LEN`.
const LONGEST_NAME: usize = 512;

/// Names the code of the running kernel, its modules and its BPF programs, as they are now.
pub struct KernelNames {
    program: OwnedFd,
    answer: OwnedFd,
}

impl KernelNames {
    /// Needs the same privileges as the sampler.
    pub fn load() -> io::Result<Self> {
        let answer = array(LONGEST_NAME, 0)?;
        let format = array(FORMAT.len(), BPF_F_RDONLY_PROG)?;
        // SAFETY: it has the size of the array's element.
        unsafe { calls::set_element(format.as_fd(), 0, &FORMAT) }?;
        calls::freeze(format.as_fd())?;
        let program = calls::load_runnable("kernel_names", &instructions(&answer, &format))?;
        Ok(Self { program, answer })
    }

    /// The function that holds `address`.
    pub fn name(&mut self, address: u64) -> Option<String> {
        calls::run(self.program.as_fd(), address).ok()?;
        let (key, mut text) = ([0; 4], [0; LONGEST_NAME]);
        // SAFETY: they have the sizes of the array's key and element.
        unsafe { calls::look_up(self.answer.as_fd(), key.as_ptr(), text.as_mut_ptr()) }
            .then_some(())?;
        // A module's name follows a space. An address that has no name is printed as a number.
        let name = text.split(|&byte| byte == 0 || byte == b' ').next()?;
        (!name.is_empty() && !name.starts_with(b"0x")).then(|| String::from_utf8_lossy(name).into())
    }
}

fn instructions(answer: &OwnedFd, format: &OwnedFd) -> [u64; 13] {
    let one = |opcode: u8, to: u8, from: u8, offset: i16, value: i32| {
        let head = u32::from(opcode) | u32::from(to | from << 4) << 8;
        let offset = u32::from(offset.cast_unsigned()) << 16;
        u64::from(head | offset) | u64::from(value.cast_unsigned()) << 32
    };
    [
        one(0x79, 1, 1, 0, 0),                   // r1 = the address, from the context
        one(0x7b, 10, 1, -8, 0),                 // put it on the stack
        one(0x18, 1, 2, 0, answer.as_raw_fd()),  // r1 = the map's value
        0,                                       // at its start
        one(0xb7, 2, 0, 0, LONGEST_NAME as i32), // r2 = its length
        one(0x18, 3, 2, 0, format.as_raw_fd()),  // r3 = the map's value
        0,                                       // at its start
        one(0xbf, 4, 10, 0, 0),                  // r4 = the frame
        one(0x07, 4, 0, 0, -8),                  // r4 -= 8
        one(0xb7, 5, 0, 0, 8),                   // r5 = 8
        one(0x85, 0, 0, 0, SNPRINTF),            // call
        one(0xb7, 0, 0, 0, 0),                   // r0 = 0
        one(0x95, 0, 0, 0, 0),                   // return
    ]
}

/// Of one element.
fn array(bytes: usize, flags: u32) -> io::Result<OwnedFd> {
    let map = NewMap {
        kind: BPF_MAP_TYPE_ARRAY as u32,
        key_bytes: 4,
        value_bytes: bytes as u32,
        entries: 1,
        flags,
        name: calls::short_name("kernel_names"),
        ..NewMap::default()
    };
    map.create()
}
