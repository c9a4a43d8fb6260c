//! What a route declares, where a read puts its pixels, and what it says of them.

use std::fmt::Display;
use std::marker::PhantomData;

use crate::{Codec, Error, ErrorKind, Family, Region, Result, RouteName, Stats};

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
    /// A tile that it touches is bad. Do not use its pixels.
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

/// One level of a slide whose tiles another library finds and decodes.
pub trait RegionReader: Send + Sync {
    /// Writes one region to `pixels` as packed RGB8, on the calling thread. Bad data gives
    /// [`PatchStatus::Failed`], and any other failure `Err`.
    fn read(&self, region: &Region, pixels: &mut [u8], cost: &mut Stats) -> Result<PatchStatus>;

    /// Refuses a slide whose files are no longer what was opened.
    fn check_unchanged(&self) -> Result<()>;
}
