//! Collects what a vendor's module finds into a [`Container`], and holds the pyramid rules that they share.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use slidegate_core::{Container, Error, Family, Level, Part, Result, Size, SlideInfo, TiledImage, limits};
use tiff::tags::Tag;

use crate::encoding::Writer;
use crate::file::Directory;
use crate::{encoding, image, padding, properties, shape};

/// A directory that is a reduced copy of level 0.
pub(crate) struct Reduction<'d, 'f> {
    pub directory: &'d Directory<'f>,
    size: Size,
    /// Set where padding hides it, so that the ratio of sizes is not the downsample.
    pub downsample: Option<f64>,
}

pub(crate) struct Builder {
    pub info: SlideInfo,
    pub levels: Vec<Arc<TiledImage>>,
    /// The series and plane that are wanted.
    pub part: Part,
    /// Bio-Formats wrote the file, which changes the meaning of compression 33003.
    pub bio_formats: bool,
    associated: BTreeMap<String, Result<Arc<TiledImage>>>,
    icc_profile: Option<Vec<u8>>,
    ignored: Vec<u64>,
}

impl Builder {
    /// A slide with the standard tags of its `first` directory, and no image yet.
    pub fn new(format: &str, first: &Directory, part: Part) -> Result<Self> {
        let mut info = SlideInfo::new(format, Vec::new());
        info.properties = properties::standard(first)?;
        Ok(Self {
            info,
            levels: Vec::new(),
            part,
            bio_formats: first.text(Tag::Software)?.contains("Bio-Formats"),
            associated: BTreeMap::new(),
            icc_profile: None,
            ignored: Vec::new(),
        })
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.info.warnings.push(warning.into());
    }

    /// Notes a directory that is neither a level nor an associated image.
    pub fn ignore(&mut self, directory: &Directory) {
        self.ignored.push(directory.offset);
    }

    fn image(&mut self, directory: &Directory, name: &str, id: u32) -> Result<TiledImage> {
        let mut warnings = Vec::new();
        let is_scanners = !matches!(self.info.format.as_str(), "generic-tiff" | "ome-tiff");
        let writer = match self.bio_formats {
            true => Writer::BioFormats,
            false if is_scanners => Writer::Scanner,
            false => Writer::Unknown,
        };
        let image = encoding::read(directory, writer, &mut warnings)
            .and_then(|encoding| image::read(directory, encoding, id, &mut warnings));
        self.info.warnings.extend(warnings.iter().map(|warning| format!("{name}: {warning}")));
        image.map_err(|error| error.context(name))
    }

    /// The image of one directory, or of three that are its red, green and blue.
    fn joined(&mut self, channels: &[&Directory], name: &str, id: u32) -> Result<TiledImage> {
        let &[red, green, blue] = channels else { return self.image(channels[0], name, id) };
        let images = [self.image(red, name, id)?, self.image(green, name, id)?, self.image(blue, name, id)?];
        image::join_channels(images).map_err(|error| error.context(name))
    }

    /// Reads a directory as the next level, for [`Self::push_level`].
    pub fn next_level(&mut self, directory: &Directory) -> Result<TiledImage> {
        self.next_level_of_channels(&[directory])
    }

    /// The same for one directory, or for three that are red, green and blue.
    pub fn next_level_of_channels(&mut self, channels: &[&Directory]) -> Result<TiledImage> {
        let (number, directory) = (self.levels.len(), channels[0]);
        limits::LEVELS.check(number as u64 + 1)?;
        let mut image = self.joined(channels, &format!("level {number}"), number as u32)?;
        // A TIFF has either several series or several planes.
        image.id.1 = self.part.series.max(self.part.plane.focal);
        image.encoding.wide_strips = !directory.is_tiled() && image.has_wide_strips();
        if number == 0 {
            self.read_icc_profile(directory)?;
        }
        Ok(image)
    }

    /// Takes level 0's profile, if it has one.
    pub fn read_icc_profile(&mut self, base: &Directory) -> Result<()> {
        self.icc_profile = Some(base.bytes(Tag::IccProfile)?).filter(|profile| !profile.is_empty());
        Ok(())
    }

    /// Counts the focal planes at these heights, and gives the wanted one's. The plane at 0, which is the one
    /// that OpenSlide shows, comes first, and the others follow from the lowest up.
    pub fn choose_focal_plane(&mut self, heights: &BTreeSet<i64>) -> Result<i64> {
        let mut heights = Vec::from_iter(heights.iter().copied());
        heights.sort_by_key(|&height| height != 0);
        self.info.focal_planes = heights.len() as u32;
        self.part.check(&self.info).map(|()| heights[self.part.plane.focal as usize])
    }

