//! nvJPEG2000, which has no batched call: tiles take turns on many streams.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use slidegate_codec::{Layout, TileHeader};
use slidegate_core::{Alpha, Codec, DecoderName, Error, ErrorKind, Ledger, Result};
use slidegate_cuda::{Call, Context, DecodedOn, Device, DeviceDecoder, Job, Stream};

use crate::library::{self, Handle, functions};

const PLACES: [(&str, &str); 1] = [("nvidia/nvjpeg2k/lib", "libnvjpeg2k.so.0")];
const UINT8: c_int = 0;

#[repr(C)]
struct Image {
    planes: *mut u64,
    pitches: *mut usize,
    sample_type: c_int,
    components: u32,
}

functions! {
    create = nvjpeg2kCreateSimple(handle: *mut Handle);
    destroy = nvjpeg2kDestroy(handle: Handle);
    pad_device = nvjpeg2kSetDeviceMemoryPadding(padding: usize, handle: Handle);
    pad_pinned = nvjpeg2kSetPinnedMemoryPadding(padding: usize, handle: Handle);
    create_state = nvjpeg2kDecodeStateCreate(handle: Handle, state: *mut Handle);
    destroy_state = nvjpeg2kDecodeStateDestroy(state: Handle);
    create_parser = nvjpeg2kStreamCreate(parser: *mut Handle);
    destroy_parser = nvjpeg2kStreamDestroy(parser: Handle);
    parse = nvjpeg2kStreamParse(handle: Handle, data: *const u8, length: usize, metadata: c_int, copy: c_int, parser: Handle);
    decode = nvjpeg2kDecode(handle: Handle, state: Handle, parser: Handle, image: *mut Image, stream: usize);
}

/// What one tile in flight needs.
struct Lane {
    state: Handle,
    parser: Handle,
    stream: Stream,
}

/// One handle and its lanes. It is bound by launch queues, so set `CUDA_DEVICE_MAX_CONNECTIONS=32`.
pub struct NvJpeg2000 {
    functions: Functions,
    context: Context,
    handle: Handle,
    lanes: Vec<Mutex<Lane>>,
    turn: AtomicUsize,
}

impl NvJpeg2000 {
    /// Loads the library, and makes room for `streams` tiles in flight.
    pub fn new(device: &Device, streams: usize) -> Result<Self> {
        let (functions, context) =
            (Functions::load(library::open("nvJPEG2000", &PLACES)?)?, *device.context());
        let mut made =
            Self { functions, context, handle: Handle::NULL, lanes: Vec::new(), turn: AtomicUsize::new(0) };
        // SAFETY: every pointer is to a field.
        context.enter(|| unsafe {
            let Self { functions, handle, lanes, .. } = &mut made;
            functions.create(handle)?;
            // With room to spare, a lane's buffers do not grow with each larger tile.
            functions.pad_device(1 << 20, *handle)?;
            functions.pad_pinned(1 << 20, *handle)?;
            (0..streams.max(1)).try_for_each(|_| {
                let lane = Lane { state: Handle::NULL, parser: Handle::NULL, stream: context.stream()? };
                let lane = lanes.push_mut(Mutex::new(lane)).get_mut();
                functions
                    .create_state(*handle, &mut lane.state)
                    .and(functions.create_parser(&mut lane.parser))
            })
        })??;
        Ok(made)
    }

    /// # Safety
    /// The job's bytes and output must outlive the work that this queues on the lane.
    unsafe fn queue(&self, job: &Job<'_>, lane: &Lane) -> Result<()> {
        let mut planes = job.layout.planes.map(|plane| job.output + plane.offset as u64);
        let mut pitches = job.layout.planes.map(|plane| plane.stride);
        let components = job.header.components as u32;
        let mut image = Image {
            planes: planes.as_mut_ptr(),
            pitches: pitches.as_mut_ptr(),
            sample_type: UINT8,
            components,
        };
        lane.stream.wait()?;
        // SAFETY: the lane is idle and ours, the image is the job's output, and the rest is the caller's contract.
        self.context.enter(|| unsafe {
            self.functions.parse(self.handle, job.bytes.as_ptr(), job.bytes.len(), 0, 0, lane.parser)?;
            self.functions.decode(self.handle, lane.state, lane.parser, &mut image, lane.stream.handle())
        })?
    }
}

impl Drop for NvJpeg2000 {
    fn drop(&mut self) {
        // SAFETY: each is ours or null, which the library refuses, and every call has waited for its tiles.
        let _ = self.context.enter(|| unsafe {
            for lane in self.lanes.iter().map(Mutex::lock) {
                let _ =
                    (self.functions.destroy_parser(lane.parser), self.functions.destroy_state(lane.state));
            }
            self.functions.destroy(self.handle)
        });
    }
}

impl DeviceDecoder for NvJpeg2000 {
    fn name(&self) -> DecoderName {
        DecoderName::NvImageCodec
    }

    fn layout(&self, header: &TileHeader) -> Result<Layout> {
        match (header.codec, header.components) {
            (Codec::Jpeg2000 | Codec::Htj2k, 1 | 3) => Ok(Layout::planar(header, Alpha::None, 1)),
            (codec, _) => Err(Error::new(
                ErrorKind::CodecUnsupported,
                format!("nvJPEG2000 does not decode this {codec}"),
            )),
        }
    }

    unsafe fn decode(&self, call: Call<'_>, bytes: &mut Ledger) -> Result<Vec<Result<DecodedOn>>> {
        let Call { jobs, workers, .. } = call;
        bytes.host_to_device += jobs.iter().map(|job| job.bytes.len() as u64).sum::<u64>();
        let first = self.turn.fetch_add(jobs.len(), Ordering::Relaxed);
        let lane = |index: usize| self.lanes[(first + index) % self.lanes.len()].lock();
        let queued = workers.run(jobs.len(), |results: &mut Vec<_>, index| {
            // SAFETY: every lane that is used is waited for below.
            results.push(unsafe { self.queue(&jobs[index], &lane(index)) });
        });
        let done: Vec<_> =
            (0..jobs.len().min(self.lanes.len())).map(|index| lane(index).stream.wait()).collect();
        queued.into_iter().flatten().chain(done).collect::<Result<()>>()?;
        Ok(vec![Ok(DecodedOn::Gpu); jobs.len()])
    }
}
