//! An open slide: its metadata, its routes and its associated images.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use slidegate_core::{
    Error, Level, Memo, Mpp, Part, Patch, Region, Result, RgbImage, SlideInfo, Target, TiledImage, memory,
};
use slidegate_storage::{Opening, Watch};

use crate::open::{self, Content};
use crate::resources::Resources;
use crate::select::{self, Chosen, Subject};
use crate::{Selection, fork};

struct Inner {
    /// Each level's route, or why the slide itself allows none.
    routes: Vec<Memo<Chosen>>,
    content: Content,
    info: SlideInfo,
    /// The files that OpenSlide was given. It opens them again by name whenever it likes.
    watches: Arc<[Watch]>,
    path: PathBuf,
    resources: Arc<Resources>,
}

/// An open slide. Clones share it, and any number of threads may read at once.
#[derive(Clone)]
pub struct Slide {
    inner: Arc<Inner>,
    /// Overrides the scale that the file states.
    true_mpp: Option<Mpp>,
}

impl std::fmt::Debug for Slide {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Slide").field(&self.inner.path).finish()
    }
}

impl Slide {
    pub(crate) fn open(resources: Arc<Resources>, opening: &Opening, part: Part) -> Result<Self> {
        let (content, info, watches) = open::open(&resources, opening, part)?;
        let routes = info.levels.iter().map(|_| Memo::default()).collect();
        let (watches, path) = (watches.into(), opening.name().to_owned());
        let inner = Inner { routes, content, info, watches, path, resources };
        let slide = Self { inner: Arc::new(inner), true_mpp: None };
        slide.chosen(0)?;
        Ok(slide)
    }

    pub(crate) fn resources(&self) -> &Arc<Resources> {
        &self.inner.resources
    }

    pub(crate) fn content(&self) -> &Content {
        &self.inner.content
    }

    /// The path that it was opened by. An address is given without its secrets: see [`crate::without_secrets`].
    pub fn path(&self) -> &Path {
        &self.inner.path
    }

    /// The same open slide, with its true scale in place of the one that the file states. `None` keeps the scale.
    #[must_use]
    pub fn with_mpp(&self, mpp: Option<Mpp>) -> Self {
        Self { inner: self.inner.clone(), true_mpp: mpp.or(self.true_mpp) }
    }

    /// The scale of level 0 that reads at a target MPP go by, or the reason why there is none.
    pub fn mpp(&self) -> Result<Mpp> {
        const REMEDY: &str = "give the true one as `slide_mpp`";
        match (self.true_mpp, self.info().mpp) {
            (Some(Mpp { x, y }), _) => {
                Mpp::new(x, y).ok_or_else(|| Error::request("an MPP must be a positive number"))
            }
            (None, Some(mpp)) if mpp.is_plausible() => Ok(mpp),
            (None, Some(Mpp { x, y })) => {
                Err(Error::request(format!("the slide's MPP of {x} x {y} is implausible: {REMEDY}")))
            }
            (None, None) => Err(Error::request(format!(
                "the slide does not state its MPP, or states one that its warnings say is false: {REMEDY}"
            ))),
        }
    }

    pub(crate) fn level(&self, level: u32) -> Result<&Level> {
        let levels = &self.info().levels;
        levels.get(level as usize).ok_or_else(|| {
            Error::request(format!(
                "there is no level {level}: the slide has levels 0 to {}",
                levels.len() - 1
            ))
        })
    }

    /// A level's tiles, unless OpenSlide reads the slide.
    pub(crate) fn image(&self, level: u32) -> Option<&TiledImage> {
        match &self.inner.content {
            Content::Ours(container, _) => container.levels.get(level as usize).map(Arc::as_ref),
            Content::Foreign(..) => None,
        }
    }

    /// The scale of level 0 if it was given in place of the file's.
    pub(crate) fn given_mpp(&self) -> Option<Mpp> {
        self.true_mpp
    }

    /// A level's route, which is chosen when it is first asked for.
    pub(crate) fn chosen(&self, level: u32) -> Result<&Chosen> {
        self.level(level)?;
        let Inner { routes, content, info, watches, path, resources } = &*self.inner;
        let subject = Subject { content, format: &info.format, watches, path, level };
        routes[level as usize].get_or_make(|| select::choose(resources, &subject))
    }

    /// The metadata and warnings.
    pub fn info(&self) -> &SlideInfo {
        &self.inner.info
    }

    /// The route of a level, and the rejected candidates. It is chosen once, when the level is first used.
    pub fn selection(&self, level: u32) -> Result<&Selection> {
        fork::reading(|| self.chosen(level)).map(|chosen| &chosen.selection)
    }

    /// Gives what OpenSlide has just read, unless its files have changed.
    pub(crate) fn if_unchanged<T>(&self, read: Result<T>) -> Result<T> {
        self.inner.watches.iter().try_for_each(Watch::check).and(read)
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
        let read = fork::reading(|| match &self.inner.content {
            Content::Foreign(slide, _) => self.if_unchanged(slide.associated(name)),
            Content::Ours(container, _) => self.read_image(container.associated[name].clone()?),
        });
        read.map_err(|error| error.context(format!("{}: {name}", self.path().display())))
    }

    fn read_image(&self, image: Arc<TiledImage>) -> Result<RgbImage> {
        let (size, region) = (image.size, Region::new(0, 0, 0, image.size.width, image.size.height));
        // A damaged header can claim gigabytes, all of which would be painted in the fill colour for nothing.
        let sound =
            slidegate_core::Plan::of_region(&image, region).and_then(|_| slidegate_codec::survey(&image));
        image.sources.iter().try_for_each(|source| source.check_unchanged())?;
        sound.map_err(Error::caused_by_file)?;
        let mut pixels = memory::zeroed(size.rgb_bytes())?;
        let level = slidegate_engine::Level::on_cpu(image).uncached();
        let engine = &self.resources().engine;
        engine.read_level(&level, &Patch::pack(&[region])?, Target::Host(&mut pixels))?.check()?;
        Ok(RgbImage { size, pixels })
    }

    /// The ICC profile, if there is one. It is never applied unless asked: see [`crate::ToSrgb`].
    pub fn icc_profile(&self) -> Result<Option<Vec<u8>>> {
        match &self.inner.content {
            Content::Foreign(slide, _) => fork::reading(|| self.if_unchanged(slide.icc_profile()))
                .map_err(|error| error.context(self.path().display())),
            Content::Ours(container, _) => Ok(container.icc_profile.clone()),
        }
    }
}
