//! The samples of a `perf.data` with frame-pointer stacks.

use std::io::{Read, Seek};

use awaitscope_dotnet::async_profiler::Sample;
use linux_perf_data::linux_perf_event_reader::EventRecord;
use linux_perf_data::linux_perf_event_reader::constants::{PERF_CONTEXT_MAX, PERF_CONTEXT_USER};
use linux_perf_data::{Error, PerfFileReader, PerfFileRecord};

/// The default of `kernel.perf_event_max_stack`. Nothing else tells that a stack was cut.
const MAX_FRAMES: usize = 127;

/// The user stacks of `process`, or of all processes, in the order of time.
pub fn samples(file: impl Read + Seek, process: Option<u32>) -> Result<Vec<Sample<()>>, Error> {
    let PerfFileReader {
        mut perf_file,
        mut record_iter,
    } = PerfFileReader::parse_file(file)?;
    let mut samples = Vec::new();
    while let Some(record) = record_iter.next_record(&mut perf_file)? {
        if let PerfFileRecord::EventRecord { record, .. } = record
            && let EventRecord::Sample(sample) = record.parse()?
            && let (Some(thread), Some(time), Some(chain)) =
                (sample.tid, sample.timestamp, sample.callchain)
            && process.is_none_or(|process| sample.pid == Some(process.cast_signed()))
        {
            let chain = (0..).map_while(|index| chain.get(index));
            let length = chain.clone().filter(|&it| it < PERF_CONTEXT_MAX).count();
            let user = chain.skip_while(|&it| it != PERF_CONTEXT_USER).skip(1);
            let inside = |(index, address): (usize, u64)| address.wrapping_sub((index > 0).into());
            samples.push(Sample {
                thread: thread.cast_unsigned().into(),
                time,
                frames: user.enumerate().map(inside).collect(),
                whole: length < MAX_FRAMES,
                tag: (),
            });
        }
    }
    samples.sort_by_key(|sample| sample.time);
    Ok(samples)
}
