//! A slide that OpenSlide reads, with our coordinates, fill colour and errors for each patch.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use slidegate_core::{
    Error, Mpp, PatchStatus, Rect, Region, Result, RgbImage, Size, SlideInfo, Stats, memory,
};

use crate::binding::Handle;
use crate::handles::Handles;

/// A thread keeps no larger buffer than this between its regions.
const KEPT_PIXELS: usize = 1 << 22;

thread_local! {
    static ARGB: Cell<Vec<u32>> = const { Cell::new(Vec::new()) };
}

/// A slide opened by OpenSlide.
pub struct OpenSlide {
    handles: Handles,
    info: SlideInfo,
    fill: [u8; 3],
}

fn describe(handle: &Handle) -> Result<SlideInfo> {
    let properties = handle.properties()?;
    let number = |name: &str| properties.get(&format!("openslide.{name}"))?.parse::<f64>().ok();
    let mut info = SlideInfo::new(
        properties.get("openslide.vendor").map_or("unknown", String::as_str),
        handle.levels()?,
    );
    for (index, level) in info.levels.iter_mut().enumerate() {
        let tile =
            number(&format!("level[{index}].tile-width")).zip(number(&format!("level[{index}].tile-height")));
        level.tile = tile.map(|(width, height)| Size::new(width as u32, height as u32));
        if level.downsample.fract() != 0.0 {
            let downsample = level.downsample;
            info.warnings.push(format!(
                "level {index} has a downsample of {downsample:.4}, so OpenSlide resamples its pixels"
            ));
        }
    }
    info.mpp = number("mpp-x").zip(number("mpp-y")).and_then(|(x, y)| Mpp::new(x, y));
    info.associated = handle.associated_names()?;
    info.associated.sort();
    info.properties = properties;
    Ok(info)
}

/// Lays premultiplied ARGB over the fill colour, and says whether every pixel was opaque.
fn flatten(argb: &[u32], rgb: &mut [u8], fill: [u8; 3]) -> bool {
    let opaque = argb.iter().fold(u32::MAX, |all, word| all & word) >> 24 == 255;
    let pairs = rgb.as_chunks_mut::<3>().0.iter_mut().zip(argb.iter().map(|word| word.to_be_bytes()));
    if opaque {
        pairs.for_each(|(pixel, [_, red, green, blue])| *pixel = [red, green, blue]);
    } else {
        for (pixel, [alpha, colour @ ..]) in pairs {
            let behind =
                |channel: usize| ((u32::from(fill[channel]) * u32::from(255 - alpha) + 127) / 255) as u8;
            *pixel = [0, 1, 2].map(|channel| colour[channel].saturating_add(behind(channel)));
        }
    }
    opaque
}

impl OpenSlide {
    /// Opens a slide file. All slides with the same `cache_bytes` share one tile cache of that size. With 0, no
    /// tile is kept from one region to the next. With `None`, it has OpenSlide's usual size for each reading thread.
    pub fn open(path: &Path, fill: [u8; 3], cache_bytes: Option<usize>) -> Result<Arc<Self>> {
        let path = std::path::absolute(path).map_err(|cause| Error::io("resolving the path", cause))?;
        slidegate_storage::metadata(&path)?;
        let handles = Handles::new(crate::files(&path)?, cache_bytes);
        let info = handles.call(describe)?;
        Ok(Arc::new(Self { handles, info, fill }))
    }

    /// The metadata, as OpenSlide sees it.
    pub fn info(&self) -> &SlideInfo {
        &self.info
    }

    /// The route for one of its levels.
    pub fn level(self: &Arc<Self>, level: u32) -> OpenSlideLevel {
        OpenSlideLevel { slide: self.clone(), level }
    }

    /// Reads one of the associated images that [`Self::info`] lists.
    pub fn associated(&self, name: &str) -> Result<RgbImage> {
        let mut argb = Vec::new();
        let size = self.handles.call(|handle| handle.associated(name, &mut argb))?;
        let mut pixels = memory::zeroed(size.rgb_bytes())?;
        flatten(&argb, &mut pixels, self.fill);
        Ok(RgbImage { size, pixels })
    }

    /// OpenSlide's own premultiplied ARGB words for a region whose `corner` is in level-0 pixels.
    pub fn argb(&self, level: u32, corner: (u32, u32), size: Size) -> Result<Vec<u32>> {
        let mut argb = Vec::new();
        self.handles.read(|handle| handle.read(level, corner, size, &mut argb))?;
        Ok(argb)
    }

    /// The ICC profile, if there is one.
    pub fn icc_profile(&self) -> Result<Option<Vec<u8>>> {
        self.handles.call(Handle::icc_profile)
    }
}

/// One level of an [`OpenSlide`].
pub struct OpenSlideLevel {
    slide: Arc<OpenSlide>,
    level: u32,
}

impl OpenSlideLevel {
    /// Writes one region to `pixels` as packed RGB8, on the calling thread. Bad data gives
    /// [`PatchStatus::Failed`], and any other failure `Err`.
    pub fn read(&self, region: &Region, pixels: &mut [u8], cost: &mut Stats) -> Result<PatchStatus> {
        let (started, mut argb) = (Instant::now(), ARGB.take());
        let status = self.read_patch(region, pixels, &mut argb);
        if argb.capacity() <= KEPT_PIXELS {
            ARGB.set(argb);
        }
        // OpenSlide does not tell what it read or decoded. We see its ARGB patch, and our RGB copy.
        cost.stages.decode += started.elapsed().as_secs_f64();
        cost.bytes.host += pixels.len() as u64 / 3 * 7;
        match status {
            PatchStatus::Failed(error) if !error.is_bad_data() => Err(error),
            status => Ok(status),
        }
    }

    fn read_patch(&self, region: &Region, pixels: &mut [u8], argb: &mut Vec<u32>) -> PatchStatus {
        let (level, fill) = (self.slide.info.levels[self.level as usize], self.slide.fill);
        let clip = |start: i64, len: u32, side: u32| {
            [start, start + i64::from(len)].map(|at| at.clamp(0, side.into()))
        };
        let ([left, right], [top, bottom]) =
            (clip(region.x, region.width, level.width), clip(region.y, region.height, level.height));
        let size = Size::new((right - left) as u32, (bottom - top) as u32);
        let mut complete = size == region.size();
        let clear = |pixels: &mut [u8]| pixels.as_chunks_mut().0.fill(fill);
        if !complete {
            clear(pixels);
        }
        if size.pixels() > 0 {
            let origin = [left, top].map(|at| (at as f64 * level.downsample).round() as u32).into();
            if let Err(error) = self.slide.handles.read(|handle| handle.read(self.level, origin, size, argb))
            {
                clear(pixels);
                return PatchStatus::Failed(
                    error.context(format!("a tile of the region at {}, {}", region.x, region.y)),
                );
            }
            let inside =
                Rect { x: (left - region.x) as u32, y: (top - region.y) as u32, ..Rect::whole(size) };
            for (row, words) in inside.rows(region.width).zip(argb.chunks(size.width as usize)) {
                complete &= flatten(words, &mut pixels[row], fill);
            }
        }
        if complete { PatchStatus::Complete } else { PatchStatus::Filled }
    }
}
