//! nvJPEG's batched decoder.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use parking_lot::Mutex;
use slidegate_codec::{Layout, TileHeader};
use slidegate_core::{Alpha, Codec, DecoderName, Error, ErrorKind, Ledger, Result};
use slidegate_cuda::{Call, Context, DecodedOn, Device, DeviceDecoder, Job};

use crate::library::{self, Handle, functions};

const PLACES: [(&str, &str); 2] =
    [("nvidia/cu13/lib", "libnvjpeg.so.13"), ("nvidia/nvjpeg/lib", "libnvjpeg.so.12")];
/// The planes as they are coded, whatever they mean.
const OUTPUT_YUV: c_int = 1;
const OUTPUT_Y: c_int = 2;

#[repr(C)]
struct Image {
    channel: [u64; 4],
    pitch: [usize; 4],
}

functions! {
    create = nvjpegCreateEx(backend: c_int, device: *mut c_void, pinned: *mut c_void, flags: c_uint, handle: *mut Handle);
    destroy = nvjpegDestroy(handle: Handle);
    pad_device = nvjpegSetDeviceMemoryPadding(padding: usize, handle: Handle);
    pad_pinned = nvjpegSetPinnedMemoryPadding(padding: usize, handle: Handle);
    create_state = nvjpegJpegStateCreate(handle: Handle, state: *mut Handle);
    destroy_state = nvjpegJpegStateDestroy(state: Handle);
    prepare = nvjpegDecodeBatchedInitialize(handle: Handle, state: Handle, count: c_int, threads: c_int, format: c_int);
    decode = nvjpegDecodeBatched(
        handle: Handle, state: Handle, data: *const *const u8, lengths: *const usize, images: *mut Image, stream: usize
    );
}

/// Where nvJPEG decodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// In kernels, with Huffman decoding on the CPU for small batches.
    GpuHybrid = 2,
    /// On the JPEG engines that some GPUs have.
    Hardware = 3,
}

/// One handle, which decodes one batch at a time. Several on several threads are faster than one.
pub struct NvJpeg {
    functions: Functions,
    context: Context,
    backend: Backend,
    handle: Handle,
    state: Handle,
    /// The batch size and output format that the state is ready for. The lock guards the state.
    prepared: Mutex<Option<(c_int, c_int)>>,
}

impl NvJpeg {
    /// Loads the library, and makes a handle.
    pub fn new(device: &Device, backend: Backend) -> Result<Self> {
        let (functions, context) = (Functions::load(library::open("nvJPEG", &PLACES)?)?, *device.context());
        let (handle, state, prepared) = (Handle::NULL, Handle::NULL, Mutex::new(None));
        let mut made = Self { functions, context, backend, handle, state, prepared };
        // SAFETY: null asks for the default allocators, and the other pointers are to fields.
        context.enter(|| unsafe {
            let Self { functions, handle, state, .. } = &mut made;
            functions.create(backend as c_int, null_mut(), null_mut(), 0, handle)?;
            // With room to spare, its buffers soon stop growing.
            functions.pad_device(1 << 20, *handle)?;
            functions.pad_pinned(1 << 20, *handle)?;
            functions.create_state(*handle, state)
        })??;
        Ok(made)
    }
}

impl Drop for NvJpeg {
    fn drop(&mut self) {
        // SAFETY: both are ours or null, which the library refuses, and no batch is in flight.
        let _ = self.context.enter(|| unsafe {
            (self.functions.destroy_state(self.state), self.functions.destroy(self.handle))
        });
    }
}

impl DeviceDecoder for NvJpeg {
    fn name(&self) -> DecoderName {
        DecoderName::NvImageCodec
    }

    fn layout(&self, header: &TileHeader) -> Result<Layout> {
        match (header.codec, header.components) {
            (Codec::Jpeg, 1 | 3) => Ok(Layout::planar(header, Alpha::None, 1)),
            (codec, _) => {
                Err(Error::new(ErrorKind::CodecUnsupported, format!("nvJPEG does not decode this {codec}")))
            }
        }
    }

    unsafe fn decode(&self, call: Call<'_>, bytes: &mut Ledger) -> Result<Vec<Result<DecodedOn>>> {
        let Call { jobs, stream, .. } = call;
        let image = |job: &Job<'_>| Image {
            channel: job
                .layout
                .planes
                .map(|plane| if plane.stride > 0 { job.output + plane.offset as u64 } else { 0 }),
            pitch: job.layout.planes.map(|plane| plane.stride),
        };
        let mut images: Vec<_> = jobs.iter().map(image).collect();
        let (data, lengths): (Vec<_>, Vec<_>) =
            jobs.iter().map(|job| (job.bytes.as_ptr(), job.bytes.len())).unzip();
        bytes.host_to_device += lengths.iter().sum::<usize>() as u64;
        if jobs.iter().any(|job| job.header.components != jobs[0].header.components) {
            return Err(Error::new(
                ErrorKind::CodecUnsupported,
                "nvJPEG gives a whole batch one output format",
            ));
        }
        let wanted =
            (jobs.len() as c_int, if jobs[0].header.components == 1 { OUTPUT_Y } else { OUTPUT_YUV });
        let (Self { functions, handle, state, .. }, mut prepared) = (self, self.prepared.lock());
        // SAFETY: each array has an entry for each job, and each image is its job's output, which has room for
        // the planes. The lock is held until the stream is past the batch, so the state is not reused early.
        self.context.enter(|| unsafe {
            if prepared.take() != Some(wanted) {
                functions.prepare(*handle, *state, wanted.0, 1, wanted.1)?;
            }
            let queued = functions.decode(
                *handle,
                *state,
                data.as_ptr(),
                lengths.as_ptr(),
                images.as_mut_ptr(),
                stream.handle(),
            );
            stream.wait().and(queued)
        })??;
        *prepared = Some(wanted);
        Ok(vec![
            Ok(if self.backend == Backend::Hardware { DecodedOn::Gpu } else { DecodedOn::Hybrid });
            jobs.len()
        ])
    }
}
