//! The reading end of the bridge, a startup hook that copies the async profiler's buffers into a
//! ring and flushes all threads every 100 ms. Its source is in `dotnet/bridge`.
//!
//! The ring has one lane, of frames: u32 payload bytes, u32 kind, u64 control word of the lease,
//! u64 buffers dropped so far under that lease, payload. Kind 1 holds a buffer, and kind 2 the time
//! up to which all threads are flushed.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

use awaitscope_proc::Proc;
use awaitscope_proc::files::Found;
use awaitscope_protocol::layout::HEADER_BYTES;
use awaitscope_protocol::{Control, Geometry, HeaderError, Keywords, Lane, LaneReader, Ring};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FlockOperation, SealFlags, fcntl_get_seals, flock};

use super::Message;
use crate::nettrace::{Cursor, Malformed};

/// The hook. Write it where the target can read it, and name that path in `ApplyStartupHook`.
pub const ASSEMBLY: &[u8] = include_bytes!("../../bridge/Awaitscope.Bridge.dll");
/// A name for that file.
pub const FILE_NAME: &str = "Awaitscope.Bridge.dll";
/// The name of the bridge's memfd. An SDK's ring has another.
pub const MEMFD_NAME: &str = "awaitscope-dotnet";

const BUFFER: u32 = 1;
const FLUSHED: u32 = 2;

/// Why a bridge cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system refused.
    #[error("cannot open the bridge's ring: {0}")]
    Io(#[from] io::Error),
    /// The file is no ring.
    #[error("cannot read the bridge: {0}")]
    Header(#[from] HeaderError),
    /// The target could shrink the file under the mapping.
    #[error("the bridge's ring is not sealed")]
    NotSealed,
    /// The lane does not hold frames.
    #[error("the bridge's ring is damaged; what came before is kept")]
    Damaged,
    /// Another process holds its lock.
    #[error("another awaitscope reads it")]
    Busy,
    /// The lease is over.
    #[error("another profiler has taken the bridge, or this one was stopped for over 4 s")]
    LeaseEnded,
}

/// A lease on a process's bridge. The bridge goes idle when this is dropped.
#[derive(Debug)]
pub struct Bridge {
    memory: MmapRaw,
    geometry: Geometry,
    control: Control,
    reader: LaneReader,
    dropped: u64,
    copy: Vec<u8>,
}

impl Bridge {
    /// Leases the bridge of process `pid`. `None` if it has none: inject it, and ask again.
    pub fn find(pid: u32) -> Result<Option<Self>, Error> {
        let wanted = format!("/memfd:{MEMFD_NAME} (deleted)");
        let descriptors = Proc(pid).descriptors()?;
        let mut links = descriptors.iter();
        let Some((name, _)) = links.find(|(_, target)| target.as_os_str() == &*wanted) else {
            return Ok(None);
        };
        let file = Found::new(Proc(pid).find(name)?)?.share_memory()?;
        Self::lease(&file).map(Some)
    }

    /// Leases the ring in `file`, unless a reader that lives has it.
    pub fn lease(file: &File) -> Result<Self, Error> {
        if !fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(Error::NotSealed);
        }
        // The mapping keeps the lock, and the kernel frees both if we are killed.
        if flock(file, FlockOperation::NonBlockingLockExclusive)
            == Err(rustix::io::Errno::WOULDBLOCK)
        {
            return Err(Error::Busy);
        }
        let mut header = [0; HEADER_BYTES];
        let length = file.read_at(&mut header, 0)?;
        let geometry = Geometry::parse(&header[..length], file.metadata()?.len())?;
        let mut bridge = Self {
            memory: MmapOptions::new()
                .len(geometry.total_bytes())
                .map_raw(file)?,
            geometry,
            control: Control::OFF,
            reader: LaneReader::default(),
            dropped: 0,
            copy: Vec::new(),
        };
        let ring = ring(&bridge.memory, geometry);
        bridge.reader = LaneReader::at_head(lane(ring)?);
        bridge.control = ring.lease(Keywords::DISPATCH);
        Ok(bridge)
    }

    /// Makes all threads reset, for a loss that the bridge cannot know of. What is on its way is
    /// lost, and `sink` is told so.
    pub fn reset_threads(&mut self, mut sink: impl FnMut(Message<'_>)) {
        self.control = ring(&self.memory, self.geometry).lease(Keywords::DISPATCH);
        self.dropped = 0;
        sink(Message::Dropped(0));
    }

    /// Keeps the lease alive and hands `sink` all that has come. Call it some ten times a second.
    pub fn poll(&mut self, mut sink: impl FnMut(Message<'_>)) -> Result<(), Error> {
        let ring = ring(&self.memory, self.geometry);
        // The lane's tail belongs to whoever holds the lease.
        if !ring.renew(self.control) {
            return Err(Error::LeaseEnded);
        }
        let lane = lane(ring)?;
        let read = self.reader.read_until(lane, lane.head(), &mut self.copy);
        read.map_err(|_| Error::Damaged)?;
        let mut frames = Cursor::new(&self.copy);
        while !frames.is_empty() {
            frame(&mut frames, self.control, &mut self.dropped, &mut sink).map_err(
                |Malformed| {
                    sink(Message::Dropped(1));
                    Error::Damaged
                },
            )?;
        }
        Ok(())
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        ring(&self.memory, self.geometry).end_lease(self.control);
    }
}

fn ring(memory: &MmapRaw, geometry: Geometry) -> Ring<'_> {
    let base = NonNull::new(memory.as_mut_ptr()).expect("no mapping starts at 0");
    // SAFETY: `lease` made this writable, page-aligned mapping at the geometry's size, of a file
    // that is as long and cannot shrink. Nothing else in this process touches it.
    unsafe { Ring::from_raw(base, geometry) }
}

fn lane(ring: Ring<'_>) -> Result<Lane<'_>, Error> {
    ring.lane(0).ok_or(Error::Damaged)
}

fn frame(
    frames: &mut Cursor<'_>,
    lease: Control,
    dropped_before: &mut u64,
    sink: &mut impl FnMut(Message<'_>),
) -> Result<(), Malformed> {
    let (length, kind) = (frames.u32()?, frames.u32()?);
    let (control, dropped) = (frames.u64()?, frames.u64()?);
    let mut payload = frames.part(length as usize)?;
    if control != lease.0 {
        return Ok(());
    }
    if dropped > *dropped_before {
        sink(Message::Dropped(dropped - *dropped_before));
        *dropped_before = dropped;
    }
    match kind {
        BUFFER => sink(Message::Buffer(payload.rest())),
        FLUSHED => sink(Message::Flushed(payload.u64()?)),
        _ => {}
    }
    Ok(())
}
