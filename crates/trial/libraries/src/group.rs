//! The sets of wheels that are installed together.

use std::fmt;
use std::str::FromStr;

use anyhow::anyhow;

/// Wheels that share one folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    /// OpenSlide, as one self-contained library.
    OpenSlide,
    /// nvImageCodec with nvJPEG, nvJPEG2000 and nvTIFF.
    NvImageCodec,
    /// CUPTI, which counts copies for the traffic gate.
    Cupti,
    /// NVRTC, which compiles the kernels to PTX.
    Nvrtc,
    /// tifffile and wsidicom, the second oracles.
    Oracles,
    /// cuCIM, a peer.
    Cucim,
    /// tiffslide, a peer.
    Tiffslide,
    /// fastslide, a peer.
    Fastslide,
    /// nvCOMP, with which the peer nvTIFF reads Deflate.
    Nvcomp,
    /// OpenSlide's Python binding, for the DataLoader that feeds the models.
    DataLoader,
    /// aiohttp, through which tiffslide's fsspec reads from a server.
    Aiohttp,
}

impl Group {
    /// Every group.
    pub const ALL: [Self; 11] = [
        Self::OpenSlide,
        Self::NvImageCodec,
        Self::Cupti,
        Self::Nvrtc,
        Self::Oracles,
        Self::Cucim,
        Self::Tiffslide,
        Self::Fastslide,
        Self::Nvcomp,
        Self::DataLoader,
        Self::Aiohttp,
    ];

    /// Its name on the command line, which is also that of its folder.
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenSlide => "openslide",
            Self::NvImageCodec => "nvimgcodec",
            Self::Cupti => "cupti",
            Self::Nvrtc => "nvrtc",
            Self::Oracles => "oracles",
            Self::Cucim => "cucim",
            Self::Tiffslide => "tiffslide",
            Self::Fastslide => "fastslide",
            Self::Nvcomp => "nvcomp",
            Self::DataLoader => "dataloader",
            Self::Aiohttp => "aiohttp",
        }
    }

    /// This group, then those whose packages it uses.
    pub(crate) fn with_bases(self) -> impl Iterator<Item = Self> {
        let bases: &[Self] = match self {
            Self::Cucim => &[Self::Oracles, Self::NvImageCodec],
            Self::Tiffslide | Self::Fastslide | Self::Aiohttp => &[Self::Oracles],
            Self::DataLoader => &[Self::OpenSlide],
            _ => &[],
        };
        [self].into_iter().chain(bases.iter().copied())
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Group {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Self::ALL.into_iter().find(|group| group.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            anyhow!("unknown library group `{text}`; the groups are {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}
