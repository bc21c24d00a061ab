//! Reads the samples of a `perf.data`, each with what was mapped at its frames.

use std::env::consts::ARCH;
use std::io::Cursor;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail, ensure};
use linux_perf_data::linux_perf_event_reader::constants::{PERF_CONTEXT_MAX, PERF_CONTEXT_USER};
use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, ClockId, CpuMode, EventRecord, HardwareEventId, PerfClock, PerfEventAttr,
    PerfEventType, SampleFormat, SampleRecord, SamplingPolicy, SoftwareCounterType,
};
use linux_perf_data::{PerfFile, PerfFileReader, PerfFileRecord, PerfRecordIter};

use super::bounds::{self, Layout};
use super::machine::Machine;
use super::perf_switches::{Switches, samples_departures};
use super::perf_unwind::{Unwinder, UserStack};
use crate::cli::Mode;
use crate::console;
use crate::naming::Place;
use crate::profile::ProcessLabel;
use crate::spent::Spent;

/// The default of `kernel.perf_event_max_stack`. Nothing but its length tells that a stack was cut.
pub const USUAL_MAX_FRAMES: usize = 127;
const NO_CALL_GRAPH: &str = "no_call_graph";
const REMEDY: &str = "record it again, and let perf end by itself";

pub struct PerfSample {
    pub process: ProcessLabel,
    pub thread: u32,
    pub thread_name: Arc<str>,
    pub time: u64,
    pub spent: Spent,
    /// Leaf first, and inside instructions.
    pub user: Vec<u64>,
    /// By user frame.
    pub places: Vec<Place>,
    pub kernel: Vec<u64>,
    /// Why the user stack is cut.
    pub cut: Option<&'static str>,
    /// A step followed a frame pointer, which can skip a frame.
    pub guessed: bool,
}

impl PerfSample {
    /// Whether the walk reached the start of the thread. One that has guessed may only seem to.
    pub fn is_whole(&self) -> bool {
        self.cut.is_none()
    }
}

pub enum Happening {
    Sample(PerfSample),
    Lost(u64),
    Throttled,
}

/// An event whose samples count.
struct Wanted {
    /// Otherwise it measures CPU time.
    is_departure: bool,
    max_frames: usize,
    user_stacks: UserStacks,
}

/// How an event's samples tell of their user stacks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum UserStacks {
    None,
    FramePointers,
    Copies,
}

pub struct PerfData<'a> {
    file: PerfFile,
    records: PerfRecordIter<Cursor<&'a [u8]>>,
    /// By event.
    wanted: Vec<Option<Wanted>>,
    /// `None` unless stacks were copied, on a machine of our architecture.
    unwinder: Option<Unwinder>,
    /// They are wanted, and in the file.
    pub has_switches: bool,
    pub switches: Switches,
    pub period: Duration,
    pub is_monotonic: bool,
    pub has_user_stacks: bool,
}

impl<'a> PerfData<'a> {
    pub fn open(bytes: &'a [u8], mode: Mode) -> Result<Self> {
        let reader = match bounds::check(bytes) {
            Ok(Layout::Pipe) => PerfFileReader::parse_pipe(Cursor::new(bytes)),
            Ok(Layout::File) => PerfFileReader::parse_file(Cursor::new(bytes)),
            Err(_) => bail!("it is cut or damaged; {REMEDY}"),
        };
        let PerfFileReader {
            perf_file: file,
            record_iter: records,
        } = reader.map_err(|error| anyhow!("it is cut or damaged ({error}); {REMEDY}"))?;
        let events: Vec<_> = file.event_attributes().iter().map(|it| it.attr).collect();
        let has_clock = events.iter().any(is_clock);
        let measures_time = |event: &PerfEventAttr| match event.type_ {
            PerfEventType::Hardware(HardwareEventId::CpuCycles, _) => !has_clock,
            _ => is_clock(event),
        };
        let Some(first) = events.iter().find(|event| measures_time(event)) else {
            bail!("it has no samples of CPU time; record with -e cpu-clock");
        };
        let nanoseconds = match first.sampling_policy {
            SamplingPolicy::Frequency(hertz) => 1_000_000_000 / hertz.max(1),
            SamplingPolicy::Period(nanoseconds) if has_clock => nanoseconds.get(),
            _ => 0,
        };
        ensure!(
            nanoseconds > 0,
            "its samples stand for no known time; record with -F"
        );
        let max_frames = |event: &PerfEventAttr| match event.sample_max_stack {
            0 => USUAL_MAX_FRAMES,
            frames => frames.into(),
        };
        let is_departure = |event| mode.has_waits() && samples_departures(event, &events);
        let wanted = events.iter().map(|event| {
            (measures_time(event) || is_departure(event)).then(|| Wanted {
                is_departure: is_departure(event),
                max_frames: max_frames(event),
                user_stacks: UserStacks::of(event),
            })
        });
        let wanted: Vec<_> = wanted.collect();
        let has_copies = (wanted.iter().flatten()).any(|it| it.user_stacks == UserStacks::Copies);
        Ok(Self {
            wanted,
            unwinder: (has_copies && is_of_our_architecture(&file))
                .then(Unwinder::new)
                .transpose()?,
            has_switches: events.iter().any(is_departure),
            switches: Switches::default(),
            period: Duration::from_nanos(nanoseconds),
            is_monotonic: matches!(first.clock, PerfClock::ClockId(ClockId::Monotonic)),
            has_user_stacks: UserStacks::of(first) != UserStacks::None,
            file,
            records,
        })
    }

