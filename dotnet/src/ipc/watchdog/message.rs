//! What the watchdog is told: a ticket, a kind and a number, then a name, with descriptors beside them.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(2));
/// Three words and the longest name of a file.
const MOST_BYTES: usize = 24 + 255;

/// What a descriptor is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A connection that ends with its reply.
    Command,
    /// One whose reply opens a session.
    Trace,
    /// A folder with a startup hook of this name.
    Hook(String),
}

pub enum News {
    /// With the runtime's process id. The subject's descriptor and that of the runtime's socket come along.
    New(Subject, Option<u32>),
    Began(u64),
    Stopping,
    Done,
}

pub struct Message(pub u64, pub News);

impl Message {
    pub fn send(&self, channel: BorrowedFd<'_>, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        let number = |pid: &Option<u32>| u64::from(pid.unwrap_or(0));
        let (kind, value, name) = match &self.1 {
            News::New(Subject::Command, pid) => (0, number(pid), ""),
            News::New(Subject::Trace, pid) => (1, number(pid), ""),
            News::New(Subject::Hook(name), pid) => (2, number(pid), name.as_str()),
            News::Began(id) => (3, *id, ""),
            News::Stopping => (4, 0, ""),
            News::Done => (5, 0, ""),
        };
        let words = [self.0, kind, value].map(u64::to_ne_bytes);
        let parts = [words.as_flattened(), name.as_bytes()].map(IoSlice::new);
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(files));
        }
        retry_on_intr(|| rustix::net::sendmsg(channel, &parts, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// `None` once the other end has gone, and all that it sent is read.
    pub fn receive(channel: BorrowedFd<'_>) -> Option<(Self, Vec<OwnedFd>)> {
        let (mut bytes, mut space) = ([0; MOST_BYTES], [MaybeUninit::uninit(); CONTROL_BYTES]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let length = loop {
            let parts = &mut [IoSliceMut::new(&mut bytes)];
            match rustix::net::recvmsg(channel, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
                // A reset only says that our own last word was not read. Messages can follow it.
                Err(rustix::io::Errno::INTR | rustix::io::Errno::CONNRESET) => {}
                received => break received.ok()?.bytes,
            }
        };
        let mut files = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                files.extend(received);
            }
        }
        let (words, name) = bytes[..length].split_first_chunk::<24>()?;
        let [ticket, kind, value] = [0, 1, 2].map(|it| u64::from_ne_bytes(words.as_chunks().0[it]));
        let pid = u32::try_from(value).ok().filter(|&pid| pid != 0);
        let news = match kind {
            0 => News::New(Subject::Command, pid),
            1 => News::New(Subject::Trace, pid),
            2 => News::New(Subject::Hook(String::from_utf8_lossy(name).into()), pid),
            3 => News::Began(value),
            4 => News::Stopping,
            _ => News::Done,
        };
        Some((Self(ticket, news), files))
    }
}
