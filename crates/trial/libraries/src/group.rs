//! The sets of wheels that are installed together.

use anyhow::anyhow;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// Wheels that share one folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[strum(parse_err_ty = anyhow::Error, parse_err_fn = Self::unknown)]
pub enum Group {
    /// OpenSlide, as one self-contained library.
    OpenSlide,
    /// nvImageCodec with nvJPEG, nvJPEG2000 and nvTIFF.
    #[strum(serialize = "nvimgcodec")]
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
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The group's name on the command line, which is also that of its folder.
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn unknown(text: &str) -> anyhow::Error {
        let known: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
        anyhow!("unknown library group `{text}`; the groups are {}", known.join(", "))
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
