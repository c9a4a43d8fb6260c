//! An open slide, and its plain reads.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use slidegate_core::{
    Error, Outcome, Patch, PatchStatus, Plan, Plane, Region, Result, RgbImage, Route, SlideInfo, Stats,
    Target, TiledImage, memory,
};
use slidegate_cuda::DeviceBuffer;
use slidegate_route_pinned_cpu::{PinnedCpu, Shared};
use slidegate_storage::Watch;

use crate::open::{self, Content};
use crate::reader::Resources;
use crate::select::{self, Chosen};
use crate::{Batch, Selection};

struct Inner {
    routes: Vec<OnceLock<Result<Chosen>>>,
    content: Content,
    info: SlideInfo,
    /// The files that OpenSlide was given. It opens them again by name whenever it likes.
    watches: Vec<Watch>,
    path: PathBuf,
    resources: Arc<Resources>,
}

/// An open slide. Clones share it, and any number of threads may read at once.
#[derive(Clone)]
pub struct Slide(Arc<Inner>);

impl std::fmt::Debug for Slide {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Slide").field(&self.0.path).finish()
    }
}

pub(crate) fn check_room(target: &Target<'_>, needed: usize) -> Result<()> {
    let room = match target {
        Target::Host(host) => host.len(),
        Target::Device(span) => span.size(),
    };
    if room < needed {
        return Err(Error::request(format!("the buffer has {room} bytes, and the regions need {needed}")));
    }
    Ok(())
}

impl Slide {
    pub(crate) fn open(resources: Arc<Resources>, path: &Path, plane: Plane) -> Result<Self> {
        let (content, info, watches) = open::open(&resources, path, plane)?;
        let routes = info.levels.iter().map(|_| OnceLock::new()).collect();
        let slide =
            Self(Arc::new(Inner { routes, content, info, watches, path: path.to_owned(), resources }));
        slide.chosen(0)?;
        Ok(slide)
    }

    pub(crate) fn resources(&self) -> &Resources {
        &self.0.resources
    }

    fn chosen(&self, level: u32) -> Result<&Chosen> {
        let Inner { routes, content, resources, .. } = &*self.0;
        let missing = || {
            Error::request(format!(
                "there is no level {level}: the slide has levels 0 to {}",
                routes.len() - 1
            ))
        };
        let slot = routes.get(level as usize).ok_or_else(missing)?;
        slot.get_or_init(|| select::choose(resources, content, &self.0.info.format, level))
            .as_ref()
            .map_err(Error::clone)
    }

    /// The metadata and warnings.
    pub fn info(&self) -> &SlideInfo {
        &self.0.info
    }

    /// The route of a level, and the rejected candidates. It is chosen once, when the level is first used.
    pub fn selection(&self, level: u32) -> Result<&Selection> {
        self.chosen(level).map(|chosen| &chosen.selection)
    }

    /// Reads regions of any sizes and levels into `target`, one after another, as packed RGB8.
    ///
    /// A bad tile fails only the patches that touch it: see [`Outcome::check`]. `Err` means that nothing can be
    /// used, as when the file has changed since it was opened.
    pub fn read_into(&self, regions: &[Region], target: Target<'_>) -> Result<Outcome> {
        self.read_patches(&Patch::pack(regions)?, target)
    }

    pub(crate) fn read_patches(&self, patches: &[Patch], target: Target<'_>) -> Result<Outcome> {
        check_room(&target, Patch::end(patches))?;
        let mut levels: Vec<_> = patches.iter().map(|patch| patch.region().level).collect();
        levels.sort_unstable();
        levels.dedup();
        let outcome = self.read_levels(&levels, patches, target);
        self.check_unchanged(levels.iter().filter_map(|&level| self.image(level))).and(outcome)
    }

    /// A level's tiles, unless OpenSlide reads it.
    fn image(&self, level: u32) -> Option<&TiledImage> {
        match &self.0.content {
            Content::Ours(container, _) => container.levels.get(level as usize).map(Arc::as_ref),
            Content::Foreign(..) => None,
        }
    }

