//! The part of `nvimgcodec.h` 0.9 that we call. The layouts change between minor releases.

use std::ffi::{c_char, c_int, c_void};

pub type Handle = *mut c_void;
pub type Status = c_int;

pub const SUCCESS: Status = 0;
// Each failure has one number when the library itself meets it, and another when an extension does.
pub const REFUSED_STREAMS: [Status; 4] = [3, 13, 4, 14];
pub const ALLOCATOR_FAILURES: [Status; 2] = [5, 15];
/// Making a decoder gives this if the GPU has none of the back ends that were named.
pub const ARCH_MISMATCH: Status = 7;
pub const PROCESSED: u32 = 1;

pub const BACKEND_GPU: c_int = 2;
pub const BACKEND_HYBRID: c_int = 3;
pub const BACKEND_HARDWARE: c_int = 4;
pub const LOAD_HINT_FIXED: c_int = 2;

pub const FORMAT_PLANAR_Y: c_int = 3;
pub const FORMAT_INTERLEAVED_RGB: c_int = 8;
pub const FORMAT_PLANAR_YUV: c_int = 11;
pub const COLOUR_SRGB: c_int = 1;
pub const COLOUR_GREY: c_int = 2;
pub const COLOUR_SYCC: c_int = 3;
pub const SAMPLING_444: c_int = 0;
pub const SAMPLING_422: c_int = 2;
pub const SAMPLING_420: c_int = 3;
pub const SAMPLING_440: c_int = 4;
pub const SAMPLING_411: c_int = 5;
pub const SAMPLING_GREY: c_int = 7;
pub const SAMPLE_U8: c_int = 0x0802;
pub const BUFFER_ON_DEVICE: c_int = 1;
pub const SEVERITY_ERROR_AND_FATAL: u32 = 0x0011_0000;
pub const EVERY_CATEGORY: u32 = 0x0FFF_FFFF;

/// Declares a struct that starts with the library's type tag, size and extension pointer. Its default is zeros.
macro_rules! tagged {
    ($($name:ident = $tag:literal { $($field:ident: $kind:ty,)* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name {
            pub struct_type: c_int,
            pub struct_size: usize,
            pub struct_next: *mut c_void,
            $(pub $field: $kind,)*
        }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is a number, a raw pointer or an optional function, for which zero is valid.
                Self { struct_type: $tag, struct_size: size_of::<Self>(), ..unsafe { std::mem::zeroed() } }
            }
        }
    )*};
}

tagged! {
    Properties = 1 { version: u32, cudart_version: u32, }
    InstanceCreateInfo = 2 {
        load_builtin_modules: c_int,
        load_extension_modules: c_int,
        extension_modules_path: *const c_char,
        create_debug_messenger: c_int,
        debug_messenger: *const DebugMessenger,
        message_severity: u32,
        message_category: u32,
    }
    DecodeParams = 5 { apply_exif_orientation: c_int, }
    Orientation = 7 { rotated: c_int, flip_x: c_int, flip_y: c_int, }
    ImageInfo = 11 {
        codec_name: [c_char; 256],
        color_spec: c_int,
        chroma_subsampling: c_int,
        sample_format: c_int,
        orientation: Orientation,
        num_planes: u32,
        plane_info: [PlaneInfo; 32],
        buffer: *mut c_void,
        buffer_kind: c_int,
        cuda_stream: *mut c_void,
    }
    PlaneInfo = 12 { width: u32, height: u32, row_stride: usize, num_channels: u32, sample_type: c_int, precision: u8, }
    Backend = 17 { kind: c_int, params: BackendParams, }
    DebugMessenger = 25 {
        message_severity: u32,
        message_category: u32,
        callback: Option<unsafe extern "C" fn(c_int, c_int, *const DebugMessage, *mut c_void) -> c_int>,
        user_data: *mut c_void,
    }
    DebugMessage = 26 {
        message: *const c_char,
        internal_status_id: u32,
        codec: *const c_char,
        codec_id: *const c_char,
        codec_version: u32,
    }
    BackendParams = 29 { load_hint: f32, load_hint_policy: c_int, }
    ExecutionParams = 30 {
        device_allocator: *mut c_void,
        pinned_allocator: *mut c_void,
        max_num_cpu_threads: c_int,
        executor: *mut c_void,
        device_id: c_int,
        pre_init: c_int,
        skip_pre_sync: c_int,
        num_backends: c_int,
        backends: *const Backend,
    }
}

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($argument:ty),*);)*) => {
        pub struct Functions { $(pub $field: unsafe extern "C" fn($($argument),*) -> Status,)* }

        impl Functions {
            /// # Safety
            /// `library` must be nvImageCodec 0.9, and must outlive the result.
            pub unsafe fn load(library: &libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: the caller's contract makes these the right signatures.
                Ok(unsafe { Self { $($field: *library.get($symbol)?,)* } })
            }
        }
    };
}

functions! {
    create_instance = "nvimgcodecInstanceCreate" (*mut Handle, *const InstanceCreateInfo);
    create_decoder = "nvimgcodecDecoderCreate" (Handle, *mut Handle, *const ExecutionParams, *const c_char);
    destroy_decoder = "nvimgcodecDecoderDestroy" (Handle);
    create_code_stream = "nvimgcodecCodeStreamCreateFromHostMem" (Handle, *mut Handle, *const u8, usize, *const c_void);
    destroy_code_stream = "nvimgcodecCodeStreamDestroy" (Handle);
    create_image = "nvimgcodecImageCreate" (Handle, *mut Handle, *const ImageInfo);
    destroy_image = "nvimgcodecImageDestroy" (Handle);
    decode = "nvimgcodecDecoderDecode" (Handle, *const Handle, *const Handle, c_int, *const DecodeParams, *mut Handle);
    statuses = "nvimgcodecFutureGetProcessingStatus" (Handle, *mut u32, *mut usize);
    destroy_future = "nvimgcodecFutureDestroy" (Handle);
}

// The sizes that a C compiler gives for the header.
const _: () = assert!(size_of::<InstanceCreateInfo>() == 64);
const _: () = assert!(size_of::<ImageInfo>() == 2160);
const _: () = assert!(size_of::<Backend>() == 64);
const _: () = assert!(size_of::<ExecutionParams>() == 80);
