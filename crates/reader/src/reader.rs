//! Opens slides, and reads batches that span them.

use std::path::Path;
use std::sync::Arc;

use slidegate_core::{Error, Outcome, Part, Patch, Plane, Region, Result, RouteName, Source, Target, memory};
use slidegate_cuda::DeviceBuffer;
use slidegate_engine::{Engine, Request, Settings};
use slidegate_storage::Opening;

use crate::resources::Resources;
use crate::{Batch, Options, Slide, fork};

/// Opens slides. Clones share their threads, caches and pools, and any thread may use them.
#[derive(Clone)]
pub struct Reader(pub(crate) Arc<Resources>);

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Reader").field(&self.0.options).finish()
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

fn pack(regions: &[(&Slide, Region)]) -> Result<Vec<Patch>> {
    Patch::pack(&regions.iter().map(|(_, region)| *region).collect::<Vec<_>>())
}

impl Reader {
    /// A reader with these settings.
    pub fn new(options: Options) -> Self {
        let usual = Settings::default();
        let engine = Engine::new(Settings {
            threads: options.threads,
            // Each read that waits keeps its file or its connection open.
            reads_in_flight: usual.reads_in_flight.min(slidegate_storage::max_open_files()),
            gpu: options.gpu_index(),
            tile_cache_bytes: options.tile_cache_bytes.unwrap_or(0),
            fill: options.fill,
            poison: options.poison,
        });
        Self(Arc::new(Resources { options, engine }))
    }

    /// A reader with the same threads and fill that uses no GPU, so that its pixels are alike on every machine.
    pub(crate) fn without_gpu(&self) -> Self {
        let Options { threads, fill, match_openslide, route, .. } = self.0.options;
        let route = route.filter(|&route| route == RouteName::OpenSlide);
        let storage = self.0.options.storage.clone();
        Self::new(Options { threads, fill, match_openslide, route, storage, ..Options::default() })
    }

    /// Opens a slide: a file or a folder of DICOM files, by its path or by its `http`, `https`, `s3`, `gs` or `az`
    /// address. The format is told by content, not by name.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Slide> {
        self.open_plane(path, Plane::default())
    }

    /// Opens one focal plane and optical path of a slide.
    pub fn open_plane(&self, path: impl AsRef<Path>, plane: Plane) -> Result<Slide> {
        self.open_series(path, 0, plane)
    }

    /// Opens one plane of one of a file's OME series or scanned regions. They count from 0, largest first.
    pub fn open_series(&self, path: impl AsRef<Path>, series: u32, plane: Plane) -> Result<Slide> {
        fork::reading(|| {
            self.open_in(Opening::new(path.as_ref(), &self.0.options.storage), Part { series, plane })
        })
    }

    /// Opens a slide that is one file on storage of your own. Messages call it `name`.
    pub fn open_source(&self, name: impl AsRef<Path>, source: Source) -> Result<Slide> {
        fork::reading(|| self.open_in(Opening::of_source(name.as_ref(), source), Part::default()))
    }

    fn open_in(&self, opening: Opening, part: Part) -> Result<Slide> {
        Slide::open(self.0.clone(), &opening, part).map_err(|error| error.context(opening.name().display()))
    }

    /// As [`Slide::read_into`], for regions of any of this reader's slides. They may differ in format, codec and
    /// route, and the read costs about what it would from one slide.
    pub fn read_into(&self, regions: &[(&Slide, Region)], target: Target<'_>) -> Result<Outcome> {
        self.read_packed(regions.iter().map(|(slide, _)| *slide), &pack(regions)?, target)
    }

    /// Reads regions of any of this reader's slides into new host memory.
    pub fn read(&self, regions: &[(&Slide, Region)]) -> Result<Batch> {
        let patches = pack(regions)?;
        let mut pixels = memory::zeroed(Patch::end(&patches))?;
        let slides = regions.iter().map(|(slide, _)| *slide);
        let outcome = self.read_packed(slides, &patches, Target::Host(&mut pixels))?;
        Ok(Batch { pixels, outcome, ranges: patches.iter().map(Patch::bytes).collect() })
    }

    /// Reads regions of any of this reader's slides into pooled device memory. It returns once the work is queued.
    pub fn read_device(&self, regions: &[(&Slide, Region)]) -> Result<Batch<DeviceBuffer>> {
        let patches = pack(regions)?;
        let pixels = self.device_buffer(Patch::end(&patches))?;
        let slides = regions.iter().map(|(slide, _)| *slide);
        let outcome = self.read_packed(slides, &patches, Target::Device(pixels.span()))?;
        Ok(Batch { pixels, outcome, ranges: patches.iter().map(Patch::bytes).collect() })
    }

    /// Reads each patch from the slide in the same position.
    pub(crate) fn read_packed<'a>(
        &self,
        slides: impl Iterator<Item = &'a Slide>,
        patches: &[Patch],
        target: Target<'_>,
    ) -> Result<Outcome> {
        check_room(&target, Patch::end(patches))?;
        fork::reading(|| {
            let mut requests = Vec::with_capacity(patches.len());
            for (slide, &patch) in slides.zip(patches) {
                if !Arc::ptr_eq(slide.resources(), &self.0) {
                    return Err(Error::request(format!("{slide:?} was opened by another reader")));
                }
                requests.push(Request { level: &slide.chosen(patch.region().level)?.level, patch });
            }
            self.0.engine.read(&requests, target)
        })
    }

    /// Device memory from the reader's pool, to read into through [`DeviceBuffer::span`].
    pub fn device_buffer(&self, size: usize) -> Result<DeviceBuffer> {
        fork::reading(|| self.0.engine.device()?.output(size))
    }

    /// The device and pinned allocations made so far. Once reads of every size have run, it stops growing.
    pub fn allocations(&self) -> u64 {
        self.0.engine.opened_device().map_or(0, |device| device.allocations())
    }
}

impl Slide {
    pub(crate) fn reader(&self) -> Reader {
        Reader(self.resources().clone())
    }

    fn each(&self, regions: &[Region]) -> Vec<(&Self, Region)> {
        regions.iter().map(|&region| (self, region)).collect()
    }

    /// Reads regions of any sizes and levels into `target`, one after another, as packed RGB8.
    ///
    /// A bad tile fails only the patches that touch it: see [`Outcome::check`]. `Err` means that nothing can be
    /// used, as when storage has failed, or the file has changed since it was opened.
    pub fn read_into(&self, regions: &[Region], target: Target<'_>) -> Result<Outcome> {
        self.reader().read_into(&self.each(regions), target)
    }

    /// Reads regions into new host memory.
    pub fn read(&self, regions: &[Region]) -> Result<Batch> {
        self.reader().read(&self.each(regions))
    }

    /// Reads regions into device memory from the reader's pool. It returns once the work is queued.
    pub fn read_device(&self, regions: &[Region]) -> Result<Batch<DeviceBuffer>> {
        self.reader().read_device(&self.each(regions))
    }
}