    /// Adds a level. Unless it is given, the downsample is the mean of the width and height ratios.
    pub fn push_level(&mut self, image: TiledImage, downsample: Option<f64>) {
        let (base, size) = (self.levels.first().map_or(image.size, |base| base.size), image.size);
        let ratios =
            f64::from(base.width) / f64::from(size.width) + f64::from(base.height) / f64::from(size.height);
        self.info.levels.push(Level::of(&image, downsample.unwrap_or(ratios / 2.0)));
        self.levels.push(Arc::new(image));
    }

    /// Adds `base` and, largest first, those of `candidates` that are reduced copies of it.
    pub fn push_pyramid(&mut self, base: &Directory, candidates: &[&Directory]) -> Result<()> {
        let image = self.next_level(base)?;
        self.push_level(image, None);
        for level in self.reductions(base, candidates)? {
            let image = self.next_level(level.directory)?;
            self.push_level(image, level.downsample);
        }
        Ok(())
    }

    /// The `candidates` that have the shape of `base` but for padding, finest first. The others are ignored.
    pub fn reductions<'d, 'f>(
        &mut self,
        base: &Directory,
        candidates: &[&'d Directory<'f>],
    ) -> Result<Vec<Reduction<'d, 'f>>> {
        let full = base.size()?;
        let mut levels = Vec::new();
        for &directory in candidates {
            let (size, downsample) = (directory.size()?, padding::downsample(base, directory)?);
            if downsample.is_some() || shape::is_similar(full, size) {
                levels.push(Reduction { directory, size, downsample });
            } else {
                self.ignore(directory);
            }
        }
        // Padding can give the smallest levels one size. Positive numbers sort as their bits do.
        levels.sort_by_key(|level| (Reverse(level.size.pixels()), level.downsample.map(f64::to_bits)));
        let (mut finer, mut finer_downsample) = (full, None);
        for level in &levels {
            let coarser = level.size == finer && level.downsample > finer_downsample;
            if level.size.pixels() >= finer.pixels() && !coarser {
                return Err(several_images(finer, level.size));
            }
            (finer, finer_downsample) = (level.size, level.downsample);
        }
        Ok(levels)
    }

    pub fn has_associated(&self, name: &str) -> bool {
        self.associated.contains_key(name)
    }

    /// Adds a directory as an associated image, unless that name is taken.
    pub fn associate(&mut self, name: &str, directory: &Directory) -> Result<()> {
        self.associate_channels(name, &[directory])
    }

    /// The same for one directory, or for three that are red, green and blue.
    pub fn associate_channels(&mut self, name: &str, channels: &[&Directory]) -> Result<()> {
        if self.has_associated(name) {
            self.ignore(channels[0]);
            return Ok(());
        }
        // Counted down from the top, so that no level shares a cache key with it.
        let image = self.joined(channels, name, u32::MAX - self.associated.len() as u32);
        self.insert_associated(name, image)
    }

    /// Adds an associated image, or the damage that keeps it from being read. Any other error is passed on.
    pub fn insert_associated(&mut self, name: &str, image: Result<TiledImage>) -> Result<()> {
        match &image {
            Ok(_) => {}
            Err(error) if error.is_bad_data() => {
                self.warn(format!("an associated image cannot be read: {error}"))
            }
            Err(error) => return Err(error.clone()),
        }
        self.associated.insert(name.to_owned(), image.map(Arc::new));
        Ok(())
    }

    pub fn finish(mut self, path: &Path) -> Container {
        if let Some(first) = self.ignored.iter().min() {
            self.warn(format!(
                "ignored {} image(s) that are neither a level nor an associated image; the first is the \
                 directory at byte {first}",
                self.ignored.len()
            ));
        }
        self.info.associated = self.associated.keys().cloned().collect();
        Container {
            family: Family::Tiff,
            info: self.info,
            levels: self.levels,
            associated: self.associated,
            icc_profile: self.icc_profile,
            files: vec![path.to_owned()],
        }
    }
}

/// The refusal of an image of `other` pixels that stands beside one of `size`, not under it.
pub(crate) fn several_images(size: Size, other: Size) -> Error {
    Error::unsupported(format!(
        "a multi-channel, multi-plane or multi-scene TIFF, such as a fluorescence or multiplex image: an image of \
         {size} is followed by one of {other}"
    ))
}