    pub fn header(&self) -> &PerfFile {
        &self.file
    }

    /// The time of day of a sample's `time`, if the file tells.
    pub fn time_of_day(&self, time: u64) -> Option<SystemTime> {
        let clock = self.file.clock_data().ok()??;
        let since_epoch = clock.wall_clock_ns.checked_add(time)?;
        let since_epoch = since_epoch.checked_sub(clock.clockid_time_ns)?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(since_epoch))
    }

    /// The next in the order of time. `machine` learns of all that happened before it.
    /// A stay off the CPU comes when it ends, with the time of its start.
    pub fn next(&mut self, machine: &mut Machine) -> Result<Option<Happening>> {
        while let Some(record) = self.records.next_record(&mut self.file)? {
            let PerfFileRecord::EventRecord { attr_index, record } = record else {
                continue;
            };
            let switches = &mut self.switches;
            if self.has_switches {
                switches.time = switches.time.max(record.timestamp().unwrap_or(0));
            }
            let happening = match record.parse()? {
                EventRecord::Sample(record) => match self.wanted.get(attr_index) {
                    Some(Some(wanted)) if wanted.is_departure => {
                        switches.leave(wanted.sample(&record, &mut self.unwinder, machine));
                        None
                    }
                    Some(Some(wanted)) => Some(Happening::Sample(wanted.sample(
                        &record,
                        &mut self.unwinder,
                        machine,
                    ))),
                    _ => None,
                },
                EventRecord::ContextSwitch(switch) => (record.common_data()?.tid)
                    .and_then(|thread| switches.follow(thread.cast_unsigned(), &switch))
                    .map(Happening::Sample),
                EventRecord::Lost(lost) => {
                    switches.doubt();
                    Some(Happening::Lost(lost.count))
                }
                EventRecord::Throttle(_) => Some(Happening::Throttled),
                change => {
                    machine.apply(change);
                    None
                }
            };
            if happening.is_some() {
                return Ok(happening);
            }
        }
        Ok(self.switches.next_unended().map(Happening::Sample))
    }
}

impl Wanted {
    fn sample(
        &self,
        record: &SampleRecord<'_>,
        unwinder: &mut Option<Unwinder>,
        machine: &mut Machine,
    ) -> PerfSample {
        let pid = record.pid.unwrap_or(0).cast_unsigned();
        let thread = record.tid.unwrap_or(0).cast_unsigned();
        let (chain, mut kernel) = call_chain(record);
        let mut user = match (self.user_stacks, unwinder) {
            (UserStacks::None, _) => UserStack::missing(NO_CALL_GRAPH),
            (UserStacks::Copies, None) => UserStack::missing("other_architecture"),
            (UserStacks::Copies, Some(unwinder)) => {
                unwinder.walk(record, pid, machine).unwrap_or_default()
            }
            (UserStacks::FramePointers, _) => UserStack {
                cut: (chain.len() + kernel.len() >= self.max_frames).then_some("too_deep"),
                guessed: true,
                frames: chain,
            },
        };
        let is_user_mode = record.cpu_mode == CpuMode::User;
        if user.frames.is_empty() && (is_user_mode || kernel.is_empty()) {
            let frames = if is_user_mode {
                &mut user.frames
            } else {
                &mut kernel
            };
            frames.extend(record.ip);
            user.cut.get_or_insert(NO_CALL_GRAPH);
        }
        machine.vet_kernel_frames(&mut kernel);
        PerfSample {
            process: machine.label(pid),
            thread,
            thread_name: machine.thread_name(pid, thread),
            time: record.timestamp.unwrap_or(0),
            spent: Spent::Cpu,
            places: user
                .frames
                .iter()
                .map(|&it| machine.place(pid, it))
                .collect(),
            user: user.frames,
            kernel,
            cut: user.cut,
            guessed: user.guessed,
        }
    }
}

impl UserStacks {
    fn of(event: &PerfEventAttr) -> Self {
        let has = |fields| event.sample_format.contains(fields);
        if has(SampleFormat::REGS_USER | SampleFormat::STACK_USER) {
            Self::Copies
        } else if has(SampleFormat::CALLCHAIN)
            && !event.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER)
        {
            Self::FramePointers
        } else {
            Self::None
        }
    }
}

/// Warns if it is not. A file that does not say is taken to be.
fn is_of_our_architecture(file: &PerfFile) -> bool {
    let theirs = file.arch().ok().flatten().filter(|&it| it != ARCH);
    if let Some(theirs) = theirs {
        let theirs = theirs.escape_debug();
        console::warn(format_args!(
            "the stacks were copied on {theirs} and cannot be unwound on {ARCH}, so samples have no callers; run awaitscope report on {theirs}"
        ));
    }
    theirs.is_none()
}

fn is_clock(event: &PerfEventAttr) -> bool {
    use SoftwareCounterType::{CpuClock, TaskClock};
    matches!(event.type_, PerfEventType::Software(CpuClock | TaskClock))
}

/// The user's frames and the kernel's.
fn call_chain(record: &SampleRecord<'_>) -> (Vec<u64>, Vec<u64>) {
    let (mut user, mut kernel, mut in_user) = (Vec::new(), Vec::new(), false);
    for address in (0..).map_while(|index| record.callchain?.get(index)) {
        if address >= PERF_CONTEXT_MAX {
            in_user = address == PERF_CONTEXT_USER;
        } else {
            let frames = if in_user { &mut user } else { &mut kernel };
            frames.push(address.wrapping_sub((!frames.is_empty()).into()));
        }
    }
    (user, kernel)
}
