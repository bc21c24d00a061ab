//! The Firefox Profiler's processed format, with a track for each thread.

use std::io::{self, Write};

use fxprof_processed_profile::{
    self as fx, CategoryColor, CategoryHandle, CpuDelta, FrameFlags, FrameInfo, ProcessHandle,
    SamplingInterval, StackHandle, ThreadHandle, Timestamp, WeightType,
};
use rustc_hash::FxHashMap;

use super::Shown;
use crate::cli::Mode;
use crate::console::printable;
use crate::profile::{Activity, Flags, Kind, Node, Profile, Sample, StackId, Thread};

const MILLISECOND: u64 = 1_000_000;

struct Track {
    handle: ThreadHandle,
    /// With the nanoseconds that no whole millisecond has taken yet.
    stacks: FxHashMap<StackId, (Option<StackHandle>, u64)>,
}

struct Categories {
    native: CategoryHandle,
    managed: CategoryHandle,
    kernel: CategoryHandle,
    waiting: CategoryHandle,
    marker: CategoryHandle,
}

struct Writer<'a> {
    profile: &'a Profile,
    file: fx::Profile,
    categories: Categories,
    processes: FxHashMap<u32, ProcessHandle>,
    /// By process and thread.
    tracks: FxHashMap<(u32, u32), Track>,
}

pub fn write(shown: Shown<'_>, to: &mut dyn Write) -> io::Result<()> {
    let Shown { profile, about, .. } = shown;
    let interval = SamplingInterval::from_nanos(about.scale.period.as_nanos() as u64);
    let mut file = fx::Profile::new(&printable(&about.title), about.start.into(), interval);
    // Or the viewer asks a server for names.
    file.set_symbolicated(true);
    file.set_os_name("Linux");
    let mut writer = Writer {
        profile,
        categories: Categories {
            native: file.add_category("Native", CategoryColor::Orange),
            managed: file.add_category("Managed", CategoryColor::Green),
            kernel: file.add_category("Kernel", CategoryColor::Blue),
            waiting: file.add_category("Suspended", CategoryColor::Purple),
            marker: file.add_category("Not code", CategoryColor::Gray),
        },
        file,
        processes: FxHashMap::default(),
        tracks: FxHashMap::default(),
    };
    for (sample, weight) in profile.weighed() {
        writer.add(sample, weight);
    }
    Ok(serde_json::to_writer(to, &writer.file)?)
}

impl Writer<'_> {
    fn add(&mut self, sample: &Sample, weight: u64) {
        let (profile, file) = (self.profile, &mut self.file);
        let thread = profile.thread(sample.thread);
        let time = Timestamp::from_nanos_since_reference(sample.time);
        let key = (thread.process.pid, thread.id);
        let track = self.tracks.entry(key).or_insert_with(|| {
            let start = Timestamp::from_nanos_since_reference(0);
            let process = self.processes.entry(thread.process.pid);
            let process = *process.or_insert_with(|| file.add_process("", key.0, start));
            let handle = file.add_thread(process, thread.id, start, thread.id == key.0);
            if profile.scale.mode != Mode::Cpu {
                file.set_thread_samples_weight_type(handle, WeightType::TracingMs);
            }
            let stacks = FxHashMap::default();
            Track { handle, stacks }
        });
        let stack = sample.stack(profile.view.stacks);
        let (stack, rest) = track.stacks.entry(stack).or_insert_with(|| {
            // A fork has its parent's name at first, so later names are better.
            file.set_process_name(self.processes[&key.0], &printable(&thread.process.name));
            file.set_thread_name(track.handle, &track_name(thread));
            let path = profile.tree.path(stack, profile.view.lines).into_iter();
            let frames = Vec::from_iter(path.map(|it| self.categories.frame(it, profile, file)));
            (
                file.intern_stack_frames(track.handle, frames.into_iter()),
                0,
            )
        });
        // Weights are whole numbers here: samples, or milliseconds.
        let whole = match profile.scale.mode {
            Mode::Cpu => weight,
            Mode::Wait | Mode::Wall => {
                let time = rest.saturating_add(weight);
                *rest = time % MILLISECOND;
                time / MILLISECOND
            }
        };
        let cpu = match sample.activity {
            Activity::Cpu => CpuDelta::from_nanos(profile.scale.nanoseconds(weight)),
            _ => CpuDelta::ZERO,
        };
        if whole > 0 {
            let whole = whole.try_into().unwrap_or(i32::MAX);
            file.add_sample(track.handle, time, *stack, cpu, whole);
        }
    }
}

fn track_name(thread: &Thread) -> String {
    match thread.id {
        0 => "suspended tasks".into(),
        _ => printable(&thread.name),
    }
}

impl Categories {
    fn frame(&self, node: Node, profile: &Profile, file: &mut fx::Profile) -> FrameInfo {
        let frame = profile.frame(node.frame);
        let category = match frame.kind {
            Kind::Marker => self.marker,
            _ if node.flags.has(Flags::WAITING) => self.waiting,
            Kind::Native => self.native,
            Kind::Managed => self.managed,
            Kind::Kernel => self.kernel,
        };
        FrameInfo {
            frame: fx::Frame::Label(file.intern_string(&frame.text(profile.view.lines))),
            category_pair: category.into(),
            flags: FrameFlags::empty(),
        }
    }
}
