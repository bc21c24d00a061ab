//! One CPU's clock event. It runs the BPF program, and its buffer gets the kernel's notices.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as perf, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};
use zerocopy::FromBytes;

/// For error messages.
pub const OPENING: &str = "open the CPU clock";
use crate::{Event, sideband};

/// The most that the kernel grants without `CAP_IPC_LOCK`. A starting process takes about 1 KiB.
const BUFFER_BYTES: usize = 512 << 10;
/// A notice with the longest path, after a record of a loss.
const LONGEST_RECORD: usize = 4096 + 256;

#[repr(C)]
#[derive(FromBytes)]
struct RecordHeader {
    kind: u32,
    flags: u16,
    size: u16,
}

/// What a timer runs, and how often.
pub struct Sampling {
    pub period_nanoseconds: u64,
    pub program: OwnedFd,
}

#[derive(Debug)]
pub struct Timer {
    event: OwnedFd,
    /// A page of positions, then the buffer.
    memory: MmapRaw,
    /// The time of the newest record that has been read.
    last_record: u64,
}

impl Timer {
    /// Opens the event, switched off. Without `sampling` it only counts, and never interrupts.
    pub fn open(cpu: u32, sampling: Option<&Sampling>) -> io::Result<Self> {
        let event = open_event(cpu, sampling.map_or(0, |it| it.period_nanoseconds))?;
        if let Some(Sampling { program, .. }) = sampling {
            // SAFETY: both descriptors are open, and the call takes no pointer.
            checked(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) })?;
        }
        let length = rustix::param::page_size() + BUFFER_BYTES;
        let memory = MmapOptions::new().len(length).map_raw(&event);
        // All processes of a user share that grant.
        let memory = memory.map_err(|error| match error.raw_os_error() {
            Some(libc::EPERM) => io::ErrorKind::QuotaExceeded.into(),
            _ => error,
        })?;
        Ok(Self {
            event,
            memory,
            last_record: 0,
        })
    }

    pub fn switch(&self, on: bool) -> io::Result<()> {
        let request = if on { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the descriptor is open, and the call takes no pointer.
        checked(unsafe { request(self.event.as_raw_fd(), 0) }).map(drop)
    }

    /// Whether its CPU has been offline, which switches it off for good. This interrupts that CPU.
    pub fn is_dead(&self) -> bool {
        let nanoseconds = || {
            let mut count = [0; 8];
            rustix::io::read(&self.event, &mut count).map(|_| count)
        };
        nanoseconds() == nanoseconds()
    }

    /// Adds its new records to `events`.
    pub fn read(&mut self, copy: &mut Vec<u8>, events: &mut Vec<Event>) {
        let was_full = self.copy_out(copy);
        let mut rest = &copy[..];
        while let Ok((header, after)) = RecordHeader::read_from_prefix(rest)
            && let Some(length) = usize::from(header.size).checked_sub(size_of::<RecordHeader>())
            && let Some((body, after)) = after.split_at_checked(length)
            && let Ok((body, time)) = u64::read_from_suffix(body)
        {
            events.extend(match header.kind {
                perf::PERF_RECORD_THROTTLE => Some(Event::Throttled(time)),
                kind => sideband::parse(kind, header.flags, time, body).map(Event::Notice),
            });
            (self.last_record, rest) = (time, after);
        }
        // The kernel's own record of a loss comes only with the next notice, after the samples.
        events.extend(was_full.then_some(Event::NoticesLost(self.last_record)));
    }

    /// Returns whether a record may have found no room.
    fn copy_out(&mut self, copy: &mut Vec<u8>) -> bool {
        copy.clear();
        let page = self.memory.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the mapping starts with this page, and the kernel uses both words atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*page).data_head),
                AtomicU64::from_ptr(&raw mut (*page).data_tail),
            )
        };
        let (end, start) = (head.load(Acquire), tail.load(Acquire));
        let mut position = start;
        while position < end {
            let at = position as usize % BUFFER_BYTES;
            let length = ((end - position) as usize).min(BUFFER_BYTES - at);
            let offset = self.memory.len() - BUFFER_BYTES + at;
            // SAFETY: the range is inside the buffer, and the kernel leaves it alone until the tail moves.
            copy.extend(unsafe {
                std::slice::from_raw_parts(self.memory.as_ptr().add(offset), length)
            });
            position += length as u64;
        }
        tail.store(end, Release);
        head.load(Acquire) - start > (BUFFER_BYTES - LONGEST_RECORD) as u64
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

/// It is switched off.
pub fn open_event(cpu: u32, period_nanoseconds: u64) -> io::Result<OwnedFd> {
    let mut attributes = attributes(period_nanoseconds);
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are valid and state their size; the new descriptor has no other owner.
    unsafe {
        let opened = perf_event_open(&mut attributes, -1, cpu as i32, -1, flags);
        Ok(OwnedFd::from_raw_fd(checked(opened)?))
    }
}

fn attributes(period_nanoseconds: u64) -> perf_event_attr {
    // The clock, because virtual machines often have no cycle counter.
    let mut attributes = perf_event_attr {
        type_: perf::PERF_TYPE_SOFTWARE,
        size: size_of::<perf_event_attr>() as u32,
        config: perf::PERF_COUNT_SW_CPU_CLOCK.into(),
        sample_type: perf::PERF_SAMPLE_TIME.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.sample_period = period_nanoseconds;
    attributes.wakeup_watermark = 1;
    attributes.set_watermark(1);
    attributes.set_disabled(1);
    attributes.set_exclude_idle(1);
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    attributes
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
