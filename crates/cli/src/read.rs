//! `slidegate read`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use slidegate::{
    Interpolation, Mpp, Outcome, PatchSpec, PatchStatus, Plane, Reader, Region, RgbImage, Scale, Size, Slide,
    Target, ToSrgb, Turn,
};
use slidegate_core::memory;
use slidegate_evidence::write_atomically;

use crate::Choice;
use crate::terminal::{one_line, tell};

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Read {
    /// A slide file or a folder of DICOM files: a path, or an http, https, s3, gs or az address
    slide: PathBuf,
    /// The PNG file to write, or the profile's file with --icc-profile
    #[arg(long)]
    out: PathBuf,
    /// The pyramid level; 0 is the finest
    #[arg(long, default_value_t = 0, conflicts_with = "scale")]
    level: u32,
    /// The left edge, in the level's own pixels; in level-0 pixels with --mpp or --magnification
    #[arg(long, default_value_t = 0)]
    x: i64,
    /// The top edge, likewise
    #[arg(long, default_value_t = 0)]
    y: i64,
    /// The width of the output
    #[arg(long, required_unless_present = "whole")]
    width: Option<u32>,
    /// The height of the output
    #[arg(long, required_unless_present = "whole")]
    height: Option<u32>,
    /// Resample to this many microns per pixel: one number, or x and y as in 0.25x0.5
    #[arg(long, value_parser = mpp, group = "scale")]
    mpp: Option<Mpp>,
    /// Read at the scale of this objective power instead: 20 is 0.5 microns per pixel
    #[arg(long, group = "scale")]
    magnification: Option<f64>,
    /// Read a level as stored if it is within this share of the scale [default: 0.05 with --magnification, else 0]
    #[arg(long, requires = "scale")]
    tolerance: Option<f64>,
    /// The true MPP of level 0, for a slide that states none or a wrong one
    #[arg(long, value_parser = mpp, requires = "scale")]
    slide_mpp: Option<Mpp>,
    /// How to resample
    #[arg(long, value_enum, default_value_t = Filter::Bilinear, requires = "scale")]
    interpolation: Filter,
    /// Write this associated image instead: label, macro or thumbnail
    #[arg(long, group = "whole", conflicts_with_all = ["level", "x", "y", "width", "height", "scale"])]
    associated: Option<String>,
    /// Write the ICC profile instead
    #[arg(long, group = "whole", conflicts_with_all = ["level", "x", "y", "width", "height", "scale"])]
    icc_profile: bool,
    /// Convert a region from the slide's ICC profile to sRGB
    #[arg(long, conflicts_with = "whole")]
    srgb: bool,
    /// The focal plane of a slide that has several, from 0
    #[arg(long, default_value_t = 0)]
    focal_plane: u32,
    /// The optical path of a DICOM slide, from 0
    #[arg(long, default_value_t = 0)]
    optical_path: u32,
    /// The OME series or scanned region, from 0, largest first
    #[arg(long, default_value_t = 0)]
    series: u32,
    #[command(flatten)]
    choice: Choice,
}

#[derive(Clone, Copy, ValueEnum)]
enum Filter {
    /// Antialiased bilinear weights
    Bilinear,
    /// The stored pixel under each centre, which invents no class in a label mask
    Nearest,
    /// Pillow's bicubic filter
    Bicubic,
    /// Pillow's Lanczos filter
    Lanczos,
}

fn mpp(text: &str) -> Result<Mpp> {
    let (x, y) = text.split_once('x').unwrap_or((text, text));
    let pair = x.trim().parse().ok().zip(y.trim().parse().ok());
    pair.and_then(|(x, y)| Mpp::new(x, y))
        .context("give a positive number such as 0.5, or two such as 0.25x0.5")
}

fn profile(slide: &Slide) -> Result<Vec<u8>> {
    slide.icc_profile()?.context("the slide has no ICC profile")
}

fn is_part_of_a_series(path: &Path) -> Result<bool> {
    Ok(path.is_file() && slidegate_formats::detect(path)?.is_some_and(|format| format.is_series))
}

impl Read {
    fn resampled(&self, slide: &Slide, size: Size, scale: Scale) -> Result<(Vec<u8>, Outcome)> {
        let mut spec = PatchSpec::new(size).scale(scale).interpolation(match self.interpolation {
            Filter::Bilinear => Interpolation::Bilinear,
            Filter::Nearest => Interpolation::Nearest,
            Filter::Bicubic => Interpolation::Bicubic,
            Filter::Lanczos => Interpolation::Lanczos,
        });
        spec.tolerance = self.tolerance;
        let (mut pixels, patch) = (memory::zeroed(spec.bytes(1)?)?, ([self.x, self.y], Turn::default()));
        let outcome =
            slide.with_mpp(self.slide_mpp).read_patches(&spec, &[patch], Target::Host(&mut pixels))?;
        Ok((pixels, outcome))
    }

    fn region(&self, slide: &Slide) -> Result<RgbImage> {
        let size = Size::new(self.width.unwrap_or(0), self.height.unwrap_or(0));
        let scale = self.mpp.map(Scale::Mpp).or(self.magnification.map(Scale::Magnification));
        let (mut pixels, outcome) = match scale {
            Some(scale) => self.resampled(slide, size, scale)?,
            None => {
                let batch =
                    slide.read(&[Region::new(self.level, self.x, self.y, size.width, size.height)])?;
                (batch.pixels, batch.outcome)
            }
        };
        outcome.check()?;
        if outcome.statuses[0] == PatchStatus::Filled {
            tell("note: part of the region is outside the slide or in absent tiles, and is white");
        }
        if self.srgb {
            ToSrgb::new(&profile(slide)?)?.apply(&mut pixels)?;
        }
        Ok(RgbImage { size, pixels })
    }

    pub fn run(self) -> Result<()> {
        let plane = Plane { focal: self.focal_plane, optical_path: self.optical_path };
        let slide = crate::setup::open(&Reader::new(self.choice.options()), &self.slide, self.series, plane)?;
        ensure!(
            self.out.canonicalize().ok().is_none_or(|out| self.slide.canonicalize().ok() != Some(out)),
            "--out names the slide itself"
        );
        ensure!(!is_part_of_a_series(&self.out)?, "--out names a DICOM file, which may be part of the slide");
        slide.info().warnings.iter().for_each(|warning| tell(format!("warning: {}", one_line(warning))));
        let png = |image: RgbImage| slidegate::encode_png(&image.pixels, image.size);
        let bytes = match &self.associated {
            _ if self.icc_profile => profile(&slide)?,
            Some(name) => png(slide.associated(&name.to_lowercase())?)?,
            None => png(self.region(&slide)?)?,
        };
        write_atomically(&self.out, &bytes)
    }
}
