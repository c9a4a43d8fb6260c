//! The contract between the reader and the four routes.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Family, Patch, Result, Stats};

/// Declares an enum whose variants have fixed names in files and on the command line.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident, $noun:literal { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name { $($(#[$variant_doc])* #[serde(rename = $text)] $variant,)* }

        impl $name {
            /// Every one there is.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in files and on the command line.
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Self::ALL.iter().copied().find(|one| one.as_str().eq_ignore_ascii_case(text)).ok_or_else(|| {
                    Error::request(format!("there is no {} `{text}`; choose from {}", $noun, [$($text),*].join(", ")))
                })
            }
        }
    };
}

named! {
    /// A way from a file to pixels.
    RouteName, "route" {
        /// OpenSlide, into ordinary host memory.
        OpenSlide = "openslide",
        /// Our containers, decoded on all cores, uploaded from pinned memory.
        PinnedCpu = "pinned-cpu",
        /// TIFF tiles, decoded and composed on the GPU.
        TiffCuda = "tiff-cuda",
        /// DICOM frames, decoded and composed on the GPU.
        DicomCuda = "dicom-cuda",
    }
}

impl RouteName {
    /// Whether it is one of the routes that compose on the GPU.
    pub const fn is_cuda(self) -> bool {
        matches!(self, Self::TiffCuda | Self::DicomCuda)
    }
}

named! {
    /// What decodes tiles on a CUDA route.
    DecoderName, "decoder" {
        /// NVIDIA's nvImageCodec.
        NvImageCodec = "nvimgcodec",
        /// Our own kernels, which need only the driver.
        Native = "native",
    }
}

named! {
    /// What a tile's stream really is.
    Codec, "codec" {
        /// Plain samples.
        Uncompressed = "uncompressed",
        /// JPEG.
        Jpeg = "jpeg",
        /// JPEG 2000 with the MQ block coder.
        Jpeg2000 = "jpeg2000",
        /// High-throughput JPEG 2000.
        Htj2k = "htj2k",
        /// LZW.
        Lzw = "lzw",
        /// Deflate.
        Deflate = "deflate",
        /// PackBits, or DICOM's RLE.
        RunLength = "run-length",
    }
}

/// What a route reads, where its pixels go, and what it needs.
#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    /// The route.
    pub name: RouteName,
    /// Our containers that it reads. OpenSlide has its own, and lists none.
    pub containers: &'static [Family],
    /// The codecs that it reads from them.
    pub codecs: &'static [Codec],
    /// The memory that its pixels are made in.
    pub output: &'static str,
    /// The hardware and libraries that it needs.
    pub needs: &'static str,
}

impl Declaration {
    /// Refuses a container, or a codec if it is known, that the route does not read.
    pub fn admit(&self, container: Family, codec: Option<Codec>) -> Result<()> {
        let refuse = |kind, what: &dyn Display| {
            Err(Error::new(kind, format!("{what}, which {} does not read", self.name)))
        };
        match codec {
            _ if !self.containers.contains(&container) => {
                refuse(ErrorKind::ContainerUnsupported, &format_args!("the container is {container}"))
            }
            Some(codec) if !self.codecs.contains(&codec) => {
                refuse(ErrorKind::CodecUnsupported, &format_args!("the codec is {codec}"))
            }
            _ => Ok(()),
        }
    }
}

/// Device memory to write to, and the stream that orders its use.
///
/// A read waits for the work already queued on the stream, and work queued there afterwards sees its pixels.
#[derive(Clone, Copy, Debug)]
pub struct DeviceSpan<'a> {
    address: u64,
    size: usize,
    stream: usize,
    memory: PhantomData<&'a ()>,
}

impl DeviceSpan<'_> {
    /// Describes a caller's buffer. `stream` is a `CUstream`; 0 is the default stream.
    ///
    /// # Safety
    /// `address..address + size` must be an allocation in the primary context of the reader's GPU, and
    /// `stream` a stream of that context. Both must outlive all work that is queued with this span.
    #[allow(unsafe_code)]
    pub unsafe fn new(address: u64, size: usize, stream: usize) -> Self {
        Self { address, size, stream, memory: PhantomData }
    }

    /// The device address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The `CUstream`.
    pub fn stream(&self) -> usize {
        self.stream
    }

    /// A part of the span, on the same stream, or `None` if `bytes` is not inside it.
    pub fn slice(&self, bytes: std::ops::Range<usize>) -> Option<Self> {
        (bytes.start <= bytes.end && bytes.end <= self.size).then(|| Self {
            address: self.address + bytes.start as u64,
            size: bytes.len(),
            ..*self
        })
    }
}

/// Where a read puts its pixels.
#[derive(Debug)]
pub enum Target<'a> {
    /// Host memory, complete when the read returns.
    Host(&'a mut [u8]),
    /// Device memory, complete in stream order.
    Device(DeviceSpan<'a>),
}

/// How one region of a read came out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PatchStatus {
    /// Every pixel came from the slide.
    Complete,
    /// Some pixels lie outside the slide or in absent tiles, and hold the fill colour.
    Filled,
    /// A tile that it touches could not be read. Do not use its pixels.
    Failed(Error),
}

/// What a read has to say besides its pixels.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// One status for each region, in order.
    pub statuses: Vec<PatchStatus>,
    /// What the read cost.
    pub stats: Stats,
}

impl Outcome {
    /// An outcome with these statuses and costs.
    pub fn new(statuses: Vec<PatchStatus>, stats: Stats) -> Self {
        Self { statuses, stats }
    }

    /// The error of the first region that failed.
    pub fn check(&self) -> Result<()> {
        self.statuses.iter().try_for_each(|status| match status {
            PatchStatus::Failed(error) => Err(error.clone()),
            _ => Ok(()),
        })
    }
}

/// One level of an open slide, bound to one way of reading it.
pub trait Route: Send + Sync {
    /// Writes each patch at its place in `target`. A bad tile fails only its own patches; `Err` means
    /// that the whole read failed.
    fn read(&self, patches: &[Patch], target: &mut Target<'_>) -> Result<Outcome>;
}
