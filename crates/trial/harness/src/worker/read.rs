//! One timed read by one of our routes.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use slidegate::{Reader, RouteName, Selection, Slide, Stats, Target, Transform, Turn, prefetch};
use slidegate_evidence::Workload;

use super::cupti::Trace;
use super::downloader::Downloader;
use crate::clock::cpu_seconds;
use crate::pixel_file::PixelFile;
use crate::protocol::{Answer, Done, Failure, Read};

/// OpenSlide's output is host memory. Timing an upload as well would only slow that baseline.
pub(super) fn decodes_to_device(selection: &Selection) -> bool {
    selection.host_only.is_none() && selection.route != RouteName::OpenSlide
}

/// Reads the regions at `positions` of the request.
fn read_batch(slide: &Slide, request: &Read, positions: Range<usize>, target: Target<'_>) -> Answer<Stats> {
    let regions = &request.regions[positions.clone()];
    let outcome = match &request.tensor {
        None => slide.read_into(regions, target)?,
        Some(tensor) => {
            let turns = tensor.turns.iter().skip(positions.start).map(|&bits| Turn::from_bits(bits));
            slide.read_tensor(
                &regions.iter().copied().zip(turns).collect::<Vec<_>>(),
                &Transform::imagenet(tensor.size),
                target,
            )?
        }
    };
    Ok(outcome.check().map(|()| outcome.stats)?)
}

/// Runs `work` with the clocks, and the trace if one is wanted, round it.
pub(super) fn measure(trace: bool, work: impl FnOnce(&mut Done) -> Answer<Stats>) -> Answer<Done> {
    let (trace, mut done) = (trace.then(Trace::start), Done::default());
    let (cpu, wall) = (cpu_seconds(), Instant::now());
    let stats = work(&mut done);
    (done.wall_s, done.cpu_s) = (wall.elapsed().as_secs_f64(), cpu_seconds() - cpu);
    done.copies = trace.map(|trace| trace?.finish());
    stats.map(|stats| Done { stats: Some(stats), ..done })
}

pub(super) fn run(
    reader: &Reader,
    slide: &Slide,
    request: &Read,
    downloader: &mut Option<Downloader>,
    file: &mut PixelFile,
) -> Answer<Done> {
    let checked_bytes = request.output_size();
    let request = &Read {
        regions: [&request.regions[..], &request.unchecked].concat(),
        unchecked: Vec::new(),
        ..request.clone()
    };
    let (ranges, count, size) = (request.ranges(), request.regions.len(), request.batch.max(1));
    let batches = (0..count).step_by(size).map(|first| first..count.min(first + size));
    let bytes = |positions: &Range<usize>| ranges[positions.start].start..ranges[positions.end - 1].end;
    // SAFETY: the prefetchers below join their threads when they are dropped, before this function returns.
    let mut host = unsafe { file.bytes_for_threads(checked_bytes) }.map_err(Failure::system)?;
    let selection = slide.selection(0)?;
    let (own_slide, own_request) = (slide.clone(), request.clone());
    let on_device = match request.workload {
        Workload::Decode => decodes_to_device(selection),
        Workload::Tensor => selection.host_only.is_none(),
        Workload::Viewer => false,
        other => return Err(Failure::unavailable(format!("`{other}` is not a workload of plain reads"))),
    };

    if !on_device && request.output_size() > checked_bytes {
        return Err(Failure::failed("only a read to the device takes unchecked regions"));
    }

    let done = if request.workload == Workload::Viewer {
        measure(request.trace, |done| {
            let view = |(index, range): (usize, &Range<usize>)| {
                let started = Instant::now();
                let stats =
                    read_batch(slide, request, index..index + 1, Target::Host(&mut host[range.clone()]));
                done.read_s.push(started.elapsed().as_secs_f64());
                stats
            };
            ranges.iter().enumerate().map(view).sum()
        })?
    } else if on_device {
        let places =
            place(batches.clone().map(|positions| bytes(&positions)), checked_bytes, request.prefetch);
        let end = places.iter().map(|place| place.end).max().unwrap_or(0);
        let output = Arc::new(DeviceOutputs::new(reader, end, request.prefetch)?);
        let (jobs, target) = (places.into_iter().zip(batches).enumerate(), output.clone());
        let read = move |(turn, (bytes, positions))| {
            read_batch(&own_slide, &own_request, positions, target.part(turn, bytes))
        };
        let allocations = reader.allocations();
        let mut done = measure(request.trace, |_| {
            let stats = prefetch(jobs, request.prefetch, read).sum();
            output.wait().and(stats)
        })?;
        done.pools_grew = reader.allocations() > allocations;
        match downloader {
            Some(downloader) => downloader,
            none => none.insert(Downloader::new()?),
        }
        .fetch(&output.pixels, host)?;
        done
    } else {
        let jobs = batches
            .map(|positions| (host.split_off_mut(..bytes(&positions).len()).unwrap_or_default(), positions));
        let read =
            move |(pixels, positions)| read_batch(&own_slide, &own_request, positions, Target::Host(pixels));
        measure(request.trace, |_| prefetch(jobs, request.prefetch, read).sum())?
    };
    Ok(Done { allocations: Some(reader.allocations()), ..done })
}

/// Where each batch goes, given where it would lie if all were kept. Batches that start past the `checked` bytes
/// overwrite each other, in a slot for each of the `depth` streams.
fn place(packed: impl Iterator<Item = Range<usize>>, checked: usize, depth: usize) -> Vec<Range<usize>> {
    let mut places: Vec<_> = packed.collect();
    let kept = places.partition_point(|place| place.start < checked);
    let Some(first_slot) = places.get(kept).map(|place| place.start) else { return places };
    let slot_bytes = places[kept..].iter().map(Range::len).max().unwrap_or(0);
    for (turn, place) in places.iter_mut().enumerate().skip(kept) {
        let start = first_slot + turn % depth.max(1) * slot_bytes;
        *place = start..start + place.len();
    }
    places
}

/// Device memory that keeps a round's pixels for checking, and a stream for each batch in flight.
struct DeviceOutputs {
    pixels: slidegate::DeviceBuffer,
    streams: Vec<slidegate_cuda::Stream>,
}

impl DeviceOutputs {
    fn new(reader: &Reader, size: usize, depth: usize) -> Answer<Self> {
        let pixels = reader.device_buffer(size)?;
        let streams = (0..depth.max(1)).map(|_| pixels.context().stream()).collect::<Result<_, _>>()?;
        Ok(Self { pixels, streams })
    }

    fn part(&self, turn: usize, bytes: Range<usize>) -> Target<'_> {
        assert!(bytes.end <= self.pixels.size());
        let stream = self.streams[turn % self.streams.len()].handle();
        // SAFETY: the range is inside the buffer, which is idle, and `wait` is called before either is dropped.
        Target::Device(unsafe {
            slidegate::DeviceSpan::new(self.pixels.address() + bytes.start as u64, bytes.len(), stream)
        })
    }

    fn wait(&self) -> Answer<()> {
        Ok(self.streams.iter().try_for_each(slidegate_cuda::Stream::wait)?)
    }
}

#[test]
fn unchecked_batches_overwrite_neither_a_checked_one_nor_one_on_another_stream() {
    let packed = || (0..6).map(|batch| 10 * batch..10 * batch + 10);
    assert_eq!(place(packed(), 15, 3), [0..10, 10..20, 40..50, 20..30, 30..40, 40..50]);
    assert_eq!(place(packed(), 60, 3), Vec::from_iter(packed()));
}