    /// Refuses what was just read from `images` or through OpenSlide, or found in a cache, if its files have changed.
    fn check_unchanged<'a>(&self, images: impl IntoIterator<Item = &'a TiledImage>) -> Result<()> {
        let mut sources: Vec<_> = images.into_iter().flat_map(|image| &image.sources).collect();
        sources.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let ours = sources.iter().map(|source| source.check_unchanged());
        let checked: Result<()> = ours.chain(self.0.watches.iter().map(Watch::check)).collect();
        checked.map_err(|error| error.context(self.0.path.display()))
    }

    fn read_levels(&self, levels: &[u32], patches: &[Patch], mut target: Target<'_>) -> Result<Outcome> {
        let routes = levels.iter().map(|&level| self.chosen(level)).collect::<Result<Vec<_>>>()?;
        let mut whole = Outcome::new(vec![PatchStatus::Complete; patches.len()], Stats::default());
        for (&level, chosen) in levels.iter().zip(routes) {
            let on_level = patches.iter().enumerate().filter(|(_, patch)| patch.region().level == level);
            let (positions, part): (Vec<_>, Vec<_>) =
                on_level.map(|(position, patch)| (position, *patch)).unzip();
            self.image(level).map_or(Ok(()), |image| Plan::check(image, &part))?;
            let outcome = chosen.route.read(&part, &mut target)?;
            whole.stats += outcome.stats;
            for (position, status) in positions.into_iter().zip(outcome.statuses) {
                whole.statuses[position] = match status {
                    PatchStatus::Failed(error) => PatchStatus::Failed(
                        error.context(format!("{}: level {level}", self.0.path.display())),
                    ),
                    status => status,
                };
            }
        }
        Ok(whole)
    }

    /// Reads regions into new host memory.
    pub fn read(&self, regions: &[Region]) -> Result<Batch> {
        let patches = Patch::pack(regions)?;
        let mut pixels = memory::zeroed(Patch::end(&patches))?;
        let outcome = self.read_patches(&patches, Target::Host(&mut pixels))?;
        Ok(Batch { pixels, outcome, ranges: patches.iter().map(Patch::bytes).collect() })
    }

    /// Reads regions into device memory from the reader's pool. It returns once the work is queued.
    pub fn read_device(&self, regions: &[Region]) -> Result<Batch<DeviceBuffer>> {
        let patches = Patch::pack(regions)?;
        let pixels = self.resources().device()?.output(Patch::end(&patches))?;
        let outcome = self.read_patches(&patches, Target::Device(pixels.span()))?;
        Ok(Batch { pixels, outcome, ranges: patches.iter().map(Patch::bytes).collect() })
    }

    /// Reads one of the images that [`SlideInfo::associated`] names, on the CPU.
    pub fn associated(&self, name: &str) -> Result<RgbImage> {
        let names = &self.info().associated;
        if !names.iter().any(|known| known == name) {
            let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            return Err(Error::request(format!(
                "there is no associated image `{name}`: the slide has {known}"
            )));
        }
        let (read, image) = match &self.0.content {
            Content::Foreign(slide, _) => (slide.associated(name), None),
            Content::Ours(container, _) => {
                let image = &container.associated[name];
                (image.clone().and_then(|image| self.read_image(image)), image.as_deref().ok())
            }
        };
        self.check_unchanged(image)?;
        read.map_err(|error| error.context(format!("{}: {name}", self.0.path.display())))
    }

    fn read_image(&self, image: Arc<TiledImage>) -> Result<RgbImage> {
        let (size, resources) = (image.size, self.resources());
        let patches = Patch::pack(&[Region::new(0, 0, 0, size.width, size.height)])?;
        Plan::check(&image, &patches)?;
        // A damaged header can claim gigabytes, all of which would be painted in the fill colour for nothing.
        slidegate_codec::survey(&image)?;
        let uncached = Shared::new(resources.workers.clone(), resources.options.fill, 0);
        let mut pixels = memory::zeroed(size.rgb_bytes())?;
        let route =
            PinnedCpu::new(uncached, image, Err(Error::request("associated images stay on the host")));
        route.read(&patches, &mut Target::Host(&mut pixels))?.check().map(|()| RgbImage { size, pixels })
    }

    /// The ICC profile, if there is one. It is never applied unless asked: see [`crate::ToSrgb`].
    pub fn icc_profile(&self) -> Result<Option<Vec<u8>>> {
        match &self.0.content {
            Content::Foreign(slide, _) => {
                let profile = slide.icc_profile();
                self.check_unchanged(None).and(profile)
            }
            Content::Ours(container, _) => Ok(container.icc_profile.clone()),
        }
    }
}
