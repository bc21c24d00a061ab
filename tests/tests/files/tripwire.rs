//! Tells whether anything has opened a file, or made one in a folder.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

pub struct Tripwire {
    events: OwnedFd,
    paths: Vec<(i32, PathBuf)>,
}

impl Tripwire {
    pub fn on(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).unwrap();
        // Older kernels tell of an `O_PATH` descriptor too, so there only a read or a write shows.
        let opens = match tells_of_finding() {
            true => WatchFlags::ACCESS,
            false => WatchFlags::OPEN,
        };
        let watch = |path: PathBuf| {
            let flags = match path.is_dir() {
                true => WatchFlags::CREATE,
                false => opens | WatchFlags::MODIFY | WatchFlags::ATTRIB,
            };
            (inotify::add_watch(&events, &path, flags).unwrap(), path)
        };
        let paths = paths.into_iter().map(watch).collect();
        Self { events, paths }
    }

    /// The files that were touched since the last call.
    pub fn tripped(&self) -> Vec<&PathBuf> {
        let watches = take(&self.events);
        let tripped = self.paths.iter().filter(|it| watches.contains(&it.0));
        tripped.map(|(_, path)| path).collect()
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!(self.tripped(), [] as [&PathBuf; 0]);
    }
}

fn take(events: &OwnedFd) -> Vec<i32> {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut reader = inotify::Reader::new(events, &mut buffer);
    std::iter::from_fn(|| Some(reader.next().ok()?.wd())).collect()
}

fn tells_of_finding() -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).unwrap();
    inotify::add_watch(&events, file.path(), WatchFlags::OPEN).unwrap();
    let find = rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC;
    rustix::fs::open(file.path(), find, rustix::fs::Mode::empty()).unwrap();
    !take(&events).is_empty()
}
