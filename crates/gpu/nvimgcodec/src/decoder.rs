//! Spreads a batch over several decoder instances.
//!
//! The library spends host time on each tile, on one thread an instance, so one instance leaves the GPU
//! idle. The `tune` example of `slidegate-cli` measures the settings.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex};
use slidegate_codec::{Layout, TileHeader};
use slidegate_core::{Codec, DecoderName, ErrorKind, Ledger, Result};
use slidegate_cuda::{Call, Context, DecodedOn, Device, DeviceDecoder, Job, Stream};

use crate::lane::Lane;
use crate::library::Library;
use crate::{output, sys};

/// The most JPEG tiles in one call. The hardware engine's buffers are made for that many at the start,
/// because growing them stalls every lane.
const LARGEST_SHARE: usize = 96;

/// How the library is driven. The default is the best that was measured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// Decoder instances for JPEG.
    pub jpeg_lanes: usize,
    /// The fewest JPEG tiles worth a call of their own.
    pub jpeg_share: usize,
    /// Whether JPEG goes to the hardware engine first. What that refuses goes to the hybrid decoder.
    pub hardware: bool,
    /// Decoder instances for JPEG 2000 and HTJ2K.
    pub jpeg2000_lanes: usize,
    /// The library's own threads in each instance.
    pub threads: usize,
    /// The library's option string.
    pub options: String,
}

impl Default for Tuning {
    fn default() -> Self {
        let options = format!(
            ":fancy_upsampling=1 :num_parallel_tiles=0 :preallocate_batch_size={LARGEST_SHARE} \
             :preallocate_width_hint=256 :preallocate_height_hint=256"
        );
        Self { jpeg_lanes: 8, jpeg_share: 16, hardware: true, jpeg2000_lanes: 32, threads: 1, options }
    }
}

/// The lanes of one back end. They are made together on first use, and take turns.
struct Lanes {
    backend: c_int,
    engine: DecodedOn,
    count: usize,
    idle: Mutex<Option<VecDeque<Lane>>>,
    returned: Condvar,
}

/// nvImageCodec on one GPU.
pub struct NvImageCodec {
    library: &'static Library,
    gpu: (Context, u32),
    tuning: Tuning,
    /// Set once the library has said that the GPU has no hardware engine, as most have none.
    lacks_engine: AtomicBool,
    hardware: Lanes,
    hybrid: Lanes,
    jpeg2000: Lanes,
}

impl NvImageCodec {
    /// Loads the library. Decoders are made when their codec is first met.
    pub fn new(device: &Device, tuning: Tuning) -> Result<Self> {
        let lanes = |backend, engine, count: usize| Lanes {
            backend,
            engine,
            count: count.max(1),
            idle: Mutex::new(None),
            returned: Condvar::new(),
        };
        Ok(Self {
            library: Library::get(device.info().cuda)?,
            lacks_engine: AtomicBool::new(false),
            hardware: lanes(sys::BACKEND_HARDWARE, DecodedOn::Gpu, tuning.jpeg_lanes),
            hybrid: lanes(sys::BACKEND_HYBRID, DecodedOn::Hybrid, tuning.jpeg_lanes),
            jpeg2000: lanes(sys::BACKEND_GPU, DecodedOn::Gpu, tuning.jpeg2000_lanes),
            gpu: (*device.context(), device.info().index),
            tuning,
        })
    }

    /// The process's decoder for this GPU, with the default tuning. Starting one takes about a second.
    pub fn shared(device: &Device) -> Result<Arc<Self>> {
        static DECODERS: Mutex<Vec<Arc<NvImageCodec>>> = Mutex::new(Vec::new());
        let mut decoders = DECODERS.lock();
        if let Some(decoder) = decoders.iter().find(|decoder| decoder.gpu.1 == device.info().index) {
            return Ok(decoder.clone());
        }
        let decoder = Arc::new(Self::new(device, Tuning::default())?);
        decoders.push(decoder.clone());
        Ok(decoder)
    }

    /// Makes the lanes of a back end, and keeps those that work.
    ///
    /// On a crowded GPU the library makes instances whose back end did not start, and which refuse every tile. A
    /// tile's pixels would then depend on the lane that it met. So each is tried on `job`, and one that refuses
    /// it is kept only if all do.
    ///
    /// # Safety
    /// As for [`DeviceDecoder::decode`].
    unsafe fn start(&self, lanes: &Lanes, job: &Job<'_>) -> Result<VecDeque<Lane>> {
        let (mut taking, mut refusing) = (VecDeque::new(), VecDeque::new());
        for _ in 0..lanes.count {
            let Tuning { threads, options, .. } = &self.tuning;
            let tried = Lane::new(self.library, self.gpu, lanes.backend, *threads, options)
                // SAFETY: the caller's contract.
                .and_then(|mut lane| Ok((unsafe { lane.takes(job) }?, lane)));
            match tried {
                Ok((true, lane)) => taking.push_back(lane),
                Ok((false, lane)) => refusing.push_back(lane),
                Err(error) if taking.is_empty() => return Err(error),
                // The GPU has room for no more.
                Err(_) => break,
            }
        }
        Ok(if taking.is_empty() { refusing } else { taking })
    }

    /// # Safety
    /// As for [`DeviceDecoder::decode`].
    unsafe fn decode_on(
        &self,
        lanes: &Lanes,
        jobs: &[Job<'_>],
        stream: &Stream,
    ) -> Result<Vec<Result<DecodedOn>>> {
        let mut waiting = lanes.idle.lock();
        if waiting.is_none() {
            // SAFETY: the caller's contract.
            *waiting = Some(unsafe { self.start(lanes, &jobs[0]) }?);
        }
        let mut lane = loop {
            match waiting.as_mut().and_then(VecDeque::pop_front) {
                Some(lane) => break lane,
                None => lanes.returned.wait(&mut waiting),
            }
        };
        drop(waiting);
        // SAFETY: the caller's contract.
        let mut decode = |jobs: &[Job<'_>]| unsafe { lane.decode(jobs, stream) };
        // The hardware engine fails a whole call for one bad tile, so failures are tried again alone.
        let outcomes = decode(jobs).and_then(|outcomes| {
            let settle = |(outcome, job): (Result<()>, &Job<'_>)| match outcome {
                Err(_) if jobs.len() > 1 => Ok(decode(&[*job])?.remove(0).map(|()| lanes.engine)),
                settled => Ok(settled.map(|()| lanes.engine)),
            };
            outcomes.into_iter().zip(jobs).map(settle).collect()
        });
        lanes.idle.lock().get_or_insert_default().push_back(lane);
        lanes.returned.notify_one();
        outcomes
    }

    /// # Safety
    /// As for [`DeviceDecoder::decode`].
    unsafe fn decode_share(&self, jobs: &[Job<'_>], stream: &Stream) -> Result<Vec<Result<DecodedOn>>> {
        // SAFETY: the caller's contract.
        let on = |lanes, jobs: &[Job<'_>]| unsafe { self.decode_on(lanes, jobs, stream) };
        match jobs[0].header.codec {
            Codec::Jpeg if self.tuning.hardware && !self.lacks_engine.load(Ordering::Relaxed) => {
                let mut outcomes = match on(&self.hardware, jobs) {
                    Err(error) if error.kind() == ErrorKind::CodecUnsupported => {
                        self.lacks_engine.store(true, Ordering::Relaxed);
                        return on(&self.hybrid, jobs);
                    }
                    other => other?,
                };
                for (outcome, job) in outcomes.iter_mut().zip(jobs).filter(|(outcome, _)| outcome.is_err()) {
                    *outcome = on(&self.hybrid, &[*job])?.remove(0);
                }
                Ok(outcomes)
            }
            Codec::Jpeg => on(&self.hybrid, jobs),
            _ => on(&self.jpeg2000, jobs),
        }
    }

    /// The library decodes damaged tiles with a success status, so it gets only those that pass our own check.
    ///
    /// # Safety
    /// As for [`DeviceDecoder::decode`].
    unsafe fn check_and_decode(&self, jobs: &[Job<'_>], stream: &Stream) -> Result<Vec<Result<DecodedOn>>> {
        let checks: Vec<_> =
            jobs.iter().map(|job| slidegate_codec::check_stream(job.bytes, job.header)).collect();
        let sound: Vec<_> =
            jobs.iter().zip(&checks).filter(|pair| pair.1.is_ok()).map(|pair| *pair.0).collect();
        let decoded = match sound.is_empty() {
            true => Vec::new(),
            // SAFETY: the caller's contract.
            false => unsafe { self.decode_share(&sound, stream) }?,
        };
        let mut decoded = decoded.into_iter();
        let outcome =
            |check: Result<()>| check.and_then(|()| decoded.next().expect("a sound tile has an outcome"));
        Ok(checks.into_iter().map(outcome).collect())
    }
}

impl DeviceDecoder for NvImageCodec {
    fn name(&self) -> DecoderName {
        DecoderName::NvImageCodec
    }

    fn layout(&self, header: &TileHeader) -> Result<Layout> {
        output::layout(header)
    }

    unsafe fn decode(&self, call: Call<'_>, bytes: &mut Ledger) -> Result<Vec<Result<DecodedOn>>> {
        let Call { jobs, stream, workers, .. } = call;
        bytes.host_to_device += jobs.iter().map(|job| job.bytes.len() as u64).sum::<u64>();
        // JPEG 2000 has no batched call, and its tiles vary in cost, so lanes take them one at a time.
        let share = match jobs.first().map(|job| job.header.codec) {
            Some(Codec::Jpeg) => jobs
                .len()
                .div_ceil(self.hardware.count.min(workers.threads()))
                .min(LARGEST_SHARE)
                .max(self.tuning.jpeg_share),
            _ => 1,
        };
        // A batched call has one output format, so each takes tiles of one kind, from whichever slides.
        let kind = |job: &Job<'_>| {
            let TileHeader { components, sampling, colour, .. } = *job.header;
            (components, sampling.x, sampling.y, colour as u8)
        };
        let mut order: Vec<_> = (0..jobs.len()).collect();
        order.sort_by_key(|&index| kind(&jobs[index]));
        let kinds = order.chunk_by(|&a, &b| kind(&jobs[a]) == kind(&jobs[b]));
        let shares: Vec<_> = kinds.flat_map(|alike| alike.chunks(share)).collect();
        let done = workers.try_run(shares.len(), |done: &mut Vec<_>, share| {
            let own: Vec<_> = shares[share].iter().map(|&index| jobs[index]).collect();
            // SAFETY: the caller's contract.
            let outcomes = unsafe { self.check_and_decode(&own, stream) };
            outcomes.map(|outcomes| done.extend(shares[share].iter().copied().zip(outcomes)))
        })?;
        let mut done: Vec<_> = done.into_iter().flatten().collect();
        done.sort_by_key(|(index, _)| *index);
        Ok(done.into_iter().map(|(_, outcome)| outcome).collect())
    }
}
